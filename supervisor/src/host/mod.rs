//! Facts about the host that come from its kernel.

pub mod activity;
mod caller;
#[cfg(unix)]
pub mod descriptors;
mod memory;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
pub mod topology;

pub use caller::LocalUser;
#[cfg(unix)]
pub use caller::tcp_socket_owner;
pub use memory::{Memory, MemoryGauge};
#[cfg(unix)]
pub use os::cgroup_controllers;
#[cfg(windows)]
pub use os::{Access, check_owner, give_up_impersonation, is_owned_by, reserve_directory};

use crate::Bytes;

/// The size of a volume.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DiskSpace {
    /// All of it.
    pub total: Bytes,
    /// What an ordinary user may still take.
    pub free: Bytes,
}

impl DiskSpace {
    /// Of the volume that `directory` leads to. This hangs if that does.
    pub fn at(directory: &std::path::Path) -> std::io::Result<Self> {
        os::disk_space(directory)
    }
}
