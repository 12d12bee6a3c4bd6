//! Holding a host that cannot work, until it can again.

mod check;
mod command;
#[cfg(windows)]
pub(crate) mod drives;
mod failed_launches;
mod frames_unit;
mod pids;
mod state_disk;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use check::Monitor;
use command::HealthCommand;
use failed_launches::FailedLaunches;
use framewarden_supervisor::{Ending, Outcome, Supervisor};
use pids::Pids;
use state_disk::StateDisk;

use crate::{
    Purpose,
    live_settings::LiveSettings,
    model::{HoldKind, Launch},
    shared_table::SharedTable,
};

pub(crate) use check::{hold, release};
pub use frames_unit::FramesUnit;

pub(crate) struct Health {
    pub(crate) state_disk: Arc<Monitor<StateDisk>>,
    pub(crate) pids: Arc<Monitor<Pids>>,
    pub(crate) command: Arc<Monitor<HealthCommand>>,
    pub(crate) launches: Arc<FailedLaunches>,
}

impl Health {
    /// A host with a `health-check` is held from now until that first passes.
    pub(crate) fn new(
        settings: &LiveSettings,
        table: &Arc<SharedTable>,
        supervisor: &Arc<Supervisor<Purpose>>,
    ) -> Self {
        if settings.get().health.health_check.is_some() {
            check::hold(table, HoldKind::HealthCheck, "the health check has yet to pass");
        }
        let command = HealthCommand { settings: settings.clone(), supervisor: supervisor.clone() };
        Self {
            state_disk: Monitor::new(StateDisk(supervisor.clone()), table.clone()),
            pids: Monitor::new(Pids, table.clone()),
            command: Monitor::new(command, table.clone()),
            launches: FailedLaunches::new(settings.clone(), table.clone()),
        }
    }

    pub(crate) fn on_unrecorded_launch(&self) {
        self.state_disk.check_now();
    }

    pub(crate) fn on_outcome(&self, launch: &Launch, outcome: &Outcome) {
        match &outcome.ending {
            Ending::NotStarted(failure) => {
                self.pids.check_now();
                self.launches.on_failure(launch, failure);
            }
            Ending::Exited(exit) => self.launches.on_exit(launch, *exit, outcome.run_time),
            Ending::Killed { .. } | Ending::Lost(_) => {}
        }
    }
}
