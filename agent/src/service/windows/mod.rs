mod account;
mod checks;
mod command;
pub(crate) mod event_log;
mod files;
mod firewall;
mod install;
mod machine_path;
mod manager;
mod own_checks;
mod power;
mod program;
mod registry;
mod retry_task;
pub(crate) mod session;
mod signals;
mod variables;

use anyhow::{Error, Result, anyhow};

pub(crate) use checks::check;
pub(crate) use command::{ServiceCommand, execute};
pub(crate) use session as notify;
pub(crate) use signals::ServiceSignals;

/// Frames need no unit of their own on Windows.
pub(crate) const FRAMES_UNIT: &str = "";

/// Of the service, the firewall rule, the source of events, the scheduled task and the helper's entry.
const NAME: &str = "framewarden";

#[derive(Default)]
struct Undo(Vec<Box<dyn FnOnce() -> Result<()>>>);

impl Undo {
    fn push(&mut self, step: impl FnOnce() -> Result<()> + 'static) {
        self.0.push(Box::new(step));
    }

    /// Takes every step back, the last first, and adds to `failure` how that went.
    fn run(self, failure: &Error) -> Error {
        let errors = self.0.into_iter().rev().filter_map(|step| step().err());
        let errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
        if errors.is_empty() {
            return anyhow!("{failure:#}. The installation was taken back");
        }
        anyhow!("{failure:#}. On taking the installation back, {}", errors.join("; "))
    }
}
