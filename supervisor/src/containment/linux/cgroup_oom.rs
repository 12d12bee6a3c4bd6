//! OOM kills in a tree's own memory cgroup: by whom, and for whose limit.

use std::{
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
    path::Path,
};

use nix::{poll::PollFlags, sys::eventfd::EventFd};

use super::earlyoom::EarlyoomWatch;
use crate::{
    Bytes, Kill, KillCause,
    cause::{KEEPER, over_limit},
    cgroup::{self, MemoryCgroup, files},
    containment::{OomWatch, Seen},
    kernel_file::KernelFile,
    memory::KernelCharge,
};

/// Who a kill by the kernel is attributed to.
pub(super) const OOM_KILLER: &str = "the kernel's OOM killer";

pub(super) struct CgroupOom {
    cgroup: MemoryCgroup,
    limit: Option<Bytes>,
    alarm: Option<Alarm>,
    earlyoom: EarlyoomWatch,
}

enum Alarm {
    /// v1 tells a cgroup when it or any ancestor runs out. So the cgroup ran into its own limit
    /// exactly when it was told more often than its parent.
    V1 { own: Notices, parent: Option<Notices> },
    /// `memory.events`, which stays ready after a change until it is read.
    V2(File),
}

impl CgroupOom {
    pub(super) fn new(cgroup: MemoryCgroup, limit: Option<Bytes>) -> Self {
        let alarm = match &cgroup {
            MemoryCgroup::V1(dir) => {
                let parent = limit.and(dir.parent()).and_then(Notices::subscribe);
                Notices::subscribe(dir).map(|own| Alarm::V1 { own, parent })
            }
            MemoryCgroup::V2(_) => File::open(cgroup.oom_counter()).ok().map(Alarm::V2),
        };
        Self { cgroup, limit, alarm, earlyoom: EarlyoomWatch::default() }
    }

    /// A kill that happened while nobody was watching.
    pub(super) fn past_kill(cgroup: MemoryCgroup, limit: Option<Bytes>) -> Option<Kill> {
        let mut watch = Self::new(cgroup, limit);
        watch.alarm.take_if(|alarm| matches!(alarm, Alarm::V1 { .. }));
        watch.check(Seen::Nothing)
    }
}

impl OomWatch for CgroupOom {
    fn alarm(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        self.alarm.as_ref().map(|alarm| match alarm {
            Alarm::V1 { own, .. } => (own.events.as_fd(), PollFlags::POLLIN),
            Alarm::V2(events) => (events.as_fd(), PollFlags::POLLPRI),
        })
    }

    fn check(&mut self, seen: Seen<'_>) -> Option<Kill> {
        let kill = self.kill_by_kernel().or_else(|| self.kill_by_oomd());
        kill.or_else(|| self.earlyoom.check(seen)).or_else(|| self.throttled_at_limit())
    }
}

impl CgroupOom {
    /// On v2 the kernel only throttles a tree at its limit, and sounds the alarm each time.
    fn throttled_at_limit(&self) -> Option<Kill> {
        if self.limit.is_none() || self.cgroup.is_v1() {
            return None;
        }
        let charged = self.cgroup.charged()?;
        let KernelCharge::Unreclaimable(kernel) = charged.kernel else { return None };
        let evidence = over_limit(charged.rss + kernel, self.limit)?;
        Some(Kill::new(KillCause::MemoryLimit, KEEPER, evidence))
    }

    /// systemd-oomd marks the cgroup that it empties: with the first name before it signals, and
    /// with the second afterwards. Its first versions have only the second.
    fn kill_by_oomd(&self) -> Option<Kill> {
        let MemoryCgroup::V2(dir) = &self.cgroup else { return None };
        let is_set = |name: &&str| rustix::fs::getxattr(dir, *name, &mut [0_u8; 32][..]).is_ok();
        let mark = ["user.oomd_ooms", "user.oomd_kill"].into_iter().find(is_set)?;
        let evidence = format!("the host was short of memory; the frame's cgroup has {mark}");
        Some(Kill::new(KillCause::HostOutOfMemory, "systemd-oomd", evidence))
    }

    fn kill_by_kernel(&mut self) -> Option<Kill> {
        match &mut self.alarm {
            Some(Alarm::V1 { own, .. }) => drop(own.total()),
            Some(Alarm::V2(events)) => drop(events.read_at(&mut [0; 256], 0)),
            None => {}
        }
        let counters = KernelFile::read(self.cgroup.oom_counter())?;
        // v1 counts a kill only in the victim's own cgroup, which the command may have made.
        let below = files::subtree(self.cgroup.dir()).into_iter().skip(1);
        let mut below = below.filter_map(|dir| KernelFile::read(dir.join("memory.oom_control")));
        let killed = |counters: &KernelFile| counters.number("oom_kill").is_some_and(|n| n > 0);
        if !killed(&counters) && !below.any(|counters| killed(&counters)) {
            return None;
        }

        let ran_into_own_limit = match &mut self.alarm {
            // The parent is told first, so read it last.
            Some(Alarm::V1 { own, parent: Some(parent) }) => own.total() > parent.total(),
            Some(Alarm::V2(_)) => counters.number("oom").is_some_and(|times| times > 0),
            // Recent kernels let only a cgroup's owner subscribe to it.
            _ => {
                let peak =
                    self.cgroup.charged().and_then(|used| Some(used.peak_charge? + used.swap));
                peak >= self.limit.map(|limit| limit - limit / 32)
            }
        };
        let (cause, why) = match self.limit.filter(|_| ran_into_own_limit) {
            Some(limit) => {
                (KillCause::MemoryLimit, format!("the frame reached its limit of {limit}"))
            }
            None => (KillCause::HostOutOfMemory, "the host ran out of memory".into()),
        };
        Some(Kill::new(cause, OOM_KILLER, format!("{why}; oom_kill rose in the frame's cgroup")))
    }
}

/// A count of the times that v1 announced a cgroup to be out of memory.
struct Notices {
    events: EventFd,
    total: u64,
}

impl Notices {
    fn subscribe(dir: &Path) -> Option<Self> {
        cgroup::subscribe(dir, "memory.oom_control", "").map(|events| Self { events, total: 0 })
    }

    fn total(&mut self) -> u64 {
        self.total += self.events.read().unwrap_or(0);
        self.total
    }
}
