//! Evidence of an OOM kill for a tree that has no memory cgroup of its own.
//!
//! The kernel counts kills for the cgroup that the tree shares with its neighbours, or for the
//! machine, and does not say whose process died. A kill is taken for ours when that count rises
//! and either the command ends as a SIGKILL would end it, or a member is gone that the kernel
//! would have chosen before any process still alive, and that was large enough to explain the
//! memory which the kill freed. A member that grew and died between two listings shows only at the
//! end, as a high-water mark that no listing accounts for.

use std::{os::fd::BorrowedFd, path::PathBuf};

use nix::poll::PollFlags;

use super::{cgroup_oom::OOM_KILLER, earlyoom::EarlyoomWatch};
use crate::{
    Bytes, Exit, Kill, KillCause, cgroup,
    containment::{OomWatch, Seen},
    host::MemoryGauge,
    kernel_file::KernelFile,
    process::{Process, ProcessId},
};

const SIGKILL: i32 = 9;
/// A script's tools come and go all the time, and stay below this.
const SMALL_PROCESS: Bytes = Bytes::from_mib(16);

pub(super) struct InferredOom {
    /// The memory cgroup that we share, or `None` for the whole machine.
    scope: Option<PathBuf>,
    counter: PathBuf,
    kills: u64,
    /// The count at the last two listings, leaving out those made while a victim was dying.
    kills_at_listing: [u64; 2],
    /// Without the command's first process, whose wait status speaks for it.
    members: Vec<(ProcessId, Bytes)>,
    largest_listed: Bytes,
    /// How large the latest kill's victim must have been, and the least of that for earlier kills.
    latest_victim: Option<Bytes>,
    earlier_victim: Option<Bytes>,
    oom_score_adj: i32,
    earlyoom: EarlyoomWatch,
}

impl InferredOom {
    /// The tree starts with `oom_score_adj`, and a kill may come before its first listing.
    pub(super) fn new(oom_score_adj: i32) -> Self {
        let shared = cgroup::own_memory_cgroup(None)
            .map(|memory| (memory.oom_counter(), memory.dir().to_owned()))
            .filter(|(counter, _)| count_kills(counter).is_some());
        let (counter, scope) = match shared {
            Some((counter, dir)) => (counter, Some(dir)),
            None => ("/proc/vmstat".into(), None),
        };
        let kills = count_kills(&counter).unwrap_or(0);
        Self {
            scope,
            counter,
            kills,
            kills_at_listing: [kills; 2],
            members: Vec::new(),
            largest_listed: Bytes::ZERO,
            latest_victim: None,
            earlier_victim: None,
            oom_score_adj,
            earlyoom: EarlyoomWatch::default(),
        }
    }

    fn judge_new_kills(&mut self) -> Option<String> {
        let before = self.kills;
        self.kills = count_kills(&self.counter).unwrap_or(before);
        if self.kills <= before {
            return None;
        }
        let missing = self.largest_missing_member();
        self.earlier_victim = self.least_victim();
        self.latest_victim = Some(self.largest_survivor().max(SMALL_PROCESS));
        self.weigh_latest_victim();
        (missing > self.latest_victim?).then(|| vanished(missing))
    }

    /// Nothing was available at the kill, so what is now was mostly its victim's.
    fn weigh_latest_victim(&mut self) {
        if self.is_kill_recent()
            && let Ok(host) = MemoryGauge::new(None).and_then(|gauge| gauge.read(Bytes::ZERO))
        {
            self.latest_victim = self.latest_victim.max(Some(host.memory.available / 2));
        }
    }

    fn least_victim(&self) -> Option<Bytes> {
        self.earlier_victim.into_iter().chain(self.latest_victim).min()
    }

    /// A kill can fall between a listing and our reading of it, so the last one is not enough.
    fn is_kill_recent(&self) -> bool {
        self.kills > self.kills_at_listing[0]
    }

    fn judge_exit(&self, exit: Exit, largest: Bytes) -> Option<String> {
        if self.is_kill_recent()
            && [Exit::Signal(SIGKILL), Exit::Code(128 + SIGKILL)].contains(&exit)
        {
            return Some(format!("the command ended with {exit}"));
        }
        let accounted_for = self.largest_listed + self.largest_listed / 4 + SMALL_PROCESS;
        (largest > accounted_for.max(self.least_victim()?)).then(|| vanished(largest))
    }

