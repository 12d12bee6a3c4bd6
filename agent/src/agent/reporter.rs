//! The boot report, and host reports for ever after.

use std::sync::Arc;

use super::Agent;
use crate::{net, opencue};

impl Agent {
    pub(super) async fn report_forever(self: Arc<Self>) {
        let mut pauses = self.uplink.pauses();
        let mut is_heard = None;
        loop {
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
            let sent = self.uplink.send_boot(opencue::boot_report(&self)).await;
            note_contact(&mut is_heard, &sent);
            if sent.is_ok() {
                break;
            }
            pauses.wait().await;
        }
        loop {
            // The first goes out at once: it lists the adopted frames.
            let sent = self.uplink.send_status(opencue::host_report(&self)).await;
            note_contact(&mut is_heard, &sent);
            // Hosts that started together drift apart.
            let pause = self.settings().report_interval.mul_f64(0.95 + fastrand::f64() / 10.0);
            let _ = tokio::time::timeout(pause, self.report_now.notified()).await;
        }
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
