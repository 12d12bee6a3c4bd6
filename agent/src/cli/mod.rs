//! The command line.

mod config;
mod connection;
mod doctor;
mod json;
mod kill;
mod layered;
mod lock;
mod logging;
mod logs;
mod progress;
mod reservations;
mod run;
mod serve;
mod show;
mod status;
mod stub;
mod submit;
mod top;

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use framewarden_supervisor::host::LocalUser;
use logging::start_logging;

use crate::platform::{self, StopSignals, service};

/// Runs the frames of render and batch jobs, watches their memory, and says why each one ended.
#[derive(Parser)]
#[command(name = "framewarden", version, max_term_width = 100)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Cli {
    /// Run a job on this machine, with no set-up
    Run(run::Args),
    /// Be this host's agent for a scheduler
    Serve(serve::Args),
    /// Schedule jobs on agents that were started separately
    Stub(stub::Args),
    /// Hand a job to a running stub, and follow it
    Submit(submit::SubmitArgs),
    /// Cancel a job on a running stub
    Cancel(submit::CancelArgs),
    /// List an agent's running and recently finished frames
    Ps(status::PsArgs),
    /// Show one frame, or the host
    Status(status::StatusArgs),
    /// Watch the host and its frames, live
    Top(top::Args),
    /// Print a frame's log
    Logs(logs::Args),
    /// Kill a frame and all its processes, and say what happened
    Kill(kill::KillArgs),
    /// Give back part of a frame's reservation
    Release(reservations::ReleaseArgs),
    /// Kill every frame but those that the scheduler still holds
    Reconcile(kill::ReconcileArgs),
    /// List or kill the clean-up that runs after frames
    Housekeeping(reservations::HousekeepingArgs),
    /// Keep cores from new frames, until `unlock` or a restart
    Lock(lock::Args),
    /// Offer locked cores again
    Unlock(lock::Args),
    /// Take no new frames, until `undrain`
    Drain(reservations::DrainArgs),
    /// Take frames again
    Undrain(connection::Connection),
    /// Check what this host can do, with the service's config unless another is named
    Doctor(serve::Args),
    /// Check or show the agent's settings
    #[command(subcommand)]
    Config(config::Config),
    /// Install, remove, start or stop the service
    #[command(subcommand)]
    Service(service::Service),
    /// Be the main process of the frames' unit
    #[cfg(unix)]
    #[command(hide = true)]
    Anchor,
}

/// A mistake in a file or a variable, which exits as clap does for one in a flag.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct BadInput(anyhow::Error);

pub(crate) fn main() -> ExitCode {
    ExitCode::from(platform::notify::run(obey).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "framewarden: {error:#}");
        if error.is::<BadInput>() { 2 } else { 1 }
    }))
}

fn obey() -> Result<u8> {
    let cli = layered::parse().map_err(|error| match error.downcast::<clap::Error>() {
        Ok(usage) => usage.exit(),
        Err(error) => BadInput(error),
    })?;
    LocalUser::show_own();
    match cli {
        Cli::Run(args) => run::main(args),
        Cli::Serve(args) => serve::main(args),
        Cli::Doctor(args) => block_on(doctor::main(args)),
        Cli::Config(config) => config::main(config),
        Cli::Service(service) => service::main(service, Cli::command()),
        #[cfg(unix)]
        Cli::Anchor => platform::systemd::anchor::hold(),
        Cli::Stub(args) => block_on(stub::main(args)),
        Cli::Submit(args) => block_on(submit::submit(args)),
        Cli::Cancel(args) => block_on(submit::cancel(args)),
        Cli::Ps(args) => block_on(status::ps(args)),
        Cli::Status(args) => block_on(status::status(args)),
        Cli::Top(args) => block_on(top::main(args)),
        Cli::Logs(args) => block_on(logs::main(args)),
        Cli::Lock(args) => block_on(lock::lock(args)),
        Cli::Unlock(args) => block_on(lock::unlock(args)),
        Cli::Kill(args) => block_on(kill::kill(args)),
        Cli::Release(args) => block_on(reservations::release(args)),
        Cli::Reconcile(args) => block_on(kill::reconcile(args)),
        Cli::Housekeeping(args) => block_on(reservations::housekeeping(args)),
        Cli::Drain(args) => block_on(reservations::drain(args)),
        Cli::Undrain(args) => block_on(reservations::undrain(args)),
    }
}

/// One thread is plenty: keepers do the work, and what may block goes to a pool.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that is stuck on a hung mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// A reader that has gone, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result<u8> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