    fn note_listing(&mut self, members: &[Process]) {
        let followers = members.iter().filter(|process| !is_leader(process));
        self.members = followers.map(|process| (process.id, process.resident)).collect();
        // The listing may be older than the kill, and its victim's size must stay unexplained.
        let is_recent = self.is_kill_recent();
        let sizes = members.iter().filter(|p| !(is_recent && is_missing(p.id))).map(|p| p.resident);
        self.largest_listed = sizes.fold(self.largest_listed, Bytes::max);
        if !(is_recent && members.iter().any(is_still_dying)) {
            self.kills_at_listing = [self.kills_at_listing[1], self.kills];
        }
        let alive = members.iter().find(|member| !is_missing(member.id));
        self.oom_score_adj = alive.map_or(self.oom_score_adj, Process::oom_score_adj);
    }

    /// The size of the largest live process that the kernel values no higher than ours.
    fn largest_survivor(&self) -> Bytes {
        let processes = self.scope.as_deref().map_or_else(Process::all, cgroup::files::members);
        let rivals = processes
            .iter()
            .filter(|process| process.oom_score_adj() >= self.oom_score_adj && !process.is_dying());
        rivals.map(|process| process.resident).max().unwrap_or_default()
    }

    fn largest_missing_member(&self) -> Bytes {
        let missing = self.members.iter().filter(|(id, _)| is_missing(*id));
        missing.map(|(_, size)| *size).max().unwrap_or_default()
    }
}

impl OomWatch for InferredOom {
    fn alarm(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        None
    }

    fn check(&mut self, seen: Seen<'_>) -> Option<Kill> {
        // The victim of a kill that was seen at the last check may have been still dying then.
        self.weigh_latest_victim();
        let mut sign = self.judge_new_kills();
        match seen {
            Seen::Nothing => {}
            Seen::Members(members) => self.note_listing(members),
            Seen::Exit { exit, largest } => sign = sign.or_else(|| self.judge_exit(exit, largest)),
        }
        let by_kernel = sign.map(|sign| {
            let evidence = format!("oom_kill rose in {} as {sign}", self.counter.display());
            Kill::new(KillCause::HostOutOfMemory, OOM_KILLER, evidence)
        });
        by_kernel.or_else(|| self.earlyoom.check(seen))
    }
}

fn is_leader(process: &Process) -> bool {
    process.parent == std::process::id() && process.session() == Some(process.id.pid)
}

fn is_missing(id: ProcessId) -> bool {
    id.find().is_none_or(|process| process.is_dying())
}

/// The keeper reaps the leader at once, but another zombie can stay for good.
fn is_still_dying(listed: &Process) -> bool {
    listed.id.find().is_some_and(|now| now.is_dying() && (is_leader(listed) || !now.is_zombie()))
}

fn vanished(size: Bytes) -> String {
    format!("a process of {size}, larger than any survivor, vanished")
}

fn count_kills(counter: &std::path::Path) -> Option<u64> {
    KernelFile::read(counter)?.number("oom_kill")
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;

    /// A watch whose count has just risen, with no survivors in its scope.
    fn after_a_kill(dir: &std::path::Path) -> InferredOom {
        let counter = dir.join("events");
        fs::write(&counter, "oom_kill 1\n").unwrap();
        let scope = Some(dir.into());
        InferredOom { scope, counter, kills: 0, kills_at_listing: [0; 2], ..InferredOom::new(0) }
    }

    #[test]
    fn a_kill_stays_recent_for_as_long_as_its_victim_takes_to_die() {
        for is_victim in [true, false] {
            let dir = tempfile::tempdir().unwrap();
            let mut watch = after_a_kill(dir.path());
            let mut child = Command::new("sleep").arg("60").spawn().unwrap();
            let mut leader = Process::read(child.id()).unwrap();
            leader.session = child.id();
            if is_victim {
                child.kill().unwrap();
            }
            for _ in 0..5 {
                assert!(watch.check(Seen::Members(std::slice::from_ref(&leader))).is_none());
            }
            child.kill().unwrap();
            child.wait().unwrap();
            let end = Seen::Exit { exit: Exit::Signal(SIGKILL), largest: Bytes::ZERO };
            assert_eq!(watch.check(end).is_some(), is_victim);
        }
    }

    #[test]
    fn a_listing_that_is_read_after_the_kill_does_not_explain_its_victim_away() {
        for is_victim in [true, false] {
            let dir = tempfile::tempdir().unwrap();
            let mut watch = after_a_kill(dir.path());
            let mut member = Process::read(std::process::id()).unwrap();
            // More than any host has available.
            member.resident = Bytes(1 << 50);
            member.id.start_ticks += u64::from(is_victim);
            let end = Seen::Exit { exit: Exit::Code(0), largest: member.resident };
            assert!(watch.check(Seen::Members(&[member])).is_none());
            assert_eq!(watch.check(end).is_some(), is_victim);
        }
    }
}
