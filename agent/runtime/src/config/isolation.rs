//! Settings that keep frames from harming one another.

use std::{num::NonZeroU32, path::PathBuf, str::FromStr, time::Duration};

use clap::{ArgAction, Args, ValueEnum, ValueHint, builder::BoolishValueParser};

use super::values;

/// Far above what a renderer starts on the largest host.
const USUAL_MAX_TASKS: u32 = 32_768;

#[derive(Args, Clone, Debug)]
pub struct Isolation {
    /// Whether busy CPUs are divided by booked cores
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub cpu_shares: bool,

    /// The most processes and threads that one frame may have: a number, auto or off
    #[arg(long, value_name = "N", default_value = "auto")]
    pub max_tasks: MaxTasks,

    /// Whether each frame has a TMPDIR of its own, which is removed when it ends
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub private_tmp: bool,

    /// Where those are made [default: the agent's own temporary directory]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub temp_dir: Option<PathBuf>,

    /// Whose /dev/shm and System V segments a frame uses
    #[arg(long, value_name = "WHOSE", value_enum, default_value_t, ignore_case = true)]
    pub shared_memory: SharedMemory,

    /// Whether a frame that booked GPUs can open only those; with some drivers that breaks NVENC
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub confine_gpus: bool,

    /// How long processes that outlive a frame's command may go on working
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
    pub leftover_timeout: Duration,

    /// Programs that may outlive the frame that started them, while other frames run
    #[arg(long, value_name = "NAME", default_value = "hserver", value_delimiter = ',')]
    #[arg(value_parser = program_name)]
    pub shared_daemons: Vec<String>,

    /// On Windows, whether a process that asks to leave its frame's job object may, and outlive it
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub breakaway: bool,
}

/// A process is known by the last part of its program's path alone.
fn program_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().rsplit(['/', '\\']).next().filter(|name| !name.is_empty());
    name.map(String::from).ok_or("expected the name of a program, such as hserver")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxTasks {
    Auto,
    Off,
    Fixed(NonZeroU32),
}

impl MaxTasks {
    /// `share` is the frame's part of what the whole host may have, if that is known.
    pub fn of(self, share: Option<u32>) -> Option<u32> {
        match self {
            Self::Auto => Some(share.map_or(USUAL_MAX_TASKS, |share| share.min(USUAL_MAX_TASKS))),
            Self::Off => None,
            Self::Fixed(max) => Some(max.get()),
        }
    }
}

impl FromStr for MaxTasks {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Linux has no more pids than this, and takes no higher limit.
        let is_possible = |max: &NonZeroU32| max.get() <= 1 << 22;
        match &*text.trim().to_lowercase() {
            "auto" => Ok(Self::Auto),
            "off" => Ok(Self::Off),
            number => (number.parse().ok().filter(is_possible).map(Self::Fixed))
                .ok_or("expected auto, off, or a number from 1 to 4194304"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum SharedMemory {
    /// The host's; segments that a frame leaves there are removed
    #[default]
    Auto,
    /// Its own, which ends with it
    Private,
    /// The host's; nothing is removed
    Host,
    /// For `run`: the host's, and only a kill for memory removes anything
    #[value(skip)]
    Shell,
}

impl From<SharedMemory> for framewarden_supervisor::SharedMemory {
    fn from(whose: SharedMemory) -> Self {
        match whose {
            SharedMemory::Auto => Self::Auto,
            SharedMemory::Private => Self::Private,
            SharedMemory::Host => Self::Host,
            SharedMemory::Shell => Self::Shell,
        }
    }
}
