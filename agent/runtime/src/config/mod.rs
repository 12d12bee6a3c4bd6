//! The agent's settings. Each field is a flag, a key of the config file and a variable.

mod check;
pub mod containers;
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
pub mod layers;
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
pub mod values;

pub use check::{check, faults_on_this_host};
pub use containers::{ContainerGpus, Containers};
#[cfg(windows)]
pub use drive::Drive;
#[cfg(windows)]
pub use drive_credentials::DriveCredentials;
pub use frames::{Containment, FrameSettings, HardLimit, Hooks, RunAs};
pub use health::HealthSettings;
pub use host::{PressureMode, Protection, Workstation};
pub use identity::{Identity, MAX_NAME_LENGTH, NameFrom};
pub use isolation::{Isolation, SharedMemory};
pub use log_root::LogRoot;
pub use sample::sample;
pub use settings::Settings;
pub use shares::ShareSettings;
pub use show::show;
pub use sources::Sources;
pub use toml_file::with_file;

pub const AGENT_PORT: u16 = 8444;
pub const SCHEDULER_PORT: u16 = 8443;
const METRICS_PORT: u16 = 8445;
