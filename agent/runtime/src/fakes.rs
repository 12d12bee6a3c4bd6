//! Stand-ins for the runtime's inputs, for tests of its parts on tokio's paused clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use framewarden_supervisor::{
    AttemptId, Bytes, Ending, Exit, Kill, OomPreference, Outcome, Pause, Paused, Stage, Status,
    pressure::MemorySnapshot,
};

use crate::{
    attempts::Trees,
    config::Settings,
    live_settings::LiveSettings,
    model::{Attempt, Cause, HostState, Launch, Note, Phase, Resources, Table},
    shared_table::SharedTable,
    units::Cores,
};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn settings(change: impl FnOnce(&mut Settings)) -> LiveSettings {
    let mut settings = Settings::defaults().unwrap();
    change(&mut settings);
    LiveSettings::new(settings)
}

pub(crate) fn table() -> Arc<SharedTable> {
    let total = Resources { cores: Cores::whole(64), ..Resources::default() };
    SharedTable::new(Table::new(total, 8, HostState::default())).into()
}

/// Enters a running frame that uses `used`.
pub(crate) fn run_frame(table: &SharedTable, launch: Launch, used: Bytes) -> AttemptId {
    let id = format!("{:016x}", table.read().frames().count()).parse().unwrap();
    let mut status = Status::default();
    status.stage = Stage::Running;
    status.usage.rss = used;
    let frame = Attempt::new(id, launch.into(), Phase::Supervised(status.into()), Note::default());
    table.change(|table| table.insert(frame));
    id
}

pub(crate) fn change_status(table: &SharedTable, id: AttemptId, change: impl FnOnce(&mut Status)) {
    let mut status = table.read().get(id).unwrap().status().unwrap().clone();
    change(&mut status);
    table.change(|table| table.update(id, status));
}

pub(crate) fn end_frame(table: &SharedTable, id: AttemptId) {
    let outcome = Outcome::new(Ending::Exited(Exit::Code(0)));
    table.change(|table| table.finish(id, outcome.into(), false));
}

/// Trees that take up a kill at once, and die only when the test ends them.
pub(crate) struct FakeTrees {
    table: Arc<SharedTable>,
    kills: Mutex<Vec<(AttemptId, Cause)>>,
}

impl FakeTrees {
    pub(crate) fn new(table: &Arc<SharedTable>) -> Arc<Self> {
        Arc::new(Self { table: table.clone(), kills: Mutex::default() })
    }

    pub(crate) fn kills(&self) -> Vec<(AttemptId, Cause)> {
        self.kills.lock().unwrap().clone()
    }
}

#[async_trait]
impl Trees for FakeTrees {
    async fn kill_all(&self, ids: Vec<AttemptId>, kill: Kill) {
        for id in ids {
            self.kills.lock().unwrap().push((id, Cause::of_kill(&kill)));
            self.table.change(|table| table.begin_ending(id, kill.clone()));
        }
    }

    async fn measure_all(&self) {}

    fn set_memory_snapshot(&self, _: AttemptId, _: MemorySnapshot) {}

    fn set_oom_preference(&self, _: AttemptId, _: OomPreference) {}

    fn pause(&self, id: AttemptId, pause: Pause) {
        change_status(&self.table, id, |status| {
            _ = status.paused.get_or_insert(Paused::new(pause))
        });
    }

    fn resume(&self, id: AttemptId) {
        change_status(&self.table, id, |status| status.paused = None);
    }
}
