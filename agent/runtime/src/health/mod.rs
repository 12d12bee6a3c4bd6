//! Holding a host that cannot work, until it can again.

mod check;
mod command;
#[cfg(windows)]
pub(crate) mod drives;
mod failed_launches;
mod frames_unit;
#[cfg(test)]
mod tests;

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
};

use async_trait::async_trait;
use check::{CHECKS, Check, Monitor, Verdict};
use command::HealthCommand;
use failed_launches::FailedLaunches;
use framewarden_supervisor::{Ending, Exit, Outcome, Supervisor};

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
            Ending::Exited(exit) => {
                if cfg!(windows) && *exit != Exit::Code(0) {
                    self.pids.check_now();
                }
                self.launches.on_exit(launch, *exit, outcome.run_time);
            }
            Ending::Killed { .. } | Ending::Lost(_) => {}
        }
    }
}

/// Whether the state directory can record a launch.
pub(crate) struct StateDisk(pub(super) Arc<Supervisor<Purpose>>);

#[async_trait]
impl Check for StateDisk {
    const KIND: HoldKind = HoldKind::StateDisk;
    const SUBJECT: &'static str = "the state directory";

    async fn run(&self) -> Verdict {
        let supervisor = self.0.clone();
        match CHECKS.run(move || supervisor.probe_state_dir()).await {
            Ok(()) => Verdict::Pass,
            Err(error) => {
                let remedy = if error.is_lack_of_descriptors() {
                    "raise LimitNOFILE, `ulimit -n` or fs.file-max"
                } else {
                    "make room on that disk, or mend it"
                };
                Verdict::Fail(format!("no launch can be recorded: {error}; {remedy}"))
            }
        }
    }
}

/// The fork server, a keeper's four threads, and the command.
const TASKS_PER_LAUNCH: usize = 6;
const STACK_BYTES: usize = 64 << 10;

pub(crate) struct Pids;

#[async_trait]
impl Check for Pids {
    const KIND: HoldKind = HoldKind::NoPids;
    const SUBJECT: &'static str = "the kernel";

    async fn run(&self) -> Verdict {
        // A program that cannot start for this may be a wrapper's child, whose exit code hides it.
        #[cfg(windows)]
        if !CHECKS.run(framewarden_supervisor::host::desktop_has_room).await {
            let why = "no program can be started, since this account's desktop heap is used up; \
                       `framewarden doctor` says how to enlarge it";
            return Verdict::Fail(why.into());
        }
        match (0..TASKS_PER_LAUNCH).map(|_| start_thread()).collect::<io::Result<Vec<_>>>() {
            Ok(_threads) => Verdict::Pass,
            Err(cause) => Verdict::Fail(format!(
                "no thread or process can be started: {cause}; end what uses up the pids, or \
                 raise TasksMax, `ulimit -u` or kernel.pid_max"
            )),
        }
    }
}

/// The thread ends when what is returned is dropped.
fn start_thread() -> io::Result<mpsc::Sender<()>> {
    let (alive, dropped) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || dropped.recv())?;
    Ok(alive)
}
