//! Evidence that earlyoom killed a member. It sends plain signals, and counts nothing.
//!
//! A death is taken for its work if it is running, and the machine was at its level then. A command
//! that ends as by SIGTERM or SIGKILL needs no more. Any other end, as below a wrapper or after a
//! signal handler, counts only for the process that earlyoom would have chosen.

use std::time::{Duration, Instant};

use crate::{
    Bytes, Exit, Kill, KillCause,
    containment::Seen,
    host::earlyoom::{Earlyoom, Level, is_within_reach},
    kernel_file::KernelFile,
    process::{self, Process, ProcessId},
};

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;
/// A script's tools come and go all the time, and stay below this.
const SMALL_PROCESS: Bytes = Bytes::from_mib(16);
/// For how long after a listing memory is taken to have gone on falling.
const UNSEEN_FALL: Duration = Duration::from_millis(500);
/// A wrapper that passes a death on does so within this time.
const WRAPPER_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct EarlyoomWatch {
    earlyoom: Earlyoom,
    /// The largest member, which is the one that earlyoom would choose.
    largest: Option<Sighting>,
    /// When that was found to be gone.
    vanished: Option<Instant>,
    highest_listed: Bytes,
}

/// A process and the machine, at a listing.
#[derive(Clone, Copy)]
struct Sighting {
    id: ProcessId,
    at: Instant,
    held: Level,
    oom_score: u64,
    machine: Level,
    /// How much more the machine may have lost before the next listing.
    fall: Bytes,
}

impl Sighting {
    /// As a listing would have been just before its death. On a busy host the last one can be old.
    fn grown_by(self, memory: Bytes) -> Self {
        let machine = without(self.machine, Level { memory, swap: Bytes::ZERO });
        Self { held: Level { memory: self.held.memory + memory, ..self.held }, machine, ..self }
    }
}

impl EarlyoomWatch {
    pub(super) fn check(&mut self, seen: Seen<'_>) -> Option<Kill> {
        let is_gone = |it: &Sighting| it.id.find().is_none_or(|found| found.is_zombie());
        let just_gone = self.largest.filter(|it| self.vanished.is_none() && is_gone(it));
        self.vanished = self.vanished.or(just_gone.map(|_| Instant::now()));
        let sign = match seen {
            Seen::Exit { exit, largest } if is_signal(exit) => self.judge_exit(exit, largest),
            Seen::Exit { largest, .. } if largest > self.highest_listed => {
                let grown = largest - self.highest_listed;
                self.recently_gone().and_then(|gone| self.judge_vanishing(&gone.grown_by(grown)))
            }
            _ => just_gone.and_then(|gone| self.judge_vanishing(&gone)),
        };
        if let Seen::Members(members) = seen {
            self.note_listing(members);
        }
        sign.map(|sign| Kill::new(KillCause::HostOutOfMemory, "earlyoom", sign))
    }

    fn note_listing(&mut self, members: &[Process]) -> Option<()> {
        let largest = members.iter().max_by_key(|member| member.resident)?;
        // A process shows as empty while it dies.
        let is_dying =
            |it: Sighting| it.id.find().is_some_and(|now| now.is_dying() && !now.is_zombie());
        if largest.resident < SMALL_PROCESS || self.largest.is_some_and(is_dying) {
            return None;
        }
        let (machine, at) = (Level::of(&meminfo()?), Instant::now());
        let (memory, oom_score) = (largest.memory(), oom_score(largest.id.pid)?);
        if largest.id.find()?.is_dying() {
            return None;
        }
        let fall = self.largest.map_or(Bytes::ZERO, |before| {
            fall_ahead(before.machine.above(machine), at - before.at)
        });
        let held = Level { memory: memory.rss + memory.kernel, swap: memory.swap };
        self.highest_listed = self.highest_listed.max(memory.high_water);
        self.largest = Some(Sighting { id: largest.id, at, held, oom_score, machine, fall });
        self.vanished = None;
        Some(())
    }

    fn recently_gone(&self) -> Option<Sighting> {
        self.largest.filter(|_| self.vanished.is_some_and(|at| at.elapsed() < WRAPPER_DELAY))
    }

