use std::{io, path::Path};

use super::DiskSpace;
use crate::{Bytes, kernel_file::KernelFile};

/// The cgroup controllers that the kernel has enabled, in any hierarchy.
pub fn cgroup_controllers() -> Vec<String> {
    match KernelFile::read("/sys/fs/cgroup/cgroup.controllers") {
        Some(unified) => unified.words().map(String::from).collect(),
        None => procfs::cgroups()
            .into_iter()
            .flat_map(|all| all.0)
            .filter(|c| c.enabled)
            .map(|c| c.name)
            .collect(),
    }
}

pub(super) fn disk_space(directory: &Path) -> io::Result<DiskSpace> {
    let space = nix::sys::statvfs::statvfs(directory)?;
    let block = Bytes(space.fragment_size());
    Ok(DiskSpace { total: block * space.blocks(), free: block * space.blocks_available() })
}
