//! The agent's settings. Each field is a flag, a key of the config file and a variable.

pub(crate) mod layers;
mod reload;
pub(crate) mod values;

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, FromArgMatches, ValueEnum, ValueHint, builder::BoolishValueParser};
use framewarden_supervisor::{Bytes, Preference, pressure::Headroom};
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use crate::{
    net::{Address, Allowed, Tls},
    units::Cores,
};

pub(crate) const AGENT_PORT: u16 = 8444;
pub(crate) const SCHEDULER_PORT: u16 = 8443;

#[derive(Args, Clone, Debug)]
pub(crate) struct Settings {
    /// Where to listen [default: 127.0.0.1:8444, or every address if a scheduler is remote]
    #[arg(long, value_name = "ADDR", value_parser = Address::parser(AGENT_PORT))]
    pub(crate) listen: Option<Address>,

    /// Where to report; repeat it for failover
    #[arg(long, value_name = "ADDR", value_delimiter = ',', default_value = "localhost:8443")]
    #[arg(value_parser = Address::parser(SCHEDULER_PORT))]
    pub(crate) scheduler: Vec<Address>,

    /// Where frames are recorded [default: /var/lib/framewarden, or ~/.local/state/framewarden]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) state_dir: Option<PathBuf>,

    /// Cores to offer [default: the physical cores]
    #[arg(long, value_name = "N")]
    pub(crate) cores: Option<Cores>,

    /// GPUs to offer. They are counted, not assigned
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) gpus: u32,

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

    /// Frames die with the agent. Only `framewarden run` sets this.
    #[arg(skip)]
    pub(crate) tethered: bool,

    #[command(flatten, next_help_heading = "Frames")]
    pub(crate) frames: FrameSettings,

    #[command(flatten, next_help_heading = "Before and after each frame")]
    pub(crate) hooks: Hooks,

    #[command(flatten, next_help_heading = "Protecting the host")]
    pub(crate) protection: Protection,

    #[command(flatten, next_help_heading = "Identity")]
    pub(crate) identity: Identity,

    #[command(flatten, next_help_heading = "Callers")]
    pub(crate) allowed: Allowed,

    #[command(flatten, next_help_heading = "TLS")]
    pub(crate) tls: Tls,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct FrameSettings {
    /// The account for jobs whose user this host does not know
    #[arg(long, value_name = "USER")]
    pub(crate) fallback_user: Option<String>,

    /// Time between SIGTERM and SIGKILL, except for memory kills; keep it under 5s for Cuebot
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::duration)]
    pub(crate) kill_grace: Duration,

    /// How a memory kill is reported
    #[arg(long, value_name = "AS", value_enum, default_value_t, ignore_case = true)]
    pub(crate) memory_exit: MemoryExit,

    /// The shell that runs commands
    #[arg(long, value_name = "PATH", default_value = "/bin/sh")]
    pub(crate) shell: PathBuf,

    /// Frames' working directory, whose free space is reported [default: /mcp, or else /tmp]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) scratch_dir: Option<PathBuf>,

    /// A variable of the agent's to pass to frames
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::word)]
    pub(crate) pass_env: Vec<String>,

    /// Whether each log line starts with the time
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(crate) timestamps: bool,

    /// Permissions withheld from logs and their directories, in octal
    #[arg(long, value_name = "MASK", default_value = "000", value_parser = values::umask)]
    pub(crate) log_umask: u32,

    /// How many earlier logs of a frame to keep
    #[arg(long, value_name = "N", default_value_t = 15)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) old_logs: u32,

    /// How many finished frames to remember
    #[arg(long, value_name = "N", default_value_t = 500)]
    pub(crate) history: usize,

    /// How long a failed launch waits to be reported, since Cuebot books it again at once
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::duration)]
    pub(crate) failed_launch_delay: Duration,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct Hooks {
    /// Shell text that prepares for each frame, in its container and as its user
    #[arg(long, value_name = "CMD")]
    pub(crate) prolog: Option<String>,

    /// How long the prolog may take, and opening the log before it
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::interval)]
    pub(crate) prolog_timeout: Duration,

    /// How many frames may be starting at once; the rest wait
    #[arg(long, value_name = "N", default_value = "32")]
    pub(crate) max_starting: NonZeroUsize,

    /// Shell text that runs after each frame, as the agent's user; if it fails, the host drains
    #[arg(long, value_name = "CMD")]
    pub(crate) housekeeping: Option<String>,

    /// How long housekeeping may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::interval)]
    pub(crate) housekeeping_timeout: Duration,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct Protection {
    /// What to do when the host runs short of memory
    #[arg(long, value_name = "MODE", value_enum, default_value_t, ignore_case = true)]
    pub(crate) pressure: PressureMode,

    /// How much memory to keep available: a size, a percentage, or auto
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::headroom)]
    pub(crate) pressure_headroom: Headroom,

    /// The share of time spent waiting for memory that counts as thrashing
    #[arg(long, value_name = "PERCENT", default_value = "30%", value_parser = values::percent)]
    pub(crate) pressure_stall: u8,

    /// Whether a frame that dies for the host within its reservation reports 286 and not 33
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(crate) free_retry_within_reservation: bool,

    /// How long a tree may survive SIGKILL before the host stops taking frames
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::interval)]
    pub(crate) stuck_after: Duration,

    /// Kill a frame after this long without CPU time, I/O or output [default: never]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    pub(crate) hung_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum PressureMode {
    /// Take no new frames, and kill the frame with the least claim to its memory
    #[default]
    Kill,
    /// Only log which frame would be killed
    DryRun,
    /// Leave it to the kernel
    Off,
}

