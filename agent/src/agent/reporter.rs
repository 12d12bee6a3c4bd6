//! The boot report, and host reports for ever after.

use std::sync::Arc;

use super::Agent;
use crate::{frames::Resources, net, opencue};

impl Agent {
    pub(super) async fn report_forever(self: Arc<Self>) {
        let mut pauses = self.uplink.pauses();
        let mut is_heard = None;
        let mut announced = loop {
            // The network may not have been up when the name was first chosen.
            if self.settings().identity.hostname.is_none()
                && let Ok(name) = net::reported_name(
                    &self.settings().identity,
                    self.listening,
                    &self.settings().scheduler,
                )
                .await
            {
                self.name.send_replace(name);
            }
            if let Some(total) = self.announce(&mut is_heard).await {
                break total;
            }
            pauses.wait().await;
        };
        #[cfg(unix)]
        let mut tidied_at = None;
        loop {
            // Cuebot takes a host's capacity only from a boot report, and GPUs can be found late.
            if self.table().ledger.total() != announced {
                announced = self.announce(&mut is_heard).await.unwrap_or(announced);
            }
            // The first goes out at once: it lists the adopted frames.
            let sent = self.uplink.send_status(opencue::host_report(&self)).await;
            note_contact(&mut is_heard, &sent);
            #[cfg(unix)]
            self.tidy_memory(&mut tidied_at);
            // Hosts that started together drift apart.
            let pause = self.settings().report_interval.mul_f64(0.95 + fastrand::f64() / 10.0);
            let _ = tokio::time::timeout(pause, self.report_now.notified()).await;
        }
    }

    /// Start-up is over with the first host report. `tidied_at` is a revision of the table.
    #[cfg(unix)]
    fn tidy_memory(&self, tidied_at: &mut Option<u64>) {
        use framewarden_supervisor::pressure::{return_free_memory, shed_start_up};
        let revision = self.table().revision();
        match tidied_at.replace(revision) {
            None => shed_start_up(),
            Some(earlier) if earlier != revision => return_free_memory(),
            Some(_) => {}
        }
    }

    /// Sends a boot report. If it gets through, returns what it offered.
    async fn announce(&self, is_heard: &mut Option<bool>) -> Option<Resources> {
        let total = self.table().ledger.total();
        let sent = self.uplink.send_boot(opencue::boot_report(self)).await;
        note_contact(is_heard, &sent);
        sent.is_ok().then_some(total)
    }
}

/// Logs the start and the end of an outage, and not each try between.
fn note_contact(was_heard: &mut Option<bool>, sent: &Result<String, String>) {
    if was_heard.replace(sent.is_ok()) != Some(sent.is_ok()) {
        match sent {
            Ok(scheduler) => tracing::info!("reporting to {scheduler}"),
            Err(why) => tracing::warn!("no scheduler answers ({why}); still trying"),
        }
    }
}
