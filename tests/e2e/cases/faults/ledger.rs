//! Everything that was done to each frame, and everything that was heard of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::{Deref, DerefMut},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{
    gate::Step,
    kernel::{Pidfd, Stopped},
    plan::{self, Plan},
};

const RECORDS: [&str; 6] =
    ["order.json", "keeper.sock", "started.json", "leader.json", "kill.json", "outcome.json"];

/// What a completion says.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Verdict {
    pub(super) status: i32,
    pub(super) signal: i32,
    pub(super) cause: String,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct KeeperKill {
    /// `None` for a random moment.
    pub(super) step: Option<Step>,
    pub(super) had_started: bool,
    /// A cause was on the disk by then, or the agent had said that it was.
    pub(super) had_cause: bool,
}

/// What has run out, or had at some time in a frame's life.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Exhausted {
    pub(super) state: bool,
    pub(super) logs: bool,
    pub(super) temp: bool,
    pub(super) pids: bool,
    pub(super) descriptors: bool,
}

#[derive(Debug)]
pub(super) struct Frame {
    pub(super) plan: Plan,
    pub(super) attempt: Option<PathBuf>,
    pub(super) keeper: Option<Pidfd>,
    pub(super) keeper_kills: Vec<KeeperKill>,
    /// The process that last began to write a cause.
    pub(super) cause_writer: Option<u32>,
    pub(super) exhausted: Exhausted,
    pub(super) refusal: Option<String>,
    pub(super) is_kill_acknowledged: bool,
    /// A kill took so long that the agent may have given up waiting for the disk.
    pub(super) was_kill_slow: bool,
    pub(super) was_signalled_without_cause: bool,
    pub(super) was_reported_alive: bool,
    pub(super) has_output_in_log: bool,
    pub(super) verdicts: Vec<Verdict>,
}

impl Frame {
    pub(super) fn is_over(&self) -> bool {
        self.refusal.is_some() || !self.verdicts.is_empty()
    }

    pub(super) fn has_record(&self, name: &str) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.join(name).exists())
    }

    /// `None` if that has ended, or has gone on to another frame. While it is stopped it cannot.
    pub(super) fn stop_keeper(&self) -> Option<Stopped> {
        let keeper = self.keeper.as_ref()?;
        let stopped = keeper.stop()?;
        let command = fs::read_to_string(format!("/proc/{}/cmdline", keeper.pid)).ok()?;
        command.contains(self.attempt.as_ref()?.to_str()?).then_some(stopped)
    }

    /// False if it has no live keeper.
    pub(super) fn kill_keeper(&mut self, step: Option<Step>) -> bool {
        let had_cause = self.is_kill_acknowledged || self.has_record("kill.json");
        let had_started = self.has_record("started.json");
        let stopped = self.stop_keeper();
        let is_killed = self.keeper.take().is_some_and(|keeper| stopped.is_some() && keeper.kill());
        self.keeper_kills.extend(is_killed.then_some(KeeperKill { step, had_started, had_cause }));
        is_killed
    }
}

#[derive(Default)]
pub(super) struct LedgerState {
    /// By number.
    pub(super) frames: Vec<Frame>,
    /// Those that a slot is still busy with, so that nothing has to look at all.
    pub(super) under_way: BTreeSet<usize>,
    pub(super) exhausted: Exhausted,
    /// What has run out has failed a launch, so slots may wait for room. Before that it needs launches.
    pub(super) may_wait_for_room: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    state: Mutex<LedgerState>,
    counters: Mutex<BTreeMap<String, usize>>,
}

/// One frame, with the ledger locked.
pub(super) struct Entry<'a>(MutexGuard<'a, LedgerState>, usize);

impl Ledger {
    pub(super) fn state(&self) -> MutexGuard<'_, LedgerState> {
        self.state.lock().unwrap()
    }

    pub(super) fn frame(&self, number: usize) -> Entry<'_> {
        Entry(self.state(), number)
    }

    /// Enters the next frame, with the plan for its number.
    pub(super) fn open(&self, plan: impl FnOnce(usize) -> Plan) -> (usize, Plan) {
        let mut state = self.state();
        let (number, exhausted) = (state.frames.len(), state.exhausted);
        let plan = plan(number);
        state.under_way.insert(number);
        state.frames.push(Frame {
            plan,
            attempt: None,
            keeper: None,
            keeper_kills: Vec::new(),
            cause_writer: None,
            exhausted,
            refusal: None,
            is_kill_acknowledged: false,
            was_kill_slow: false,
            was_signalled_without_cause: false,
            was_reported_alive: false,
            has_output_in_log: false,
            verdicts: Vec::new(),
        });
        (number, plan)
    }

    /// Call it before something runs out, and after it is back.
    pub(super) fn set_exhausted(&self, exhausted: Exhausted) {
        let mut state = self.state();
        state.exhausted = exhausted;
        state.may_wait_for_room = false;
        for number in state.under_way.clone() {
            let frame = &mut state.frames[number];
            if frame.is_over() {
                continue;
            }
            frame.exhausted.temp |= exhausted.temp;
            frame.exhausted.state |= exhausted.state;
            frame.exhausted.logs |= exhausted.logs;
            frame.exhausted.pids |= exhausted.pids;
            frame.exhausted.descriptors |= exhausted.descriptors;
        }
    }

    pub(super) fn count(&self, counter: impl Into<String>) {
        *self.counters.lock().unwrap().entry(counter.into()).or_default() += 1;
    }

    pub(super) fn counter(&self, name: &str) -> usize {
        self.counters.lock().unwrap().get(name).copied().unwrap_or(0)
    }

    /// Each frame that is not over, and its records.
    pub(super) fn unfinished(&self) -> String {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let frames = state.frames.iter().enumerate().filter(|(_, frame)| !frame.is_over());
        let describe = |(number, frame): (usize, &Frame)| {
            let records = RECORDS.iter().filter(|name| frame.has_record(name));
            format!("{} {:?} {frame:?}\n", plan::name_of(number), records.collect::<Vec<_>>())
        };
        frames.map(describe).collect()
    }

    pub(super) fn counters(&self) -> String {
        let counters = self.counters.lock().unwrap();
        counters.iter().map(|(name, count)| format!("{count:8} {name}\n")).collect()
    }
}

impl Deref for Entry<'_> {
    type Target = Frame;

    fn deref(&self) -> &Frame {
        &self.0.frames[self.1]
    }
}

impl DerefMut for Entry<'_> {
    fn deref_mut(&mut self) -> &mut Frame {
        &mut self.0.frames[self.1]
    }
}
