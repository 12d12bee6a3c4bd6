//! Handing every frame back at once, when the host goes to sleep or the agent's container stops.
//!
//! A frame that sleeps with its host would wake beside its retry, and write over that one's output.

use framewarden_supervisor::Kill;

use crate::{
    agent::Agent,
    attempts::Trees,
    model::{Cause, Hold, HoldKind, THE_AGENT},
};

impl Agent {
    /// Takes no frames until [`end_evacuation`](Self::end_evacuation), and kills those that there
    /// are for a free retry. There is no time for a grace period.
    pub async fn evacuate(&self, reason: &str) {
        tracing::info!("handing every frame back: {reason}");
        let hold = Hold::fault(HoldKind::ShuttingDown, reason);
        self.table.change(|table| table.faults.insert(hold.kind, hold));
        let live = self.table.read().live_ids();
        for entry in live.iter().filter_map(|id| self.attempts.get(*id)) {
            entry.handle.skip_grace();
        }
        self.attempts.kill_all(live, Kill::new(Cause::Shutdown, THE_AGENT, reason)).await;
    }

    /// Whether every frame has ended, and the scheduler knows.
    pub fn is_evacuated(&self) -> bool {
        let table = self.table.read();
        table.live().next().is_none() && table.undelivered() == 0
    }

    pub fn end_evacuation(&self) {
        if let Some(hold) = self.table.change(|table| table.faults.remove(&HoldKind::ShuttingDown))
        {
            tracing::info!("this hold is over: {hold}");
        }
    }
}
