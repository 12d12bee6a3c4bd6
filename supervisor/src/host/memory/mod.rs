#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

pub use os::MemoryGauge;

use crate::Bytes;

/// The memory that a supervisor's trees can have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Memory {
    /// The machine's, or the lowest limit of a cgroup above the trees.
    pub total: Bytes,
    /// What more could be had without swapping. Page cache counts as available; tmpfs does not.
    pub available: Bytes,
    /// The machine's swap.
    pub total_swap: Bytes,
    /// The unused part of that.
    pub free_swap: Bytes,
}

impl MemoryGauge {
    /// The tightest of the machine, the cgroups above the trees and Windows' commit limit.
    pub fn read(&self) -> Memory {
        let bounds = self.bounds().into_iter().map(|(_, memory)| memory);
        let tighten = |tightest: Memory, other: Memory| Memory {
            total: tightest.total.min(other.total),
            available: tightest.available.min(other.available),
            ..tightest
        };
        bounds.reduce(tighten).unwrap_or_default()
    }
}
