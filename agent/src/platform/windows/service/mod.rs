//! `framewarden service`

mod files;
mod manager;
pub(crate) mod session;

use std::io;

use anyhow::{Context, Result, ensure};
use clap::{Command, Subcommand};
use framewarden_supervisor::Account;
use manager::Installed;

use super::{data_dir, installed_config};
use crate::{cli::print, config::SCHEDULER_PORT, net::Address};

const NAME: &str = "framewarden";
/// Windows makes it with the service. It has no password, and is no administrator.
const OWN_ACCOUNT: &str = r"NT SERVICE\framewarden";

#[derive(Subcommand)]
pub(crate) enum Service {
    /// Copy this program to Program Files, and run it as a service. Again, to upgrade
    Install(Install),
    /// Kill any frames, and remove what `install` added but for the config and the state
    Uninstall,
    /// Start the agent
    Start,
    /// Stop the agent. Its frames run on
    Stop,
    /// Say whether the agent is running, and exit 3 if not
    Status,
}

#[derive(clap::Args)]
pub(crate) struct Install {
    /// Where to report, for a new config file; repeat it for failover
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    scheduler: Vec<Address>,

    /// Who runs the agent and every frame [default: as before, or NT SERVICE\framewarden]
    #[arg(long, value_name = r"DOMAIN\NAME")]
    account: Option<String>,

    /// Read that account's password from standard input
    #[arg(long, requires = "account")]
    password_stdin: bool,
}

pub(crate) fn main(service: Service, _cli: Command) -> Result<u8> {
    ensure!(
        matches!(service, Service::Status) || Account::current().is_root(),
        "this takes an administrator; open the prompt with \"Run as administrator\""
    );
    let installed = || {
        Installed::open()?
            .context("the service is not installed; run `framewarden service install`")
    };
    match service {
        Service::Install(options) => install(options),
        Service::Uninstall => uninstall(),
        Service::Start => installed()?.start().map(|()| 0),
        Service::Stop => installed()?.stop().map(|()| 0),
        Service::Status => {
            let (is_running, text) = manager::describe()?;
            print(&text).map(|_| if is_running { 0 } else { 3 })
        }
    }
}

fn install(Install { scheduler, account, password_stdin }: Install) -> Result<u8> {
    let password = password_stdin.then(|| io::stdin().lines().next()).flatten().transpose();
    let password = password.context("cannot read the password")?;
    let old = Installed::open()?;
    let account = account.or_else(|| old.is_none().then(|| OWN_ACCOUNT.into()));
    if let Some(old) = &old {
        old.stop()?;
    }
    if let Some(account) = &account {
        files::prepare_data(account)?;
    }
    files::write_config(&scheduler)?;
    Installed::register(old, files::copy_program()?, account, password)?.start()?;
    print(&format!(
        "The service is running, with the settings in {}. `framewarden doctor` checks the host.",
        installed_config().display()
    ))
}

fn uninstall() -> Result<u8> {
    let Some(service) = Installed::open()? else { return print("The service is not installed.") };
    // Only an agent can end its frames with a cause, and report them.
    if files::has_attempts()
        && let Err(error) = service.start()
    {
        print(&format!("Frames may still be running, since {error:#}"))?;
    }
    service.remove()?;
    let left =
        files::remove_program().err().map(|error| format!(" {error:#}.")).unwrap_or_default();
    print(&format!("The service is removed. {} is kept.{left}", data_dir().display()))
}
