use std::fmt;

use framewarden_supervisor::pressure::Reading;

use super::Frame;
use crate::{explain, text};

/// A reason for the host to take no new frames. No unlock clears one.
pub(crate) enum Hold<'a> {
    Drained(&'a str),
    Pressure(Reading),
    Stuck(&'a Frame),
}

impl fmt::Display for Hold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drained(reason) => write!(f, "drained: {}", text::printable(reason)),
            Self::Pressure(reading) => {
                write!(
                    f,
                    "memory is short: {}",
                    explain::describe_pressure(&explain::pressure(reading))
                )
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
