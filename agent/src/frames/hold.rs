use std::fmt;

use framewarden_supervisor::pressure::Reading;

use super::{Frame, Launch};
use crate::{explain, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Leave {
    Shutdown,
    /// Of the agent alone, which keeps the frames.
    Restart,
    Reboot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Departure {
    pub(crate) leave: Leave,
    pub(crate) when_idle: bool,
}

impl Departure {
    pub(crate) fn now(leave: Leave) -> Self {
        Self { leave, when_idle: false }
    }

    pub(crate) fn when_idle(leave: Leave) -> Self {
        Self { leave, when_idle: true }
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.leave {
            Leave::Shutdown => "shutting down",
            Leave::Restart => "restarting",
            Leave::Reboot => "rebooting",
        };
        write!(f, "{what}{}", if self.when_idle { " when idle" } else { "" })
    }
}

/// A reason for the host to take no new frames.
pub(crate) enum Hold<'a> {
    Leaving(Departure),
    Drained(&'a str),
    Pressure(Reading),
    Stuck(&'a Frame),
    DesktopInUse(&'a str),
    DesktopInDoubt(&'a str),
}

impl Hold<'_> {
    pub(super) fn keeps_out(&self, launch: &Launch) -> bool {
        !(launch.ignore_nimby && matches!(self, Self::DesktopInUse(_) | Self::DesktopInDoubt(_)))
    }
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaving(departure) => departure.fmt(f),
            Self::Drained(reason) => write!(f, "drained: {}", text::printable(reason)),
            Self::Pressure(reading) => {
                write!(
                    f,
                    "memory is short: {}",
                    explain::describe_pressure(&explain::pressure(reading))
                )
            }
            Self::DesktopInUse(how) => write!(f, "the desktop is in use: {}", text::printable(how)),
            Self::DesktopInDoubt(why) => {
                write!(f, "the desktop may be in use: {}", text::printable(why))
            }
            Self::Stuck(frame) => {
                let forced = frame.status().and_then(|status| status.forced?.elapsed().ok());
                let waited = text::duration(forced.unwrap_or_default());
                write!(f, "{} has survived SIGKILL for {waited}", frame.launch.title())?;
                frame.usage().processes.iter().take(4).try_for_each(|process| {
                    let name = text::printable(&process.name);
                    write!(f, "; {name} (pid {}) is in state {}", process.pid, process.state)
                })
            }
        }
    }
}
