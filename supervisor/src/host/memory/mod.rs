//! The memory that a supervisor's trees can have.

#[cfg(unix)]
pub(crate) mod earlyoom;
mod figures;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

use std::{cmp::Reverse, collections::HashSet};

use crate::{Bytes, process::Process};

pub use figures::{HostMemory, Memory};
pub use os::MemoryGauge;

/// Something that holds memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    /// For people, as in `files in /dev/shm`.
    pub name: String,
    /// How much it holds.
    pub size: Bytes,
}

impl MemoryGauge {
    /// The processes that are not in `trees`, and what no process holds, largest first. It reads
    /// every process, and may wait for a hung mount.
    pub fn holders(&self, trees: &HashSet<u32>) -> Vec<Holder> {
        let others =
            self.processes().into_iter().filter(|process| !trees.contains(&process.id.pid));
        let describe = |process: Process| Holder {
            name: format!("{} (pid {})", process.name(), process.id.pid),
            size: process.memory().rss,
        };
        let mut holders: Vec<_> = others.map(describe).collect();
        holders.extend(self.ownerless().into_iter().map(|(name, size)| Holder { name, size }));
        holders.sort_by_key(|holder| Reverse(holder.size));
        holders
    }
}
