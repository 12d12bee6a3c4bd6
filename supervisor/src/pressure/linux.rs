//! The kernel's own part in a shortage: its warnings, and its OOM killer.

use std::{
    fs::{self, File},
    future,
    io::Write,
    os::fd::OwnedFd,
};

use tokio::io::{Interest, unix::AsyncFd};

use super::lock;
use crate::{Bytes, host::MemoryGauge};

/// 100 ms of stall in 2 s, the shortest window that takes no privilege.
const PSI_TRIGGER: &[u8] = b"some 100000 2000000\0";

/// Rings when tasks begin to wait for memory, or a v1 cgroup's use crosses into its headroom.
pub struct Alarm {
    stall: Option<AsyncFd<OwnedFd>>,
    threshold: Option<AsyncFd<OwnedFd>>,
}

impl Alarm {
    /// Asks the kernel for whatever warnings it gives. `headroom` is that of a limit. It needs a
    /// tokio runtime.
    pub fn new(gauge: &MemoryGauge, headroom: impl Fn(Bytes) -> Bytes) -> Self {
        let limits = gauge.cgroups.iter().filter_map(|cgroup| Some((cgroup, cgroup.limit()?)));
        let tightest = limits.min_by_key(|(_, limit)| *limit);
        let threshold =
            tightest.and_then(|(cgroup, limit)| cgroup.usage_alarm(limit - headroom(limit)));
        let trigger = File::options().read(true).write(true).open(&gauge.pressure_file);
        let trigger = trigger.and_then(|mut file| file.write_all(PSI_TRIGGER).map(|()| file));
        Self {
            stall: trigger.ok().and_then(|file| register(file.into(), Interest::PRIORITY)),
            threshold: threshold.and_then(|events| register(events.into(), Interest::READABLE)),
        }
    }

    /// The kinds of warning that this kernel gives, for people.
    pub fn sources(&self) -> Vec<&'static str> {
        let sources = [(&self.stall, "stall trigger"), (&self.threshold, "usage threshold")];
        sources.into_iter().filter(|(source, _)| source.is_some()).map(|(_, name)| name).collect()
    }

    /// Never returns where there are none.
    pub async fn ring(&self) {
        tokio::select! {
            () = edge(self.stall.as_ref(), Interest::PRIORITY) => {}
            () = edge(self.threshold.as_ref(), Interest::READABLE) => {}
        }
    }
}

fn register(source: OwnedFd, interest: Interest) -> Option<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one open descriptor for its whole life, and it is never replaced.
    unsafe { AsyncFd::register_with_interest(source, interest) }.ok()
}

/// Each event is a new edge, so neither source has to be read.
async fn edge(source: Option<&AsyncFd<OwnedFd>>, interest: Interest) {
    match source {
        Some(source) if let Ok(mut ready) = source.ready(interest).await => ready.clear_ready(),
        _ => future::pending().await,
    }
}

/// Keeps this process able to kill when the host has no memory to spare. Call it on the thread that
/// will decide.
///
/// It locks the program's code in memory, as far as `RLIMIT_MEMLOCK` allows, and with
/// `CAP_IPC_LOCK` all other pages too. With `CAP_SYS_RESOURCE` it keeps this process and its future
/// keepers from the OOM killer, and returns true. Commands inherit neither.
pub fn protect_this_process() -> bool {
    lock::share_one_heap();
    lock::lock_memory(lock::SUPERVISOR_HEAP_RESERVE);
    // One short of immunity, so that the kernel still has a last resort.
    fs::write("/proc/self/oom_score_adj", "-999").is_ok()
}
