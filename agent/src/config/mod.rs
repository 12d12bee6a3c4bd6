//! The agent's settings. Each field is a flag, a key of the config file and a variable.

mod check;
pub(crate) mod containers;
mod drive;
#[cfg(windows)]
mod drive_credentials;
mod file;
mod frames;
mod health;
mod host;
mod hours;
mod identity;
mod isolation;
pub(crate) mod layers;
mod log_root;
mod reload;
mod rqd;
mod sample;
mod settings;
mod shares;
mod show;
mod sources;
mod tags;
mod toml_file;
pub(crate) mod values;

pub(crate) use check::{check, faults_on_this_host};
pub(crate) use containers::{ContainerGpus, Containers};
#[cfg(windows)]
pub(crate) use drive::Drive;
#[cfg(windows)]
pub(crate) use drive_credentials::DriveCredentials;
pub(crate) use frames::{Containment, FrameSettings, HardLimit, Hooks, RunAs};
pub(crate) use health::HealthSettings;
pub(crate) use host::{PressureMode, Protection, Workstation};
pub(crate) use identity::{Identity, MAX_NAME_LENGTH, NameFrom};
pub(crate) use isolation::{Isolation, SharedMemory};
pub(crate) use log_root::LogRoot;
pub(crate) use sample::sample;
pub(crate) use settings::Settings;
pub(crate) use shares::ShareSettings;
pub(crate) use show::show;
pub(crate) use sources::Sources;
pub(crate) use toml_file::with_file;

pub(crate) const AGENT_PORT: u16 = 8444;
pub(crate) const SCHEDULER_PORT: u16 = 8443;
const METRICS_PORT: u16 = 8445;
