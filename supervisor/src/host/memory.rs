use procfs::{Current, Meminfo};

use crate::{
    Bytes,
    containment::cgroup::{MemoryCgroup, own_memory_cgroup},
};

/// The memory that trees started by this process can have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Memory {
    /// The machine's, or the lowest limit of a cgroup above this process.
    pub total: Bytes,
    /// What more could be had without swapping. Page cache counts as available; tmpfs does not.
    pub available: Bytes,
    /// The machine's swap.
    pub total_swap: Bytes,
    /// The unused part of that.
    pub free_swap: Bytes,
}

/// Reads [`Memory`].
pub struct MemoryGauge {
    cgroups: Vec<MemoryCgroup>,
}

impl MemoryGauge {
    /// A gauge for the machine and the cgroups that this process is in now.
    pub fn here() -> Self {
        Self { cgroups: own_memory_cgroup().map(|own| own.lineage()).unwrap_or_default() }
    }

    /// The tightest of the machine and those cgroups.
    pub fn read(&self) -> Memory {
        let mut memory = Meminfo::current().map_or_else(
            |_| Memory::default(),
            |info| Memory {
                total: Bytes(info.mem_total),
                available: Bytes(info.mem_available.unwrap_or(info.mem_free)),
                total_swap: Bytes(info.swap_total),
                free_swap: Bytes(info.swap_free),
            },
        );
        let machine = memory.total;
        for cgroup in &self.cgroups {
            let Some(limit) = cgroup.limit().filter(|limit| *limit < machine) else { continue };
            memory.total = memory.total.min(limit);
            memory.available =
                memory.available.min(limit - cgroup.unreclaimable().unwrap_or_default());
        }
        memory
    }
}
