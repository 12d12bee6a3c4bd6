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
pub(crate) struct Settings {
    /// Where to listen [default: 127.0.0.1:8444, or every address if a scheduler is remote]
    #[arg(long, value_name = "ADDR", value_parser = Address::parser(AGENT_PORT))]
    pub(crate) listen: Option<Address>,

    /// Where to report, or none; repeat it for failover
    #[arg(long, value_name = "ADDR", value_delimiter = ',', default_value = "localhost:8443")]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    pub(crate) scheduler: Vec<Address>,

    /// Where frames are recorded [default: /var/lib/framewarden, or ~/.local/state/framewarden]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) state_dir: Option<PathBuf>,

    /// Cores to offer [default: the physical cores]
    #[arg(long, value_name = "N")]
    pub(crate) cores: Option<Cores>,

    /// GPUs to offer [default: all that NVML shows]
    #[arg(long, value_name = "N")]
    pub(crate) gpus: Option<u32>,

    /// Memory to offer [default: the machine's, or its cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub(crate) memory: Option<Bytes>,

    /// Time between host reports
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::interval)]
    pub(crate) report_interval: Duration,

    /// Whose account runs frames
    #[arg(long, value_name = "WHO", value_enum, default_value_t, ignore_case = true)]
    pub(crate) run_as: RunAs,

    /// What a frame's hard memory limit does
    #[arg(long, value_name = "MODE", value_enum, default_value_t, ignore_case = true)]
    pub(crate) hard_limit: HardLimit,

    /// What holds a frame's processes together
    #[arg(long, value_name = "KIND", value_enum, default_value_t, ignore_case = true)]
    pub(crate) containment: Containment,

    /// A delegated systemd service for keepers and frames to live in, apart from the agent's
    #[arg(long, value_name = "UNIT", value_parser = values::word)]
    pub(crate) frames_unit: Option<String>,

    /// Shell text that reboots the host when the scheduler asks [default: refuse]
    #[arg(long, value_name = "CMD")]
    pub(crate) reboot_command: Option<String>,

    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = values::log_level)]
    pub(crate) log_level: tracing::Level,

    /// Write the agent's own log to a file for each day in here, and keep two weeks of them
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) agent_log_dir: Option<PathBuf>,

    /// Where to serve Prometheus metrics [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = Address::parser(METRICS_PORT))]
    pub(crate) metrics: Option<Address>,

    /// Frames die with the agent. Only `framewarden run` sets this.
    #[arg(skip)]
    pub(crate) kill_on_parent_exit: bool,

    #[arg(skip)]
    pub(crate) provenance: Provenance,

    #[command(flatten, next_help_heading = "Frames")]
    pub(crate) frames: FrameSettings,

    #[command(flatten, next_help_heading = "Before and after each frame")]
    pub(crate) hooks: Hooks,

    #[command(flatten, next_help_heading = "Containers")]
    pub(crate) containers: Containers,
    #[command(flatten, next_help_heading = "Keeping frames apart")]
    pub(crate) isolation: Isolation,

    #[command(flatten, next_help_heading = "Shares")]
    pub(crate) shares: ShareSettings,

    #[command(flatten, next_help_heading = "Protecting the host")]
    pub(crate) protection: Protection,

    #[command(flatten, next_help_heading = "Health")]
    pub(crate) health: HealthSettings,

    #[command(flatten, next_help_heading = "Workstations")]
    pub(crate) workstation: Workstation,

    #[command(flatten, next_help_heading = "Identity")]
    pub(crate) identity: Identity,

    #[command(flatten, next_help_heading = "Callers")]
    pub(crate) allowed: Allowed,

    #[command(flatten, next_help_heading = "TLS")]
    pub(crate) tls: Tls,
}

impl Settings {
    /// A package's service must not take RQD's port before somebody has set it up.
    pub(crate) fn is_service_without_scheduler(&self) -> bool {
        self.frames_unit.is_some() && self.provenance.is_default("scheduler")
    }

    /// What `framewarden serve` has with no flag, file or variable.
    pub(crate) fn defaults() -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("serve"));
        Self::from_arg_matches(&command.try_get_matches_from(["serve"])?)
    }

    /// Empty for `none`, with which callers launch frames and acknowledge their endings.
    pub(crate) fn schedulers(&self) -> &[Address] {
        if self.scheduler.iter().any(|address| address.host().eq_ignore_ascii_case("none")) {
            &[]
        } else {
            &self.scheduler
        }
    }

    /// What the scheduler is told that this host runs.
    pub(crate) fn os(&self) -> String {
        if self.containers.images.is_empty() {
            self.identity.os.clone()
        } else {
            self.containers.systems()
        }
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(platform::default_state_dir)
    }
}
