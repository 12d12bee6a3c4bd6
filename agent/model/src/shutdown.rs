//! A shutdown, restart or reboot that has been asked for.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PowerAction {
    Shutdown,
    /// Of the agent alone, which keeps the frames.
    Restart,
    Reboot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PendingShutdown {
    pub action: PowerAction,
    pub when_idle: bool,
}

impl PendingShutdown {
    pub fn now(action: PowerAction) -> Self {
        Self { action, when_idle: false }
    }

    pub fn when_idle(action: PowerAction) -> Self {
        Self { action, when_idle: true }
    }
}

impl fmt::Display for PendingShutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.action {
            PowerAction::Shutdown => "shutting down",
            PowerAction::Restart => "restarting",
            PowerAction::Reboot => "rebooting",
        };
        write!(f, "{what}{}", if self.when_idle { " when idle" } else { "" })
    }
}
