//! Noticing that the frames' systemd unit has ended.
//!
//! systemd then kills every frame and removes the unit's cgroups. It does not pass that on to the
//! agent's unit, but it does start the frames' unit whenever it starts the agent's.

use std::{future, sync::Arc, time::Duration};

use framewarden_supervisor::Kill;
use tokio::time::sleep;

use super::check::hold;
use crate::{
    attempts::Trees,
    model::{Cause, HoldKind, THE_AGENT, Table},
    shared_table::SharedTable,
};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the frames get to end and be reported. What is left is on disk for the next start.
pub(super) const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// So that the scheduler hears of the hold even from a host that has nothing else to report.
pub(super) const MIN_HOLD: Duration = Duration::from_secs(3);

pub struct FramesUnit {
    /// `None` if the frames have no unit of their own.
    pub(crate) name: Option<String>,
    pub(crate) is_lost: Box<dyn Fn() -> bool + Send + Sync>,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) trees: Arc<dyn Trees>,
}

impl FramesUnit {
    /// Returns the reason once the unit is lost and the reports are out. The agent must then exit.
    pub async fn wait_until_lost(&self) -> String {
        let Some(name) = &self.name else { return future::pending().await };
        while !(self.is_lost)() {
            sleep(POLL_INTERVAL).await;
        }
        let reason = format!("{name} has ended, and every frame with it");
        hold(&self.table, HoldKind::FramesUnitLost, &reason);
        // Those that wait would start in cgroups that are gone.
        let live = self.table.read().live_ids();
        self.trees.kill_all(live, Kill::new(Cause::Shutdown, THE_AGENT, reason.clone())).await;
        let all_reported = |table: &Table| table.ledger.is_empty() && table.undelivered() == 0;
        tokio::join!(self.table.wait_until(REPORT_TIMEOUT, all_reported), sleep(MIN_HOLD));
        reason
    }
}
