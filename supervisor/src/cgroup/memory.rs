//! The memory controller, whose files differ between v1 and v2.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};

use super::files;
use crate::{
    Bytes,
    error::Error,
    kernel_file::{KernelFile, OpenFiles},
    memory::{KernelCharge, MemoryCharge},
};

/// The kernel's own memory for a v1 cgroup, caches included.
const V1_KERNEL: &str = "memory.kmem.usage_in_bytes";
/// On v1 "no limit" reads as a number near 2^63.
const V1_UNLIMITED: Bytes = Bytes(1 << 62);
/// A throttled writer takes about a minute to fill this much.
const MIN_ROOM_ABOVE_HIGH: Bytes = Bytes::from_mib(32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MemoryCgroup {
    V1(PathBuf),
    V2(PathBuf),
}

impl MemoryCgroup {
    pub(crate) fn dir(&self) -> &Path {
        let (Self::V1(dir) | Self::V2(dir)) = self;
        dir
    }

    pub(crate) fn is_v1(&self) -> bool {
        matches!(self, Self::V1(_))
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        self.at(self.dir().join(name))
    }

    /// This cgroup and those above it that have the controller.
    pub(crate) fn lineage(&self) -> Vec<Self> {
        let dirs = self.dir().ancestors().take_while(|dir| dir.join("cgroup.procs").exists());
        dirs.map(|dir| self.at(dir.to_owned())).filter(|up| up.oom_counter().exists()).collect()
    }

    /// The file with an `oom_kill` line.
    pub(crate) fn oom_counter(&self) -> PathBuf {
        self.dir().join(self.pick("memory.oom_control", "memory.events"))
    }

    /// Sets a new cgroup up, with memory and swap together held to `limit`.
    pub(crate) fn configure(&self, limit: Option<Bytes>) -> Result<(), Error> {
        let dir = self.dir();
        let _ = match self {
            // A parent's disabled OOM killer is inherited, and would hang the tree at its limit.
            Self::V1(_) => files::write(&self.oom_counter(), "0"),
            // Absent before Linux 4.19. Either way the keeper ends the rest of the tree.
            Self::V2(_) => files::write(&dir.join("memory.oom.group"), "1"),
        };
        let Some(limit) = limit else { return Ok(()) };
        let set = |name: &str, value: Bytes| files::write(&dir.join(name), &value.0.to_string());
        let swap_limit = self.pick("memory.memsw.limit_in_bytes", "memory.swap.max");
        let counts_swap = dir.join(swap_limit).exists();
        if self.is_v1() {
            set("memory.limit_in_bytes", limit)?;
            return match counts_swap {
                true => set(swap_limit, limit),
                false => set("memory.swappiness", Bytes::ZERO),
            };
        }
        // At `memory.max`, v2 kills without waiting for the pages that NFS has yet to write. At
        // `memory.high` it throttles, and the keeper kills for what the tree really holds.
        set("memory.high", limit)?;
        set("memory.max", limit + (limit / 8).max(MIN_ROOM_ABOVE_HIGH))?;
        // v2 has no limit on the sum, so the tree gets no swap.
        if counts_swap { set(swap_limit, Bytes::ZERO) } else { Ok(()) }
    }

    pub(crate) fn charged(&self) -> Option<MemoryCharge> {
        let stat = self.file("memory.stat")?;
        let amount = |v1, v2| stat.bytes(&[self.pick(v1, v2)]);
        let shared = amount("total_shmem", "shmem");
        let files = amount("total_cache", "file") - shared;
        let active_files = amount("total_active_file", "active_file");
        let evictable = active_files + amount("total_inactive_file", "inactive_file");
        // `unevictable` alone would count locked anonymous memory a second time.
        let locked_files = (files - evictable).min(amount("total_unevictable", "unevictable"));
        // v1 counts refaults from Linux 6.1. Before 5.9, v2 has the shorter name.
        let refaults = self.pick("total_workingset_refault_file", "workingset_refault_file");
        Some(MemoryCharge {
            rss: amount("total_rss", "anon") + shared + locked_files,
            kernel: match self {
                Self::V1(_) => KernelCharge::WithCaches(self.amount(V1_KERNEL).unwrap_or_default()),
                Self::V2(_) => {
                    let charged = self.amount("memory.current").unwrap_or_default();
                    KernelCharge::Unreclaimable(unreclaimable_kernel(&stat, charged))
                }
            },
            refaulted: stat.bytes(&[refaults, "workingset_refault"]) * procfs::page_size(),
            swap: match self {
                Self::V1(_) => stat.bytes(&["total_swap"]),
                Self::V2(_) => self.amount("memory.swap.current").unwrap_or_default(),
            },
            page_cache: files - locked_files,
            mapped_files: amount("total_mapped_file", "file_mapped") - shared - locked_files,
            active_files,
            peak_charge: self.amount(self.pick("memory.max_usage_in_bytes", "memory.peak")),
        })
    }

    /// Whether the cgroup has ever had to give up memory to stay within its own limit.
    pub(crate) fn has_reached_limit(&self) -> bool {
        let times = match self {
            Self::V1(_) => {
                // The counters of failures miss some, so go by the peak.
                let peak = self.amount("memory.max_usage_in_bytes");
                return self.limit().is_some_and(|limit| peak >= Some(limit - limit / 32));
            }
            Self::V2(_) => self.file("memory.events").and_then(|events| events.number("high")),
        };
        times > Some(0)
    }

    pub(crate) fn limit(&self) -> Option<Bytes> {
        self.amount(self.limit_file()).filter(|limit| *limit < V1_UNLIMITED)
    }

    /// For a cgroup above the trees, which is read again and again.
    pub(crate) fn read_limit(&self, files: &mut OpenFiles) -> Result<Option<Bytes>, Error> {
        files.amount(&self.dir().join(self.limit_file()))
    }

    /// The limit, or `memory.high` if that is lower: past it the kernel all but stops the cgroup.
    pub(crate) fn ceiling(&self, files: &mut OpenFiles) -> Result<Option<Bytes>, Error> {
        let high =
            if self.is_v1() { None } else { files.amount(&self.dir().join("memory.high"))? };
        Ok(self.read_limit(files)?.into_iter().chain(high).min())
    }

    /// What the kernel could not take back from this cgroup without swapping. On v1 that
    /// leaves out the kernel's own memory, which only a look at the processes can tell from caches.
    pub(crate) fn unreclaimable(&self, files: &mut OpenFiles) -> Result<Bytes, Error> {
        let keys = [
            self.pick("total_active_anon", "active_anon"),
            self.pick("total_inactive_anon", "inactive_anon"),
            self.pick("total_unevictable", "unevictable"),
        ];
        let stat = files.require(&self.dir().join("memory.stat"), keys[0])?;
        if self.is_v1() {
            return Ok(stat.bytes(&keys));
        }
        let charged = files.amount(&self.dir().join("memory.current"))?.unwrap_or_default();
        Ok(stat.bytes(&keys) + unreclaimable_kernel(&stat, charged))
    }

    /// Zero on v2, which has no such file and needs none.
    pub(crate) fn kernel_with_caches(&self, files: &mut OpenFiles) -> Result<Bytes, Error> {
        Ok(files.amount(&self.dir().join(V1_KERNEL))?.unwrap_or_default())
    }

    /// How much more of this cgroup may be swapped out, if it has a bound on that.
    pub(crate) fn swap_allowance(&self, files: &mut OpenFiles) -> Result<Option<Bytes>, Error> {
        let mut amount = |name| files.amount(&self.dir().join(name));
        if !self.is_v1() {
            let both = amount("memory.swap.max")?.zip(amount("memory.swap.current")?);
            return Ok(both.map(|(most, used)| most - used));
        }
        if amount("memory.swappiness")? == Some(Bytes::ZERO) {
            return Ok(Some(Bytes::ZERO));
        }
        let with_swap =
            amount("memory.memsw.limit_in_bytes")?.filter(|limit| *limit < V1_UNLIMITED);
        let Some((with_swap, limit)) = with_swap.zip(amount(self.limit_file())?) else {
            return Ok(None);
        };
        let stat = files.require(&self.dir().join("memory.stat"), "total_rss")?;
        Ok(Some(with_swap - limit - stat.bytes(&["total_swap"])))
    }

    /// Counts each time that the use, page cache included, crosses `level`. Only v1 has this.
    pub(crate) fn usage_alarm(&self, level: Bytes) -> Option<EventFd> {
        subscribe(self.dir(), "memory.usage_in_bytes", &level.0.to_string())
    }

    fn limit_file(&self) -> &'static str {
        self.pick("memory.limit_in_bytes", "memory.max")
    }

    fn at(&self, dir: PathBuf) -> Self {
        if self.is_v1() { Self::V1(dir) } else { Self::V2(dir) }
    }

    fn pick(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.is_v1() { v1 } else { v2 }
    }

    fn file(&self, name: &str) -> Option<KernelFile> {
        KernelFile::read(self.dir().join(name))
    }

    fn amount(&self, name: &str) -> Option<Bytes> {
        self.file(name)?.value().map(Bytes)
    }
}

