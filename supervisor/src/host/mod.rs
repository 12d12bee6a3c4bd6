//! Facts about the host that come from the kernel's own files.

pub mod activity;
mod memory;
mod socket;
pub mod topology;

pub use memory::{Memory, MemoryGauge};
pub use socket::tcp_socket_owner;

/// The cgroup controllers that the kernel has enabled, in any hierarchy.
pub fn cgroup_controllers() -> Vec<String> {
    match crate::kernel_file::KernelFile::read("/sys/fs/cgroup/cgroup.controllers") {
        Some(unified) => unified.words().map(String::from).collect(),
        None => procfs::cgroups()
            .into_iter()
            .flat_map(|all| all.0)
            .filter(|c| c.enabled)
            .map(|c| c.name)
            .collect(),
    }
}
