//! Everything that was done to each frame, and everything that was heard of it.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{
    gate::Step,
    kernel::Pidfd,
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
pub(super) struct KeeperHit {
    /// `None` for a random moment.
    pub(super) step: Option<Step>,
    pub(super) had_started: bool,
    /// A cause was on the disk by then, or the agent had said that it was.
    pub(super) had_cause: bool,
}

/// Which disks are full, or were at some time in a frame's life.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Full {
    pub(super) state: bool,
    pub(super) logs: bool,
}

#[derive(Debug)]
pub(super) struct Frame {
    pub(super) plan: Plan,
    pub(super) attempt: Option<PathBuf>,
    pub(super) keeper: Option<Pidfd>,
    pub(super) keeper_hits: Vec<KeeperHit>,
    /// The process that last began to write a cause.
    pub(super) cause_writer: Option<u32>,
    pub(super) full: Full,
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

    /// False if it has no live keeper.
    pub(super) fn kill_keeper(&mut self, step: Option<Step>) -> bool {
        let had_cause = self.is_kill_acknowledged || self.has_record("kill.json");
        let had_started = self.has_record("started.json");
        let is_hit = self.keeper.take().is_some_and(|keeper| keeper.kill());
        self.keeper_hits.extend(is_hit.then_some(KeeperHit { step, had_started, had_cause }));
        is_hit
    }
}

#[derive(Default)]
pub(super) struct Book {
    /// By number.
    pub(super) frames: Vec<Frame>,
    pub(super) full: Full,
    /// A full disk has done its harm, so slots may wait for room. Before that it needs launches.
    pub(super) may_rest: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    book: Mutex<Book>,
    figures: Mutex<BTreeMap<String, usize>>,
}

/// One frame, with the ledger locked.
pub(super) struct Entry<'a>(MutexGuard<'a, Book>, usize);

impl Ledger {
    pub(super) fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap()
    }

    pub(super) fn frame(&self, number: usize) -> Entry<'_> {
        Entry(self.book(), number)
    }

    /// Enters the next frame, with the plan for its number.
    pub(super) fn open(&self, plan: impl FnOnce(usize) -> Plan) -> (usize, Plan) {
        let mut book = self.book();
        let (number, full) = (book.frames.len(), book.full);
        let plan = plan(number);
        book.frames.push(Frame {
            plan,
            attempt: None,
            keeper: None,
            keeper_hits: Vec::new(),
            cause_writer: None,
            full,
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

    /// Call it before a disk is filled, and after it is emptied.
    pub(super) fn set_full(&self, full: Full) {
        let mut book = self.book();
        (book.full, book.may_rest) = (full, false);
        for frame in book.frames.iter_mut().filter(|frame| !frame.is_over()) {
            frame.full.state |= full.state;
            frame.full.logs |= full.logs;
        }
    }

    pub(super) fn count(&self, figure: impl Into<String>) {
        *self.figures.lock().unwrap().entry(figure.into()).or_default() += 1;
    }

    pub(super) fn figure(&self, name: &str) -> usize {
        self.figures.lock().unwrap().get(name).copied().unwrap_or(0)
    }

    /// Each frame that is not over, and its records.
    pub(super) fn unfinished(&self) -> String {
        let book = self.book.lock().unwrap_or_else(PoisonError::into_inner);
        let frames = book.frames.iter().enumerate().filter(|(_, frame)| !frame.is_over());
        let describe = |(number, frame): (usize, &Frame)| {
            let records = RECORDS.iter().filter(|name| frame.has_record(name));
            format!("{} {:?} {frame:?}\n", plan::name_of(number), records.collect::<Vec<_>>())
        };
        frames.map(describe).collect()
    }

    pub(super) fn figures(&self) -> String {
        let figures = self.figures.lock().unwrap();
        figures.iter().map(|(name, count)| format!("{count:8} {name}\n")).collect()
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
