//! Facts about the host that come from its kernel.

pub mod activity;
mod caller;
#[cfg(unix)]
pub mod descriptors;
mod memory;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
#[cfg(unix)]
pub(crate) mod tasks;
pub mod topology;

use std::{io, path::Path};

use crate::Bytes;

pub use caller::LocalUser;
#[cfg(unix)]
pub use caller::tcp_socket_owner;
#[cfg(unix)]
pub(crate) use memory::earlyoom;
pub use memory::{Holder, HostMemory, Memory, MemoryGauge};
#[cfg(windows)]
pub use os::*;
#[cfg(unix)]
pub use os::{cgroup_controllers, is_cpu_controller_off_on_v1};
#[cfg(unix)]
pub use tasks::task_limit;

#[cfg(unix)]
pub use crate::kernel_file::checked;

/// Windows has no files of the kernel's that could fail to be read.
#[cfg(windows)]
pub fn checked<T>(reads: impl FnOnce() -> T) -> Result<T, crate::Error> {
    Ok(reads())
}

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
    #[cfg(unix)]
    pub fn at(directory: &Path) -> io::Result<Self> {
        let space = nix::sys::statvfs::statvfs(directory)?;
        let block = Bytes(space.fragment_size());
        Ok(Self { total: block * space.blocks(), free: block * space.blocks_available() })
    }

    /// Of the volume that `directory` leads to. This hangs if that does.
    #[cfg(windows)]
    pub fn at(directory: &Path) -> io::Result<Self> {
        crate::win32::system::disk_space(directory).map(|(total, free)| Self { total, free })
    }
}