#[derive(Args, Clone, Debug)]
pub(crate) struct Identity {
    /// The name that the scheduler files this host under, and dials [default: its IP address]
    #[arg(long, value_name = "NAME", value_parser = values::word)]
    pub(crate) hostname: Option<String>,

    /// The OpenCue facility
    #[arg(long, value_name = "NAME", default_value = "cloud", value_parser = values::word)]
    pub(crate) facility: String,

    /// An OpenCue hardware tag
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = values::word)]
    pub(crate) tags: Vec<String>,

    /// The operating systems that jobs may ask for, with commas between
    #[arg(long, value_name = "NAMES", default_value = "Linux", value_parser = values::word)]
    pub(crate) os: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum RunAs {
    /// The job's user, never root. An agent that is not root runs only its own user's jobs
    #[default]
    Job,
    /// The agent's own account, even if that is root
    Agent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum HardLimit {
    /// A frame may pass it while the host has memory to spare
    #[default]
    UnderPressure,
    /// A frame is killed on reaching it
    Enforce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Containment {
    /// A cgroup where one can be had
    #[default]
    Auto,
    /// A cgroup with a memory controller, or refuse to start
    Cgroup,
    /// A process group under a subreaper
    ProcessGroup,
}

impl From<Containment> for Preference {
    fn from(containment: Containment) -> Self {
        match containment {
            Containment::Auto => Self::Auto,
            Containment::Cgroup => Self::Cgroup,
            Containment::ProcessGroup => Self::ProcessGroup,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MemoryExit {
    /// Status 33, signal 9
    #[default]
    Status,
    /// Status 1, signal 33, which Cuebot retries alike but does not remember
    Signal,
}

impl Settings {
    /// What `framewarden serve` has with no flag, file or variable.
    pub(crate) fn defaults() -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("serve"));
        Self::from_arg_matches(&command.try_get_matches_from(["serve"])?)
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        let for_user = || {
            let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
            let home = || Some(std::env::home_dir()?.join(".local/state"));
            chosen.filter(|dir| dir.is_absolute()).or_else(home)
        };
        let parent = if Uid::effective().is_root() { None } else { for_user() };
        let default = parent.unwrap_or_else(|| "/var/lib".into()).join("framewarden");
        self.state_dir.clone().unwrap_or(default)
    }
}
