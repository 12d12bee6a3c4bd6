//! Which program keepers run, and a keeper's `main`.

use std::{error::Error, marker::PhantomData, path::PathBuf, process};

use super::{
    driver,
    error_log::{self, exit_with},
    log,
    start::{self, ForkServer, Mode},
};
use crate::{Account, Metadata, link::Listener, store::AttemptDir};

/// The program that a supervisor's keepers run.
///
/// A keeper writes the log, so it calls the hooks of the attempts' [`Metadata`]. That is why it is
/// usually the supervisor's own program.
pub struct Keeper<M> {
    /// `None` for this very program.
    program: Option<PathBuf>,
    metadata: PhantomData<fn() -> M>,
}

impl<M: Metadata> Keeper<M> {
    /// **Call this first in `main`, before any thread is started.** If this process was started as
    /// a keeper, it does that work and exits. Otherwise it returns at once.
    pub fn this_program() -> Self {
        let done = match start::mode() {
            Ok(None) => return Self { program: None, metadata: PhantomData },
            Ok(Some(Mode::Keep(mut attempts))) => {
                attempts.try_for_each(|(dir, listener)| keep::<M>(dir, listener))
            }
            Ok(Some(Mode::WriteFooter(dir))) => write_footer::<M>(&dir),
            Err(error) => Err(error.into()),
        };
        if let Err(error) = &done {
            error_log::print(error);
        }
        process::exit(i32::from(done.is_err()));
    }

    /// Another program, whose `main` calls [`this_program`](Self::this_program). This is the way
    /// under `#[test]`, where `main` is the test harness's.
    ///
    /// This crate's own `framewarden-keeper` suits any metadata, and calls none of its hooks.
    pub fn at(program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), metadata: PhantomData }
    }

    pub(crate) fn into_fork_server(self) -> ForkServer {
        ForkServer::new(self.program)
    }
}

fn keep<M: Metadata>(dir: AttemptDir, listener: Listener) -> Result<(), Box<dyn Error>> {
    let record = dir.launch_record::<M>().read().unwrap_or_else(exit_with);
    let record = record.unwrap_or_else(|| exit_with("the launch record is missing"));
    if dir.started().exists() {
        return exit_with("the command has already been started");
    }
    driver::run(dir, record, listener)
}

/// Ends the log of an attempt whose outcome its supervisor had to write.
fn write_footer<M: Metadata>(dir: &AttemptDir) -> Result<(), Box<dyn Error>> {
    let Some(record) = dir.launch_record::<M>().read()? else { return Ok(()) };
    let Some(started) = dir.started().read()? else { return Ok(()) };
    let Some(outcome) = dir.outcome().read()? else { return Ok(()) };
    Account::resolve(&record.spec.run_as)?.act_for_thread()?;
    #[cfg(windows)]
    let _lowered = record.spec.lower_thread()?;
    log::append_footer(&record.spec.log, &record.metadata, started.log_inode, &outcome)
}
