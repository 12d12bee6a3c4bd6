//! Settings for how frames run.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ValueEnum, ValueHint, builder::BoolishValueParser};
use framewarden_supervisor::{Bytes, Preference, Rlimit};

use super::values;
use crate::{
    model::{self, ExitRule, ProgressPattern},
    platform,
};

#[derive(Args, Clone, Debug)]
pub struct FrameSettings {
    /// The account for jobs whose user this host does not know
    #[arg(long, value_name = "USER")]
    pub fallback_user: Option<String>,

    /// The primary group of frames that run as their jobs' users [default: each account's own]
    #[arg(long, value_name = "GID", value_parser = clap::value_parser!(u32).range(1..0xffff_ffff))]
    pub gid: Option<u32>,

    /// A limit for frames' processes: core, fsize, memlock, nofile, nproc or stack
    #[arg(long, value_name = "NAME=LIMIT", value_delimiter = ',', value_parser = values::ulimit)]
    pub ulimit: Vec<(Rlimit, u64)>,

    /// Permissions withheld from the files that frames create, in octal [default: the agent's]
    #[arg(long, value_name = "MASK", value_parser = values::umask)]
    pub umask: Option<u32>,

    /// Time between SIGTERM and SIGKILL, except for memory kills; keep it under 5s for Cuebot
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::duration)]
    pub kill_grace: Duration,

    /// How a memory kill is reported
    #[arg(long, value_name = "AS", value_enum, default_value_t, ignore_case = true)]
    pub memory_exit: MemoryExit,

    /// Whether to ask Cuebot what it has booked on this host, and kill any other frame
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub kill_unbooked: bool,

    /// The shell that runs commands
    #[arg(long, value_name = "PATH", default_value = platform::SHELL)]
    pub shell: PathBuf,

    /// Frames' working directory, whose free space is reported [default: /mcp, or else /tmp]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub scratch_dir: Option<PathBuf>,

    /// A variable of the agent's to pass to frames, or * for all
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = values::word)]
    pub pass_env: Vec<String>,

    /// A variable for every frame; {user} in its value is the job's user, and {log} its log
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::assignment)]
    pub set_env: Vec<(String, String)>,

    /// Whether threadable frames get physical cores of their own
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub pin: bool,

    /// Kill a frame whose log grows past this size, or off
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = values::limit)]
    pub log_limit: std::option::Option<Bytes>,

    /// Report a failed frame with STATUS if the end of its log matches REGEX
    #[arg(long, value_name = "NAME=STATUS:REGEX")]
    pub exit_rules: Vec<ExitRule>,

    /// How many lines of the log those rules look at
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub exit_rule_lines: usize,

    /// What a line of progress looks like, or off [default: those of the common renderers]
    #[arg(long, value_name = "REGEX", default_values = ProgressPattern::DEFAULTS, hide_default_value = true)]
    pub progress_patterns: Vec<ProgressPattern>,
    /// Whether each log line starts with the time
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub timestamps: bool,

    /// Permissions withheld from logs and their directories, in octal
    #[arg(long, value_name = "MASK", default_value = "000", value_parser = values::umask)]
    pub log_umask: u32,

    /// The tenant to send Loki, as X-Scope-OrgID
    #[arg(long, value_name = "NAME", value_parser = values::tenant)]
    pub loki_tenant: Option<String>,

    /// How many earlier logs of a frame to keep
    #[arg(long, value_name = "N", default_value_t = 15)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub old_logs: u32,

    /// How many finished frames to remember
    #[arg(long, value_name = "N", default_value_t = 500)]
    pub history: usize,

    /// The space for compact records of finished frames, which `usage` sums up, or off
    #[arg(long, value_name = "SIZE", default_value = "128M", value_parser = values::limit)]
    pub usage_history: std::option::Option<Bytes>,
    /// How long a failed launch waits to be reported, since Cuebot books it again at once
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::duration)]
    pub failed_launch_delay: Duration,
}

#[derive(Args, Clone, Debug)]
pub struct Hooks {
    /// Shell text that prepares for each frame, in its container and as its user
    #[arg(long, value_name = "CMD")]
    pub prolog: Option<String>,

    /// How long the prolog may take, and opening the log before it
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::interval)]
    pub prolog_timeout: Duration,

    /// How many frames may be starting at once; the rest wait
    #[arg(long, value_name = "N", default_value = "32")]
    pub max_starting: NonZeroUsize,

    /// Shell text that runs after each frame, as the agent's user; if it fails, the host drains
    #[arg(long, value_name = "CMD")]
    pub housekeeping: Option<String>,

    /// How long housekeeping may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::interval)]
    pub housekeeping_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum RunAs {
    /// The job's user, never root. An agent that is not root runs only its own user's jobs
    #[cfg_attr(not(windows), default)]
    Job,
    /// The agent's own account, even if that is root. The only choice on Windows
    #[cfg_attr(windows, default)]
    Agent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum HardLimit {
    /// A frame may pass it while the host has memory to spare
    #[default]
    UnderPressure,
    /// A frame is killed on reaching it
    Enforce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Containment {
    /// A cgroup where one can be had
    #[default]
    Auto,
    /// A cgroup with a memory controller (on Windows: job), or refuse to start
    #[value(alias = "job")]
    Cgroup,
    /// A process group under a subreaper (on Windows: taskkill)
    #[value(alias = "taskkill")]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum MemoryExit {
    /// Status 33, but the agent's own kills reach a Cuebot as signal 33
    #[default]
    Auto,
    /// Status 33, signal 9
    Status,
    /// Status 1, signal 33, which Cuebot retries alike but does not remember
    Signal,
}

impl From<MemoryExit> for model::MemoryExit {
    fn from(exit: MemoryExit) -> Self {
        match exit {
            MemoryExit::Auto => Self::Auto,
            MemoryExit::Status => Self::Status,
            MemoryExit::Signal => Self::Signal,
        }
    }
}
