//! Settings that protect the host, and whoever sits at it, from frames.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser};

use super::{hours::Hours, values};
use crate::model::memory::Headroom;

#[derive(Args, Clone, Debug)]
pub struct Protection {
    /// What to do when the host runs short of memory
    #[arg(long, value_name = "MODE", value_enum, default_value_t, ignore_case = true)]
    pub pressure: PressureMode,

    /// How much memory to keep available: a size, a percentage, or auto
    #[arg(long, value_name = "SIZE", default_value = "auto", value_parser = values::headroom)]
    pub pressure_headroom: Headroom,

    /// The share of time spent waiting for memory that counts as thrashing
    #[arg(long, value_name = "PERCENT", default_value = "30%", value_parser = values::percent)]
    pub pressure_stall: u8,

    /// Whether a frame that dies for the host within its reservation reports 286 and not 33
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub free_retry_within_reservation: bool,

    /// How long a tree may survive SIGKILL before the host stops taking frames
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::interval)]
    pub stuck_after: Duration,

    /// Kill a frame after this long without CPU time, I/O or output [default: never]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    pub hung_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum PressureMode {
    /// Take no new frames, and kill the frame with the least claim to its memory
    #[default]
    Kill,
    /// Only log which frame would be killed
    DryRun,
    /// Leave it to the kernel
    Off,
}

impl PressureMode {
    pub fn kills(self) -> bool {
        self == Self::Kill
    }
}

#[derive(Args, Clone, Debug)]
pub struct Workstation {
    /// Whether this is somebody's desktop: frames run at low priority, and the host gets a tag
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub desktop: bool,

    /// Whether to kill frames and take none while somebody uses the machine
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub nimby: bool,

    /// How long the machine must go unused before it takes frames again
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = values::interval)]
    pub nimby_idle: Duration,

    /// Pause frames, and kill them only if the machine stays in use for this long [default: kill at once]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    pub nimby_pause: Option<Duration>,

    /// When NIMBY applies, in local time, as in "Mon-Fri 08:00-19:00" [default: always]
    #[arg(long, value_name = "HOURS")]
    pub nimby_hours: Vec<Hours>,
}
