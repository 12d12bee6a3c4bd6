use procfs::{Current, Meminfo};

use crate::{
    Bytes,
    containment::cgroup::{MemoryCgroup, own_memory_cgroup},
    pressure::Scope,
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
        let bounds = self.bounds().into_iter().map(|(_, memory)| memory);
        let tighten = |tightest: Memory, cgroup: Memory| Memory {
            total: tightest.total.min(cgroup.total),
            available: tightest.available.min(cgroup.available),
            ..tightest
        };
        bounds.reduce(tighten).unwrap_or_default()
    }

    pub(crate) fn cgroups(&self) -> &[MemoryCgroup] {
        &self.cgroups
    }

    /// The machine, then each cgroup with a limit below the machine's memory.
    pub(crate) fn bounds(&self) -> Vec<(Scope, Memory)> {
        let Ok(info) = Meminfo::current() else { return Vec::new() };
        let machine = Memory {
            total: Bytes(info.mem_total),
            available: Bytes(info.mem_available.unwrap_or(info.mem_free)),
            total_swap: Bytes(info.swap_total),
            free_swap: Bytes(info.swap_free),
        };
        let cgroups = self.cgroups.iter().filter_map(|cgroup| {
            let total = cgroup.limit().filter(|limit| *limit < machine.total)?;
            let has_swap = machine.free_swap > Bytes::ZERO;
            let allowed =
                self.cgroups.iter().filter(|_| has_swap).filter_map(MemoryCgroup::swap_allowance);
            let free_swap = allowed.fold(machine.free_swap, Bytes::min);
            Some((
                Scope::Cgroup,
                Memory { total, available: total - cgroup.unreclaimable()?, free_swap, ..machine },
            ))
        });
        [(Scope::Machine, machine)].into_iter().chain(cgroups).collect()
    }
}
