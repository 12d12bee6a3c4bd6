//! Holding a host that cannot work, until it can again.

mod check;
mod command;
#[cfg(windows)]
pub(super) mod drives;
mod failed_launches;
mod frames_unit;
mod pids;
mod state_disk;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use check::Monitor;
pub(super) use check::{hold, release};
use command::HealthCommand;
use failed_launches::FailedLaunches;
pub(crate) use frames_unit::FramesUnit;
use framewarden_supervisor::{Ending, Outcome, Supervisor};
use pids::Pids;
use state_disk::StateDisk;

use super::{live_settings::LiveSettings, shared_table::SharedTable};
use crate::model::{HoldKind, Launch, Purpose};

pub(super) struct Health {
    pub(super) state_disk: Arc<Monitor<StateDisk>>,
    pub(super) pids: Arc<Monitor<Pids>>,
    pub(super) command: Arc<Monitor<HealthCommand>>,
    pub(super) launches: Arc<FailedLaunches>,
}

impl Health {
    /// A host with a `health-check` is held from now until that first passes.
    pub(super) fn new(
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

    pub(super) fn on_unrecorded_launch(&self) {
        self.state_disk.check_now();
    }

    pub(super) fn on_outcome(&self, launch: &Launch, outcome: &Outcome) {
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
