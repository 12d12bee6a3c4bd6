//! Being a system service: installing one, and talking to systemd or Windows' service manager.
//! Each system has the same items, but for the journal and the anchor, and Windows' Event Log and checks.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

use serde::{Deserialize, Serialize};

pub(crate) use os::*;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Grade {
    Ok,
    /// The agent works, with less than it could have.
    Warn,
    Fail,
}

/// A grade, and the finding with its remedy.
pub(crate) type Finding = (Grade, String);

/// The exit code of an LSB init script's `status` for a service that is not running.
const NOT_RUNNING: u8 = 3;

#[derive(Default)]
pub(crate) struct Reply {
    /// For standard output.
    pub(crate) text: Option<String>,
    pub(crate) exit_code: u8,
}

impl Reply {
    fn done(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), exit_code: 0 }
    }

    fn status(text: String, is_running: bool) -> Self {
        Self { text: Some(text), exit_code: if is_running { 0 } else { NOT_RUNNING } }
    }
}

/// What a service manager, or a signal, asks of a running agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ServiceSignal {
    /// Exit, and leave the frames to the next agent.
    Stop,
    Reload,
    /// Kill and report the frames, and then exit.
    #[cfg_attr(unix, expect(dead_code, reason = "systemd signals the keepers itself"))]
    Shutdown,
    /// The same, without `kill-grace`: the container's engine does not say how long it will wait.
    #[cfg_attr(windows, expect(dead_code, reason = "only Linux has the agent in a container"))]
    ContainerStop,
}
