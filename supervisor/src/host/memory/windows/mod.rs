mod page_files;

use std::path::Path;

use page_files::Paging;

use super::{HostMemory, Memory};
use crate::{
    Bytes, Error,
    error::Doing,
    memory::{Reading, Scope},
    process::Process,
    win32::system,
};

/// Reads [`Memory`]. [`Supervisor::gauge`](crate::Supervisor::gauge) makes one.
#[non_exhaustive]
pub struct MemoryGauge;

impl MemoryGauge {
    pub(crate) fn new(_anchor: Option<u32>) -> Result<Self, Error> {
        Ok(Self)
    }

    pub(super) fn processes(&self) -> Vec<Process> {
        Process::all_to_measure()
    }

    pub(super) fn ownerless(&self) -> Vec<(String, Bytes)> {
        Vec::new()
    }

    /// Windows has no OOM killer to measure a process against anything.
    pub fn oom_total(&self) -> Result<Bytes, Error> {
        Ok(Bytes::ZERO)
    }

    /// The machine, then the commit limit: past that, allocations fail however much RAM is free.
    pub fn read(&self, _trees_kernel: Bytes) -> Result<HostMemory, Error> {
        let status = system::memory().doing("read", Path::new("the state of the memory"))?;
        let ram = Memory {
            total: Bytes(status.ullTotalPhys),
            available: Bytes(status.ullAvailPhys),
            ..Memory::default()
        };
        let commit = Memory {
            total: Bytes(status.ullTotalPageFile),
            available: Bytes(status.ullAvailPageFile),
            ..Memory::default()
        };
        Ok(bounds(ram, commit, Paging::read(ram.total)))
    }
}

/// Swap is what the page files really hold. Memory that is committed and not resident is mostly
/// untouched, or stands in for a GPU's.
fn bounds(ram: Memory, commit: Memory, paging: Paging) -> HostMemory {
    let machine = Memory { total_swap: paging.size, free_swap: paging.size - paging.used, ..ram };
    let mut host = HostMemory::of_machine(machine);
    host.add(Reading {
        scope: Scope::Commit,
        total: commit.total + paging.growth,
        available: commit.available + paging.growth,
        ..Reading::default()
    });
    host
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gib(count: u64) -> Bytes {
        Bytes::from_mib(count << 10)
    }

    fn memory(total: u64, available: u64) -> Memory {
        Memory { total: gib(total), available: gib(available), ..Memory::default() }
    }

    #[test]
    fn a_host_that_has_not_paged_uses_no_swap_however_much_is_committed() {
        let paging = Paging { size: gib(8), used: Bytes::ZERO, growth: gib(10) };
        let machine = Memory { total_swap: gib(8), free_swap: gib(8), ..memory(64, 6) };
        let host = bounds(memory(64, 6), memory(72, 2), paging);
        let Reading { scope, total, available, .. } = host.bounds[1];
        assert_eq!(
            (host.memory, scope, total, available),
            (machine, Scope::Commit, gib(82), gib(12))
        );
    }

    #[test]
    #[ignore = "Wine has no page files"]
    fn the_page_files_are_what_the_commit_limit_has_beyond_the_ram() {
        let status = system::memory().unwrap();
        let beyond = Bytes(status.ullTotalPageFile) - Bytes(status.ullTotalPhys);
        let paging = Paging::read(Bytes(status.ullTotalPhys));
        assert!(paging.size.0.abs_diff(beyond.0) < 64 << 20, "{} and {beyond}", paging.size);
    }
}
