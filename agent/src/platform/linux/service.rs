//! `framewarden service`

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::{Command, Subcommand};
use nix::{
    sys::stat::{Mode, umask},
    unistd::Uid,
};

use super::systemd::{AGENT_UNIT, FRAMES_UNIT, files, systemctl};
use crate::{cli::print, config::SCHEDULER_PORT, net::Address};

/// Packages have `/usr`.
const PREFIX: &str = "/usr/local";

#[derive(Subcommand)]
pub(crate) enum Service {
    /// Copy this program to /usr/local, and run it as a systemd service. Again, to upgrade
    Install {
        /// Where to report, for a new config file; repeat it for failover
        #[arg(long, value_name = "ADDR", value_delimiter = ',')]
        #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
        scheduler: Vec<Address>,
    },
    /// Kill any frames, and remove what `install` added but for the config and the state
    Uninstall,
    /// Start the agent
    Start,
    /// Stop the agent. Its frames run on
    Stop,
    /// Say whether the agent is running, and exit 3 if not
    Status,
    /// Write the files of a package under a directory
    #[command(hide = true)]
    Files { root: PathBuf },
}

pub(crate) fn main(service: Service, cli: Command) -> Result<u8> {
    umask(Mode::from_bits_truncate(0o022));
    match service {
        Service::Install { scheduler } => install(&scheduler, cli),
        Service::Uninstall => uninstall(cli),
        Service::Start => systemctl(&["start", AGENT_UNIT]).map(|_| 0),
        Service::Stop => systemctl(&["stop", AGENT_UNIT]).map(|_| 0),
        Service::Status => status(),
        Service::Files { root } => {
            let mut all = files::program("/usr", cli)?.into_iter().chain([files::config(&[])]);
            all.try_for_each(|file| file.write_under(&root)).map(|()| 0)
        }
    }
}

fn install(schedulers: &[Address], cli: Command) -> Result<u8> {
    check_host()?;
    let has_config = Path::new(files::CONFIG).exists();
    ensure!(
        !has_config || schedulers.is_empty(),
        "{} exists and is never overwritten; set `scheduler` there",
        files::CONFIG
    );
    let config = (!has_config).then(|| files::config(schedulers));
    for file in files::program(PREFIX, cli)?.into_iter().chain(config) {
        file.write_under(Path::new("/"))?;
    }
    for step in [&["daemon-reload"][..], &["enable", AGENT_UNIT], &["restart", AGENT_UNIT]] {
        systemctl(step)?;
    }
    print(&format!(
        "{AGENT_UNIT} is running, with the settings in {}. `framewarden doctor` checks the host.",
        files::CONFIG
    ))
}

fn uninstall(cli: Command) -> Result<u8> {
    check_host()?;
    if !Path::new(PREFIX).join("lib/systemd/system").join(AGENT_UNIT).exists() {
        return print("The service is not installed.");
    }
    systemctl(&["disable", AGENT_UNIT])?;
    systemctl(&["stop", AGENT_UNIT, FRAMES_UNIT])?;
    for files::File { path, .. } in files::program(PREFIX, cli)? {
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot remove {}", path.display()))?,
        }
    }
    systemctl(&["daemon-reload"])?;
    print(&format!("The service is removed. {} and the state directory are kept.", files::CONFIG))
}

fn status() -> Result<u8> {
    let state = systemctl(&["show", "--property=ActiveState", "--value", AGENT_UNIT])?;
    print(&format!("{AGENT_UNIT} is {state}."))?;
    Ok(if state == "active" { 0 } else { 3 })
}

fn check_host() -> Result<()> {
    ensure!(
        Uid::effective().is_root(),
        "this takes root; try `sudo \"$(command -v framewarden)\" service ...`"
    );
    ensure!(
        sd_notify::booted().unwrap_or(false),
        "this host does not run systemd; have its init run `framewarden serve`"
    );
    let packaged = Path::new("/usr/lib/systemd/system").join(AGENT_UNIT);
    ensure!(
        !packaged.exists(),
        "{} belongs to a package; use the package manager",
        packaged.display()
    );
    Ok(())
}
