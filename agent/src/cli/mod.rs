//! The command line.

mod command;
mod config;
mod connection;
mod doctor;
mod executor;
mod filter;
mod help;
mod incidents;
mod json;
mod kill;
mod layered;
mod lock;
mod logging;
mod logs;
mod output;
mod pause;
mod progress;
mod rates;
mod reconnect;
mod report;
mod reservations;
mod run;
mod runs;
mod serve;
mod show;
mod spool;
mod status;
mod stub;
mod submit;
#[cfg(unix)]
mod suspend;
mod top;
mod usage;

use std::{env, path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use command::Cli;
use executor::block_on;
use framewarden_supervisor::host::LocalUser;
use logging::start_logging;
use output::print;

use crate::{config::Settings, platform::StopSignals, service};

/// A mistake in a file or a variable, which exits as clap does for one in a flag.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct BadInput(anyhow::Error);

pub(crate) fn main() -> ExitCode {
    ExitCode::from(service::notify::run(dispatch).unwrap_or_else(|error| {
        output::warn(&format!("{error:#}"));
        if error.is::<BadInput>() { 2 } else { 1 }
    }))
}

fn dispatch() -> Result<u8> {
    let cli = layered::parse().map_err(|error| match error.downcast::<clap::Error>() {
        // Clap would quote the argument to a terminal as it is.
        Ok(usage) if usage.exit_code() != 0 && has_control_characters() => {
            BadInput(anyhow!("{usage}"))
        }
        Ok(usage) => usage.exit(),
        Err(error) => BadInput(error),
    })?;
    LocalUser::show_own();
    match cli {
        Cli::Run(args) => run::main(args),
        Cli::Serve(args) => serve::main(args),
        Cli::Doctor(args) => block_on(doctor::main(args)),
        Cli::Config(config) => config::main(config),
        Cli::Service(command) => manage_service(command),
        #[cfg(unix)]
        Cli::Anchor => service::anchor::main(),
        Cli::Stub(args) => stub::main(args),
        Cli::Submit(args) => submit::submit(args),
        Cli::Jobs(args) => block_on(submit::jobs(args)),
        Cli::Follow(args) => submit::follow(args),
        Cli::Cancel(args) => block_on(submit::cancel(args)),
        Cli::Ps(args) => block_on(status::ps(args)),
        Cli::Status(args) => block_on(status::status(args)),
        Cli::Usage(args) => block_on(usage::main(args)),
        Cli::Top(args) => block_on(top::main(args)),
        Cli::Logs(args) => block_on(logs::main(args)),
        Cli::Lock(args) => block_on(lock::lock(args)),
        Cli::Unlock(args) => block_on(lock::unlock(args)),
        Cli::Kill(args) => block_on(kill::kill(args)),
        Cli::Pause(args) => block_on(pause::pause(args)),
        Cli::Resume(args) => block_on(pause::resume(args)),
        Cli::Release(args) => block_on(reservations::release(args)),
        Cli::Reconcile(args) => block_on(kill::reconcile(args)),
        Cli::Housekeeping(args) => block_on(reservations::housekeeping(args)),
        Cli::Drain(args) => block_on(reservations::drain(args)),
        Cli::Undrain(args) => block_on(reservations::undrain(args)),
    }
}

fn manage_service(command: service::ServiceCommand) -> Result<u8> {
    let _log = start_logging(tracing::Level::WARN)?;
    let service::Reply { text, exit_code } = service::execute(command, Cli::command())?;
    if let Some(text) = text {
        print(&text)?;
    }
    Ok(exit_code)
}

fn has_control_characters() -> bool {
    env::args_os().any(|word| word.to_string_lossy().contains(char::is_control))
}

#[derive(clap::Args)]
#[command(
    after_help = "Each flag is also a key of the config file, and a variable: --state-dir is \
    `state-dir` and FRAMEWARDEN_STATE_DIR. A flag beats a variable, which beats the file."
)]
struct SettingsArgs {
    /// A TOML file of settings, or either RQD's rqd.conf or rqd.yaml
    #[arg(long, value_name = "FILE", env = "FRAMEWARDEN_CONFIG")]
    config: Option<PathBuf>,

    /// Only the service manager passes this
    #[cfg(windows)]
    #[arg(long, hide = true)]
    windows_service: bool,

    #[command(flatten)]
    settings: Settings,
}
