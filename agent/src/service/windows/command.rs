//! `framewarden service`

use std::{
    env,
    io::{self, BufRead},
    os::windows::process::CommandExt,
    process::{self, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::{Command, Subcommand};
use framewarden_supervisor::{
    Account,
    host::{self, activity},
};
use tracing::Level;

use super::{
    event_log, install,
    manager::{self, Installed},
    registry,
};
use crate::{config::SCHEDULER_PORT, net::Address, platform::windows_dir, service::Reply};

/// The flag of `CreateProcess` for a process with no console.
const DETACHED_PROCESS: u32 = 8;

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Copy this program to Program Files, and run it as a service. Again, to upgrade or repair
    Install(Install),
    /// Kill any frames, and remove what `install` added but for the config and the state
    Uninstall,
    /// Start the agent
    Start {
        /// Only if it is meant to be running, and its last start failed. A scheduled task does this
        #[arg(long, hide = true)]
        if_failed: bool,
    },
    /// Stop the agent. Its frames run on
    Stop,
    /// Say whether the agent is running, and exit 3 if not
    Status,
    /// From now on, tell the service how long this desktop has been idle. Each logon runs this
    DesktopHelper {
        /// Be the helper, and do not start one
        #[arg(long, hide = true)]
        foreground: bool,
    },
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

pub(crate) fn execute(command: ServiceCommand, _cli: Command) -> Result<Reply> {
    let is_for_anybody =
        matches!(command, ServiceCommand::Status | ServiceCommand::DesktopHelper { .. });
    ensure!(
        is_for_anybody || Account::current().is_root(),
        "this takes an administrator; open the prompt with \"Run as administrator\""
    );
    match command {
        ServiceCommand::Install(options) => install(options).inspect_err(report("install")),
        ServiceCommand::Uninstall => install::uninstall().inspect_err(report("uninstall")),
        ServiceCommand::Start { if_failed } => start(if_failed).map(|()| Reply::default()),
        ServiceCommand::Stop => Installed::require()?.stop().map(|()| Reply::default()),
        ServiceCommand::Status => manager::status(),
        ServiceCommand::DesktopHelper { foreground: false } => start_helper(),
        ServiceCommand::DesktopHelper { foreground: true } => {
            let Err(error) = activity::run_helper();
            Err(error).context("cannot answer for this desktop; it may have a helper already")
        }
    }
}

/// Windows Installer drops what the programs that it runs print. An event can be read only while its
/// source is registered, so that stays even where nothing else does.
fn report(action: &str) -> impl Fn(&anyhow::Error) {
    move |error| {
        let _ = registry::add_event_source();
        event_log::report(Level::ERROR, &format!("cannot {action} the service: {error:#}"));
    }
}

fn start(if_failed: bool) -> Result<()> {
    let service = Installed::require()?;
    match if_failed {
        false => service.start(),
        true if service.has_failed()? => service.start().inspect_err(report("start")),
        true => Ok(()),
    }
}

fn install(Install { scheduler, account, password_stdin }: Install) -> Result<Reply> {
    let password = password_stdin.then(|| read_password(io::stdin().lock())).transpose()?;
    install::install(&scheduler, account.as_deref(), password.as_deref())
}

/// The first line. Notepad and PowerShell may put a byte order mark before it, or write UTF-16.
fn read_password(mut input: impl BufRead) -> Result<String> {
    let mut bytes = Vec::new();
    input.read_until(b'\n', &mut bytes).context("cannot read the password")?;
    // A line of UTF-16 ends with one byte more.
    if bytes.starts_with(b"\xff\xfe") {
        input.read_to_end(&mut bytes).context("cannot read the password")?;
    }
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "the password is not UTF-8; save or send it as UTF-8");
    let password = text.split(['\r', '\n']).next().unwrap_or_default();
    ensure!(!password.is_empty(), "standard input has no password on its first line");
    Ok(password.into())
}

/// The helper is a process of its own, so that no console window stays open for it.
fn start_helper() -> Result<Reply> {
    host::keep_standard_handles_from_children();
    let mut helper = process::Command::new(env::current_exe()?);
    helper.args(["service", "desktop-helper", "--foreground"]);
    helper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    helper.current_dir(windows_dir()).creation_flags(DETACHED_PROCESS);
    helper.spawn().context("cannot start the helper")?;
    Ok(Reply::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_its_file_was_saved() {
        let marked = "\u{feff} pä ss \r\nmore\r\n";
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [" pä ss ".as_bytes(), " pä ss \n".as_bytes(), marked.as_bytes(), &utf16] {
            assert_eq!(read_password(bytes).unwrap(), " pä ss ");
        }
        for bytes in [&b""[..], b"\r\n", b"p\xe4ss"] {
            assert!(read_password(bytes).is_err());
        }
    }
}