    /// `largest` is the kernel's high-water mark, which shows growth since the last listing.
    fn judge_exit(&mut self, exit: Exit, largest: Bytes) -> Option<String> {
        let gone = self.recently_gone();
        let mut held = gone.map(|gone| gone.held).unwrap_or_default();
        if largest > self.highest_listed {
            held.memory = held.memory.max(largest);
        }
        let meminfo = meminfo()?;
        let before = without(Level::of(&meminfo), held);
        let floor = self.floor(&meminfo, before)?;
        let slack = slack(&meminfo) * 4 + gone.map_or(Bytes::ZERO, |gone| gone.fall);
        (before.above(floor) <= slack)
            .then(|| evidence(floor, &format!("the command ended with {exit}")))
    }

    fn judge_vanishing(&mut self, gone: &Sighting) -> Option<String> {
        let meminfo = meminfo()?;
        let floor = self
            .floor(&meminfo, without(gone.machine, Level { memory: gone.fall, swap: gone.fall }))?;
        let was_low = was_low_around(gone, Level::of(&meminfo), floor, slack(&meminfo));
        let is_outranked =
            || process::all_pids().into_iter().any(|pid| oom_score(pid) > Some(gone.oom_score));
        let sign =
            format!("a process of {}, which was its first choice, vanished", gone.held.memory);
        (was_low && !is_outranked()).then(|| evidence(floor, &sign))
    }

    /// Most frames end on a roomy host, and are spared the search.
    fn floor(&mut self, meminfo: &KernelFile, level: Level) -> Option<Level> {
        is_within_reach(meminfo, level.memory)
            .then(|| self.earlyoom.floor(meminfo, level.memory))?
    }
}

/// Both the last listing must say so, and what the death has left. Either alone could be of a
/// shortage that another's death had ended, or that began afterwards.
fn was_low_around(gone: &Sighting, now: Level, floor: Level, slack: Bytes) -> bool {
    let levels = [gone.machine, without(now, gone.held)];
    levels.iter().all(|level| level.above(floor) <= gone.fall + slack)
}

/// Twice the last `fall` if that took a moment, and else its share of [`UNSEEN_FALL`].
fn fall_ahead(fall: Bytes, took: Duration) -> Bytes {
    let millis = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
    (fall * millis(UNSEEN_FALL) / millis(took)).min(fall * 2)
}

/// The machine's figures are never still.
fn slack(meminfo: &KernelFile) -> Bytes {
    meminfo.kib(&["MemTotal"]) / 400
}

fn without(level: Level, held: Level) -> Level {
    Level { memory: level.memory - held.memory, swap: level.swap - held.swap }
}

fn is_signal(exit: Exit) -> bool {
    [SIGTERM, SIGKILL].iter().any(|n| [Exit::Signal(*n), Exit::Code(128 + n)].contains(&exit))
}

fn evidence(floor: Level, sign: &str) -> String {
    format!("the host was down to the {} at which earlyoom kills, as {sign}", floor.memory)
}

fn meminfo() -> Option<KernelFile> {
    KernelFile::read("/proc/meminfo")
}

fn oom_score(pid: u32) -> Option<u64> {
    KernelFile::read(format!("/proc/{pid}/oom_score"))?.value()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_vanishes_is_a_victim_only_if_the_host_was_low_just_then() {
        let level = |memory, swap| Level { memory: Bytes(memory), swap: Bytes(swap) };
        let id = Process::read(std::process::id()).unwrap().id;
        for (case, at_listing, fall, afterwards, expected) in [
            ("it was at the level", level(100, 0), 0, level(400, 0), true),
            ("it was about to be", level(130, 0), 40, level(430, 0), true),
            ("it was steady above the level", level(130, 0), 0, level(430, 0), false),
            ("another's death had made room", level(100, 0), 0, level(900, 0), false),
            ("a neighbour grew afterwards", level(500, 0), 0, level(400, 0), false),
            ("there was swap left", level(100, 200), 0, level(400, 200), false),
        ] {
            let (at, held, fall) = (Instant::now(), level(300, 0), Bytes(fall));
            let gone = Sighting { id, at, held, oom_score: 0, machine: at_listing, fall };
            assert_eq!(
                was_low_around(&gone, afterwards, level(100, 50), Bytes(2)),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_slow_fall_says_little_of_the_next_moment() {
        let falls =
            [0, 50, 1000, 20_000].map(|ms| fall_ahead(Bytes(1000), Duration::from_millis(ms)));
        assert_eq!(falls, [2000, 2000, 500, 25].map(Bytes));
    }
}
