use std::{path::PathBuf, time::Duration};

use procfs::{FromRead, MemoryPressure};

use super::Memory;
use crate::{
    Bytes,
    containment::cgroup::{MemoryCgroup, own_memory_cgroup, own_pressure_file},
    kernel_file::KernelFile,
    pressure::Scope,
};

/// Reads [`Memory`]. [`Supervisor::gauge`](crate::Supervisor::gauge) makes one.
pub struct MemoryGauge {
    cgroups: Vec<MemoryCgroup>,
    /// The stall counters of the trees' cgroup, or else the machine. The kernel may have none.
    pub(crate) pressure_file: PathBuf,
}

impl MemoryGauge {
    pub(crate) fn new(anchor: Option<u32>) -> Self {
        Self {
            cgroups: own_memory_cgroup(anchor).map(|own| own.lineage()).unwrap_or_default(),
            pressure_file: own_pressure_file(anchor)
                .unwrap_or_else(|| "/proc/pressure/memory".into()),
        }
    }

    /// For how long some task has waited for memory, ever.
    pub(crate) fn stalled(&self) -> Duration {
        let counter = MemoryPressure::from_file(&self.pressure_file);
        Duration::from_micros(counter.map_or(0, |counter| counter.some.total))
    }

    pub(crate) fn cgroups(&self) -> &[MemoryCgroup] {
        &self.cgroups
    }

    /// The machine, then each cgroup with a limit below the machine's memory.
    pub(crate) fn bounds(&self) -> Vec<(Scope, Memory)> {
        let Some(info) = KernelFile::read("/proc/meminfo") else { return Vec::new() };
        let available = info.number("MemAvailable").or_else(|| info.number("MemFree"));
        let machine = Memory {
            total: info.kib(&["MemTotal"]),
            available: Bytes::from_kib(available.unwrap_or(0)),
            total_swap: info.kib(&["SwapTotal"]),
            free_swap: info.kib(&["SwapFree"]),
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