/// For v2. Pipes have no line of their own, and before Linux 5.18 the kernel's sum has none.
fn unreclaimable_kernel(stat: &KernelFile, charged: Bytes) -> Bytes {
    const LISTS: [&str; 5] =
        ["active_anon", "inactive_anon", "active_file", "inactive_file", "unevictable"];
    let all = match stat.number("kernel") {
        Some(_) => stat.bytes(&["kernel", "sock"]),
        // Before Linux 5.12, only the kernel's lists show the pages on their way to swap.
        None => charged - stat.bytes(&["anon", "file", "swapcached"]).max(stat.bytes(&LISTS)),
    };
    all - stat.bytes(&["slab_reclaimable"])
}

/// v1's way of asking to be told about one of a cgroup's files.
pub(crate) fn subscribe(dir: &Path, file: &str, argument: &str) -> Option<EventFd> {
    let events = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
    let subject = File::open(dir.join(file)).ok()?;
    let request = format!("{} {} {argument}", events.as_fd().as_raw_fd(), subject.as_raw_fd());
    files::write(&dir.join("cgroup.event_control"), request.trim_end()).ok().map(|()| events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_on_their_way_to_swap_are_not_the_kernels() {
        let dir = tempfile::tempdir().unwrap();
        let on_linux_5_10 =
            "anon 200\nfile 10\ninactive_anon 280\ninactive_file 10\nslab_reclaimable 1\n";
        std::fs::write(dir.path().join("memory.stat"), on_linux_5_10).unwrap();
        let stat = MemoryCgroup::V2(dir.path().into()).file("memory.stat").unwrap();
        assert_eq!(unreclaimable_kernel(&stat, Bytes(300)), Bytes(9));
    }
}
