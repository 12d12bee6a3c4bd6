//! Killing frames that the scheduler has let go of, as when their job was killed while the agent
//! was down. They hold cores that it thinks free, and can overwrite good output.

use std::sync::Arc;

use framewarden_supervisor::{AttemptId, Kill};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    attempts::Trees,
    live_settings::LiveSettings,
    model::{Attempt, Cause},
    scheduler::{Lookup, Scheduler, Undelivered},
    shared_table::SharedTable,
};

/// These four are in report intervals, so that a farm which reports less also asks less.
const USUAL_INTERVAL: u32 = 120;
const INTERVAL_AFTER_FAILURE: u32 = 12;
/// A scheduler that comes back is not asked by all its hosts at once.
const MAX_JITTER: u32 = 12;
/// Time for a booking that was under way to show.
const INTERVAL_BETWEEN_ANSWERS: u32 = 2;

pub(crate) struct UnbookedGuard {
    pub(crate) scheduler: Arc<dyn Scheduler>,
    pub(crate) host_name: watch::Receiver<String>,
    /// A report has got through, for the first time or after an outage.
    pub(crate) contact_made: Arc<Notify>,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) trees: Arc<dyn Trees>,
    pub(crate) settings: LiveSettings,
}

impl UnbookedGuard {
    pub(crate) async fn run(self) {
        let intervals = |count: u32| self.settings.get().report_interval.saturating_mul(count);
        let mut interval = USUAL_INTERVAL;
        loop {
            let _ = timeout(intervals(interval), self.contact_made.notified()).await;
            sleep(intervals(MAX_JITTER) / 1000 * fastrand::u32(..1000)).await;
            interval = match self.check().await {
                Ok(()) => USUAL_INTERVAL,
                Err(why) => {
                    tracing::debug!("cannot ask what is booked on this host: {why}");
                    INTERVAL_AFTER_FAILURE
                }
            };
        }
    }

    async fn check(&self) -> Result<(), Undelivered> {
        let name = self.host_name.borrow().clone();
        let suspects = self.find_unbooked(|_| true, Lookup::OnHost(&name)).await?;
        if suspects.is_empty() {
            return Ok(());
        }
        sleep(self.settings.get().report_interval.saturating_mul(INTERVAL_BETWEEN_ANSWERS)).await;
        let unbooked = self.find_unbooked(|id| suspects.contains(id), Lookup::Anywhere).await?;
        let evidence = "the scheduler has twice said that it holds no booking for it";
        self.trees.kill_all(unbooked, Kill::new(Cause::NotBooked, "the agent", evidence)).await;
        Ok(())
    }

    /// The frames are listed before the question, so one that is launched meanwhile is not judged.
    async fn find_unbooked(
        &self,
        is_in_question: impl Fn(&AttemptId) -> bool,
        lookup: Lookup<'_>,
    ) -> Result<Vec<AttemptId>, Undelivered> {
        let frames: Vec<Attempt> = self
            .table
            .read()
            .live_for_scheduler()
            .filter(|frame| is_in_question(&frame.id))
            .cloned()
            .collect();
        if frames.is_empty() || !self.settings.get().frames.kill_unbooked {
            return Ok(Vec::new());
        }
        self.scheduler.find_unbooked(&frames, lookup).await
    }
}
