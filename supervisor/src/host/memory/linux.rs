use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use procfs::{Current, SharedMemorySegments};

use super::{
    HostMemory, Memory,
    earlyoom::{Earlyoom, Level},
};
use crate::{
    Bytes, Error,
    cgroup::{MemoryCgroup, files, own_memory_cgroup, own_pressure_file, stalls},
    host::DiskSpace,
    kernel_file::{KernelFile, OpenFiles, checked},
    memory::{Reading, Scope},
    process::Process,
};

const MEMINFO: &str = "/proc/meminfo";

/// Reads [`HostMemory`]. [`Supervisor::gauge`](crate::Supervisor::gauge) makes one.
pub struct MemoryGauge {
    pub(crate) cgroups: Vec<MemoryCgroup>,
    /// The stall counters of the trees' cgroup, or else the machine. The kernel may have none.
    pub(crate) pressure_file: PathBuf,
    files: Mutex<OpenFiles>,
    earlyoom: Mutex<Earlyoom>,
}

impl MemoryGauge {
    pub(crate) fn new(anchor: Option<u32>) -> Result<Self, Error> {
        checked(|| Self {
            cgroups: own_memory_cgroup(anchor).map(|own| own.lineage()).unwrap_or_default(),
            pressure_file: own_pressure_file(anchor)
                .unwrap_or_else(|| "/proc/pressure/memory".into()),
            files: Mutex::default(),
            earlyoom: Mutex::default(),
        })
    }

    /// The machine, then each cgroup with a limit below the machine's memory. `trees_kernel` is the
    /// kernel's own memory for the trees, which a v1 cgroup cannot tell from caches.
    ///
    /// After the first time it needs no free descriptor.
    pub fn read(&self, trees_kernel: Bytes) -> Result<HostMemory, Error> {
        let info = self.meminfo()?;
        let mut host = self.read_given(&info, trees_kernel)?;
        // The machine's memory ends where earlyoom begins to kill.
        let level = Level::of(&info);
        let mut earlyoom = self.earlyoom.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Some(floor), Some(machine)) =
            (earlyoom.floor(&info, level.memory), host.bounds.first_mut())
        {
            let spare_swap = level.swap - floor.swap;
            let out_of_reach = floor.memory - spare_swap;
            machine.total = machine.total - out_of_reach;
            machine.available = machine.available - out_of_reach;
            machine.free_swap = spare_swap - floor.memory;
        }
        Ok(host)
    }

    fn read_given(&self, info: &KernelFile, trees_kernel: Bytes) -> Result<HostMemory, Error> {
        let files = &mut *self.files();
        let arc = files.read(Path::new("/proc/spl/kstat/zfs/arcstats"))?;
        let arc = arc.and_then(|stats| arc_above_minimum(stats.text())).unwrap_or_default();
        let machine = Memory {
            // A pool of huge pages is set aside, whether or not anything uses it.
            total: info.kib(&["MemTotal"]) - info.kib(&["Hugetlb"]),
            available: info.kib(&["MemAvailable"]) + arc,
            total_swap: info.kib(&["SwapTotal"]),
            free_swap: info.kib(&["SwapFree"]),
        };
        let mut host = HostMemory::of_machine(machine);
        let stalls = files.read(&self.pressure_file)?;
        host.stalled = stalls.as_ref().and_then(stalls::total).unwrap_or(Duration::ZERO);
        for cgroup in &self.cgroups {
            let ceiling = cgroup.ceiling(files)?;
            let Some(total) = ceiling.filter(|limit| *limit < machine.total) else { continue };
            let uncounted = if cgroup.is_v1() { trees_kernel } else { Bytes::ZERO };
            host.add(Reading {
                scope: Scope::Cgroup,
                total,
                available: total - cgroup.unreclaimable(files)? - uncounted,
                free_swap: self.swap_within(machine.free_swap, files)?,
                kernel_charge: cgroup.kernel_with_caches(files)?,
                ..Reading::default()
            });
        }
        Ok(host)
    }

    /// What the kernel's OOM killer measures a process against: the tightest limit, with its swap.
    pub fn oom_total(&self) -> Result<Bytes, Error> {
        let info = self.meminfo()?;
        let files = &mut *self.files();
        let swap = self.swap_within(info.kib(&["SwapTotal"]), files)?;
        self.cgroups.iter().try_fold(info.kib(&["MemTotal", "SwapTotal"]), |least, cgroup| {
            Ok(cgroup.read_limit(files)?.map_or(least, |limit| least.min(limit + swap)))
        })
    }

    /// How much of the machine's `swap` the cgroups allow.
    fn swap_within(&self, swap: Bytes, files: &mut OpenFiles) -> Result<Bytes, Error> {
        self.cgroups.iter().filter(|_| swap > Bytes::ZERO).try_fold(swap, |least, cgroup| {
            Ok(cgroup.swap_allowance(files)?.map_or(least, |allowed| least.min(allowed)))
        })
    }

    fn meminfo(&self) -> Result<KernelFile, Error> {
        self.files().require(Path::new(MEMINFO), "MemAvailable")
    }

    fn files(&self) -> MutexGuard<'_, OpenFiles> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those whose memory counts against the trees' bound.
    pub(super) fn processes(&self) -> Vec<Process> {
        self.outermost_limited().map_or_else(Process::all, |cgroup| files::members(cgroup.dir()))
    }

    fn outermost_limited(&self) -> Option<&MemoryCgroup> {
        let total = self.meminfo().ok()?.kib(&["MemTotal"]);
        let ceiling = |cgroup: &MemoryCgroup| cgroup.ceiling(&mut self.files()).ok()?;
        self.cgroups.iter().rev().find(|cgroup| ceiling(cgroup).is_some_and(|limit| limit < total))
    }

    /// Memory that no process need be holding.
    pub(super) fn ownerless(&self) -> Vec<(String, Bytes)> {
        let mounts = procfs::mounts().unwrap_or_default();
        let in_memory = mounts.into_iter().filter(|mount| mount.fs_vfstype == "tmpfs");
        let places: BTreeSet<_> = in_memory.map(|mount| mount.fs_file).collect();
        let mut found: Vec<_> = (places.into_iter())
            .filter_map(|place| {
                let space = DiskSpace::at(place.as_ref()).ok()?;
                Some((format!("files in {place}"), space.total - space.free))
            })
            .collect();
        if let Ok(SharedMemorySegments(segments)) = SharedMemorySegments::current() {
            found.push(("System V segments".into(), segments.iter().map(|s| Bytes(s.rss)).sum()));
        }
        // The machine's figures say nothing of what fills a cgroup.
        if self.outermost_limited().is_none()
            && let Ok(info) = self.meminfo()
        {
            let kernel = info.kib(&["SUnreclaim", "PageTables", "KernelStack", "VmallocUsed"]);
            found.push(("the kernel".into(), kernel));
        }
        found
    }
}

