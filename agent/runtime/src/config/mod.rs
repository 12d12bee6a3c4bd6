//! The agent's settings. Each field is a flag, a key of the config file and a variable.

mod check;
pub mod containers;
mod drive;
#[cfg(windows)]
mod drive_credentials;
mod file;
mod frames;
mod host;
mod hours;
mod identity;
mod isolation;
pub mod layers;
mod log_root;
mod reload;
mod rqd;
mod settings;
mod shares;
mod show;
mod sources;
mod tags;
mod toml_file;
pub mod values;

use std::time::Duration;

use clap::Args;

use crate::net::Address;

pub use check::{check, faults_on_this_host};
pub use containers::{ContainerGpus, Containers};
#[cfg(windows)]
pub use drive::Drive;
#[cfg(windows)]
pub use drive_credentials::DriveCredentials;
pub use frames::{Containment, FrameSettings, HardLimit, Hooks, RunAs};
pub use host::{PressureMode, Protection, Workstation};
pub use identity::{Identity, MAX_NAME_LENGTH, NameFrom};
pub use isolation::{Isolation, SharedMemory};
pub use log_root::LogRoot;
pub use settings::Settings;
pub use shares::ShareSettings;
pub use show::show;
pub use sources::Sources;
pub use toml_file::with_file;

pub const AGENT_PORT: u16 = 8444;
pub const SCHEDULER_PORT: u16 = 8443;
const METRICS_PORT: u16 = 8445;

/// Settings that take a host which cannot work out of the farm.
#[derive(Args, Clone, Debug)]
pub struct HealthSettings {
    /// Shell text that checks the host, as the agent's user; while it fails, no frames are taken
    #[arg(long, value_name = "CMD")]
    pub health_check: Option<String>,

    /// Time between health checks
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = values::interval)]
    pub health_check_interval: Duration,

    /// How long a health check may take
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::interval)]
    pub health_check_timeout: Duration,

    /// Hold the host after this many launches in a row have failed through its fault; 0 for never
    #[arg(long, value_name = "N", default_value = "3")]
    pub hold_after_failed_launches: usize,

    /// How long that hold lasts at first; it doubles until a frame works
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = values::interval)]
    pub failed_launch_hold: Duration,
}

/// Every key is explained, and only what an installed agent needs is set.
pub fn sample(schedulers: &[Address], reboot_command: Option<&str>) -> String {
    let schedulers: Vec<_> = schedulers.iter().map(Address::to_string).collect();
    let lines =
        include_str!("../../../../packaging/framewarden.toml").lines().map(|line| match line {
            _ if line.starts_with("#reboot-command =")
                && let Some(reboot_command) = reboot_command =>
            {
                format!("reboot-command = {reboot_command:?}")
            }
            _ if line.starts_with("#scheduler =") && !schedulers.is_empty() => {
                format!("scheduler = {schedulers:?}")
            }
            _ => line.to_owned(),
        });
    lines.map(|line| line + "\n").collect()
}
