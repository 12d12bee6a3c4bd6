//! Facts about the host that come from its kernel.

pub mod activity;
mod caller;
#[cfg(unix)]
pub mod descriptors;
mod disk;
mod memory;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
#[cfg(unix)]
pub(crate) mod tasks;
pub mod topology;

pub use caller::LocalUser;
#[cfg(unix)]
pub use caller::tcp_socket_owner;
pub use disk::DiskSpace;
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
