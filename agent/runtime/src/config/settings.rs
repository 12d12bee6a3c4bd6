//! Every setting of the agent, and the ones that belong to no group.

use std::{path::PathBuf, time::Duration};

use clap::{Args, FromArgMatches, ValueHint};
use framewarden_supervisor::Bytes;

use super::{
    AGENT_PORT, Containers, Containment, FrameSettings, HardLimit, HealthSettings, Hooks, Identity,
    Isolation, METRICS_PORT, Protection, RunAs, SCHEDULER_PORT, ShareSettings, Workstation,
    layers::Provenance, values,
};
use crate::{
    net::{Address, Allowed, Tls},
    platform,
    units::Cores,
};

#[derive(Args, Clone, Debug)]
pub struct Settings {
    /// Where to listen [default: 127.0.0.1:8444, or every address if a scheduler is remote]
    #[arg(long, value_name = "ADDR", value_parser = Address::parser(AGENT_PORT))]
    pub listen: Option<Address>,

    /// Where to report, or none; repeat it for failover
    #[arg(long, value_name = "ADDR", value_delimiter = ',', default_value = "localhost:8443")]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    pub scheduler: Vec<Address>,

    /// Where frames are recorded [default: /var/lib/framewarden, or ~/.local/state/framewarden]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub state_dir: Option<PathBuf>,

    /// Cores to offer [default: the physical cores]
    #[arg(long, value_name = "N")]
    pub cores: Option<Cores>,

    /// GPUs to offer [default: all that NVML shows]
    #[arg(long, value_name = "N")]
    pub gpus: Option<u32>,

    /// Memory to offer [default: the machine's, or its cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub memory: Option<Bytes>,

    /// Time between host reports
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::interval)]
    pub report_interval: Duration,

    /// Whose account runs frames
    #[arg(long, value_name = "WHO", value_enum, default_value_t, ignore_case = true)]
    pub run_as: RunAs,

    /// What a frame's hard memory limit does
    #[arg(long, value_name = "MODE", value_enum, default_value_t, ignore_case = true)]
    pub hard_limit: HardLimit,

    /// What holds a frame's processes together
    #[arg(long, value_name = "KIND", value_enum, default_value_t, ignore_case = true)]
    pub containment: Containment,

    /// A delegated systemd service for keepers and frames to live in, apart from the agent's
    #[arg(long, value_name = "UNIT", value_parser = values::word)]
    pub frames_unit: Option<String>,

    /// Shell text that reboots the host when the scheduler asks [default: refuse]
    #[arg(long, value_name = "CMD")]
    pub reboot_command: Option<String>,

    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = values::log_level)]
    pub log_level: tracing::Level,

    /// Write the agent's own log to a file for each day in here, and keep two weeks of them
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub agent_log_dir: Option<PathBuf>,

    /// Where to serve Prometheus metrics [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = Address::parser(METRICS_PORT))]
    pub metrics: Option<Address>,

    /// Frames die with the agent. Only `framewarden run` sets this.
    #[arg(skip)]
    pub kill_on_parent_exit: bool,
    /// No agent has had the state directory's path, as under `run`.
    #[arg(skip)]
    pub is_state_dir_new: bool,

    #[arg(skip)]
    pub provenance: Provenance,

    #[command(flatten, next_help_heading = "Frames")]
    pub frames: FrameSettings,

    #[command(flatten, next_help_heading = "Before and after each frame")]
    pub hooks: Hooks,

    #[command(flatten, next_help_heading = "Containers")]
    pub containers: Containers,
    #[command(flatten, next_help_heading = "Keeping frames apart")]
    pub isolation: Isolation,

    #[command(flatten, next_help_heading = "Shares")]
    pub shares: ShareSettings,

    #[command(flatten, next_help_heading = "Protecting the host")]
    pub protection: Protection,

    #[command(flatten, next_help_heading = "Health")]
    pub health: HealthSettings,

    #[command(flatten, next_help_heading = "Workstations")]
    pub workstation: Workstation,

    #[command(flatten, next_help_heading = "Identity")]
    pub identity: Identity,

    #[command(flatten, next_help_heading = "Callers")]
    pub allowed: Allowed,

    #[command(flatten, next_help_heading = "TLS")]
    pub tls: Tls,
}

impl Settings {
    /// A package's service must not take RQD's port before somebody has set it up.
    pub fn is_service_without_scheduler(&self) -> bool {
        self.frames_unit.is_some() && self.provenance.is_default("scheduler")
    }

    /// What `framewarden serve` has with no flag, file or variable.
    pub fn defaults() -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("serve"));
        Self::from_arg_matches(&command.try_get_matches_from(["serve"])?)
    }

    /// Empty for `none`, with which callers launch frames and acknowledge their endings.
    pub fn schedulers(&self) -> &[Address] {
        if self.scheduler.iter().any(|address| address.host().eq_ignore_ascii_case("none")) {
            &[]
        } else {
            &self.scheduler
        }
    }

    /// What the scheduler is told that this host runs.
    pub fn os(&self) -> String {
        if self.containers.images.is_empty() {
            self.identity.os.clone()
        } else {
            self.containers.systems()
        }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(platform::default_state_dir)
    }
}