/// ZFS has a cache of its own, which it gives back under pressure and `MemAvailable` leaves out.
/// Each line has a name, a type and a value.
fn arc_above_minimum(stats: &str) -> Option<Bytes> {
    let value = |name| {
        let line = stats.lines().find(|line| line.split_whitespace().next() == Some(name))?;
        line.split_whitespace().nth(2)?.parse().ok().map(Bytes)
    };
    Some(value("size")? - value("c_min")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_of_huge_pages_and_memory_high_bound_trees_but_not_the_kernels_killer() {
        let dir = tempfile::tempdir().unwrap();
        let meminfo = "MemTotal: 1000 kB\nMemAvailable: 300 kB\nHugetlb: 600 kB\n";
        let files = [
            ("meminfo", meminfo),
            ("memory.max", "307200"),
            ("memory.high", "204800"),
            ("memory.stat", "active_anon 0"),
        ];
        for (name, text) in files {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let cgroups = vec![MemoryCgroup::V2(dir.path().into())];
        let gauge = MemoryGauge { cgroups, ..MemoryGauge::new(None).unwrap() };
        let info = KernelFile::read(dir.path().join("meminfo")).unwrap();
        let bounds = gauge.read_given(&info, Bytes::ZERO).unwrap().bounds;
        let totals: Vec<_> = bounds.iter().map(|bound| bound.total).collect();
        assert_eq!(totals, [400, 200].map(Bytes::from_kib));
        assert!(gauge.oom_total().unwrap() >= Bytes::from_kib(300));

        // A bound that cannot be read is not a bound that has gone.
        for name in ["memory.stat", "memory.high"] {
            std::fs::write(dir.path().join(name), "").unwrap();
            assert!(gauge.read_given(&info, Bytes::ZERO).unwrap_err().to_string().contains(name));
        }
    }

    #[test]
    fn the_zfs_cache_counts_as_available_down_to_its_minimum() {
        let stats = |size| {
            format!("name type data\nc 4 900\nc_min   4  100\nsize    4  {size}\ndata_size 4 7\n")
        };
        assert_eq!(
            [800, 50].map(|size| arc_above_minimum(&stats(size))),
            [700, 0].map(Bytes).map(Some)
        );
    }
}
