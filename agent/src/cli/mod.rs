//! The command line.

mod connection;
mod doctor;
mod json;
mod kill;
mod progress;
mod reservations;
mod run;
mod serve;
mod service;
mod show;
mod signals;
mod status;
mod stub;
mod submit;

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use signals::StopSignals;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    config::{Settings, layers},
    stub::JobArgs,
    systemd::{anchor, files, journal},
};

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
    /// Kill a frame and all its processes, and say what happened
    Kill(kill::KillArgs),
    /// Give back part of a frame's reservation
    Release(reservations::ReleaseArgs),
    /// Kill every frame but those that the scheduler still holds
    Reconcile(kill::ReconcileArgs),
    /// List or kill the clean-up that runs after frames
    Housekeeping(reservations::HousekeepingArgs),
    /// Take no new frames, until `undrain`
    Drain(reservations::DrainArgs),
    /// Take frames again
    Undrain(connection::Connection),
    /// Check what this host can do, with the service's config unless another is named
    Doctor(serve::Args),
    /// Install or remove the systemd service
    #[command(subcommand)]
    Service(service::Service),
    /// Be the main process of the frames' unit
    #[command(hide = true)]
    Anchor,
}

/// As clap's own, for a mistake in a flag.
const BAD_INPUT: u8 = 2;

pub(crate) fn main() -> ExitCode {
    let result = parse().map_err(|error| (error, BAD_INPUT)).and_then(|cli| {
        match cli {
            Cli::Run(args) => run::main(args),
            Cli::Serve(args) => serve::main(args),
            Cli::Doctor(args) => block_on(doctor::main(args)),
            Cli::Service(service) => service::main(service),
            Cli::Anchor => anchor::hold(),
            Cli::Stub(args) => block_on(stub::main(args)),
            Cli::Submit(args) => block_on(submit::submit(args)),
            Cli::Cancel(args) => block_on(submit::cancel(args)),
            Cli::Ps(args) => block_on(status::ps(args)),
            Cli::Status(args) => block_on(status::status(args)),
            Cli::Kill(args) => block_on(kill::kill(args)),
            Cli::Release(args) => block_on(reservations::release(args)),
            Cli::Reconcile(args) => block_on(kill::reconcile(args)),
            Cli::Housekeeping(args) => block_on(reservations::housekeeping(args)),
            Cli::Drain(args) => block_on(reservations::drain(args)),
            Cli::Undrain(args) => block_on(reservations::undrain(args)),
        }
        .map_err(|error| (error, 1))
    });
    ExitCode::from(result.unwrap_or_else(|(error, code)| {
        let _ = writeln!(io::stderr(), "framewarden: {error:#}");
        code
    }))
}

/// Parses twice: first to learn which file is meant, then with that file's values as defaults.
fn parse() -> Result<Cli> {
    let mut command = Cli::command();
    let matches = command.clone().get_matches();
    let (Some(name), first) = (matches.subcommand_name(), Cli::from_arg_matches(&matches)?) else {
        return Ok(Cli::from_arg_matches(&matches)?);
    };
    let mut layered = command.find_subcommand(name).cloned().unwrap_or_default();
    match &first {
        Cli::Serve(serve::Args { config, .. }) | Cli::Doctor(serve::Args { config, .. }) => {
            let installed = Some(Path::new(files::CONFIG))
                .filter(|path| matches!(first, Cli::Doctor(_)) && path.exists());
            if let Some(path) = config.as_deref().or(installed) {
                layered = layers::with_file::<Settings>(layered, path)?;
            }
            layered = layers::with_environment::<Settings>(layered)?;
        }
        Cli::Run(run::Args { file: Some(path), .. })
        | Cli::Stub(stub::Args { file: Some(path), .. })
        | Cli::Submit(submit::SubmitArgs { file: Some(path), .. }) => {
            layered = layers::with_file::<JobArgs>(layered, path)?;
        }
        _ => return Ok(first),
    }
    command = command.mut_subcommand(name, |_| layered);
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}

/// One thread is plenty: keepers do the work, and what may block goes to a pool.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that is stuck on a hung mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// Lines go through a queue, and are dropped when it is full: a hung log must not hold up a kill.
/// Dropping the guard flushes them.
fn start_logging(level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(2048).finish(io::stderr());
    // Our libraries' debug messages are about HTTP/2 frames, not render frames.
    let wanted =
        Targets::new().with_target("framewarden", level).with_default(level.min(Level::INFO));
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    let lines = match journal::has_standard_error() {
        true => lines.event_format(journal::Format).boxed(),
        false => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(wanted).init();
    guard
}

/// A reader that has gone, as `head` does, is no error.
fn print(text: &str) -> Result<u8> {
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
