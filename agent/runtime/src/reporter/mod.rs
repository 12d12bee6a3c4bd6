//! When reports are sent: the boot report, host reports for ever after, and each completion until
//! it is acknowledged.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use framewarden_supervisor::AttemptId;
use tokio::{sync::Notify, time::timeout};

use crate::{
    live_settings::LiveSettings,
    model::{HostSnapshot, Resources},
    scheduler::{Delivered, Scheduler, Undelivered},
    shared_table::SharedTable,
};

/// The pauses between tries, before jitter, which adds up to as much again.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// The host that is reported.
#[async_trait]
pub(crate) trait HostSource: Send + Sync {
    fn snapshot(&self) -> HostSnapshot;

    /// The network may not have been up when the host's name was first chosen.
    async fn choose_name_again(&self);
}

pub(crate) struct Reporter {
    scheduler: Arc<dyn Scheduler>,
    host: Arc<dyn HostSource>,
    table: Arc<SharedTable>,
    settings: LiveSettings,
    /// A host report has got through after an outage.
    contact_restored: Notify,
    /// The same, and the first report. It is kept until somebody waits for it.
    pub(crate) contact_made: Arc<Notify>,
}

/// What came of the last boot or host report.
#[derive(Clone, Copy, PartialEq)]
enum Contact {
    Untried,
    Up,
    Down,
}

impl Reporter {
    pub(crate) fn new(
        scheduler: Arc<dyn Scheduler>,
        host: Arc<dyn HostSource>,
        table: Arc<SharedTable>,
        settings: LiveSettings,
    ) -> Self {
        Self {
            scheduler,
            host,
            table,
            settings,
            contact_restored: Notify::new(),
            contact_made: Arc::default(),
        }
    }

    /// Sends the boot report, and then host reports for ever.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut contact = Contact::Untried;
        let mut pauses = backoff();
        let mut announced = loop {
            self.host.choose_name_again().await;
            match self.send_boot(&mut contact).await {
                Some(capacity) => break capacity,
                None => self.pause(&mut pauses).await,
            }
        };
        loop {
            // A scheduler takes a host's capacity only from a boot report, and GPUs can come late.
            if self.table.read().ledger.total() != announced {
                announced = self.send_boot(&mut contact).await.unwrap_or(announced);
            }
            // The first host report goes out at once, since it lists the adopted frames.
            self.send_status(&mut contact).await;
            // The jitter lets hosts that started together drift apart.
            let interval = self.settings.get().report_interval;
            let interval = interval.mul_f64(0.95 + fastrand::f64() / 10.0);
            let _ = timeout(interval, self.table.report_requested()).await;
        }
    }

    /// Returns when a scheduler has acknowledged the completion, however long that takes.
    /// `if_delayed` runs once if the first try fails.
    pub(crate) async fn deliver_completion(
        &self,
        id: AttemptId,
        if_delayed: impl Future<Output = ()>,
    ) {
        let frame = self.table.read().get(id).cloned();
        let Some(frame) = frame else { return };
        let Some(outcome) = frame.outcome() else { return };
        // Each try has a new snapshot, since a scheduler books the host by it.
        let send = || self.scheduler.send_completion(self.host.snapshot(), &frame, outcome);

        let Err(why) = send().await else { return };
        tracing::warn!(attempt = %id, "cannot report {} yet: {why}", frame.launch.title());
        if_delayed.await;
        let mut pauses = backoff();
        loop {
            self.pause(&mut pauses).await;
            if send().await.is_ok() {
                return;
            }
        }
    }

    /// Returns the capacity that was announced, if the report got through.
    async fn send_boot(&self, contact: &mut Contact) -> Option<Resources> {
        let host = self.host.snapshot();
        let capacity = host.total;
        let sent = self.scheduler.send_boot(host).await;
        self.update_contact(contact, &sent);
        sent.is_ok().then_some(capacity)
    }

    async fn send_status(&self, contact: &mut Contact) {
        let frames = self.table.read().live_for_scheduler().cloned().collect();
        let sent = self.scheduler.send_status(self.host.snapshot(), frames).await;
        self.update_contact(contact, &sent);
    }

    /// Logs the start and the end of an outage, and not each try between.
    fn update_contact(&self, contact: &mut Contact, sent: &Result<Delivered, Undelivered>) {
        match sent {
            Ok(Delivered { scheduler }) if *contact != Contact::Up => {
                tracing::info!("reporting to {scheduler}");
                self.contact_restored.notify_waiters();
                self.contact_made.notify_one();
                *contact = Contact::Up;
            }
            Err(why) if *contact != Contact::Down => {
                tracing::warn!("no scheduler answers ({why}); still trying");
                *contact = Contact::Down;
            }
            _ => {}
        }
    }

    /// Waits before another try, or until an outage ends.
    async fn pause(&self, pauses: &mut ExponentialBackoff) {
        let pause = pauses.next().unwrap_or(MAX_BACKOFF);
        let _ = timeout(pause, self.contact_restored.notified()).await;
    }
}

fn backoff() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(MIN_BACKOFF).with_max_delay(MAX_BACKOFF);
    pauses.with_jitter().without_max_times().build()
}
