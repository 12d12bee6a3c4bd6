//! What differs between operating systems. Each has the same items.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

pub(crate) use os::*;

/// What a service manager, or a signal, asks of a running agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Leave the frames to the next agent.
    Stop,
    Reload,
    /// The frames must end too.
    #[cfg_attr(unix, expect(dead_code, reason = "systemd tells the keepers itself"))]
    Evacuate,
}
