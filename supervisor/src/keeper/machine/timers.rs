//! The state machine's timers, and the queue of its actions.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::event::{Action, Now, TreeAction};

/// In the order in which they fire when due together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Timer {
    /// When the user lookup and the log, or then the temporary directory, have taken too long.
    Prepare,
    /// When the prolog or the command has run for too long.
    Step,
    /// When the log has been silent for too long.
    Silence,
    /// When a pause has lasted as long as it may.
    Pause,
    /// When to look whether a resumed process has stopped again.
    ResumeAgain,
    /// When to signal although the cause is not yet on the disk.
    StoreKill,
    /// When the grace period ends, and then when to send SIGKILL again.
    KillRound,
    /// When to look again for an OOM kill that the kernel has announced.
    OomCheck,
    /// When to look whether the tree has done anything.
    HangCheck,
    /// When to look whether the command's leftovers are still at work.
    LeftoverCheck,
    /// When the tree has lasted long enough for the keeper to lock its memory.
    LockMemory,
    /// When to tell the supervisor that the tree is gone, although there is no outcome yet.
    ExpectOutcome,
    /// When to close the log of a memory kill without the supervisor's snapshot.
    Snapshot,
    /// When to close the log although shared memory or crash reports are still being seen to.
    Tidy,
    /// When to hand over the outcome although the log has not closed.
    CloseLog,
    /// When to try again to write the outcome.
    StoreOutcome,
    /// When to look whether the shared daemons are still wanted.
    DaemonCheck,
}

impl Timer {
    const ALL: [Self; 17] = [
        Self::Prepare,
        Self::Step,
        Self::Silence,
        Self::Pause,
        Self::ResumeAgain,
        Self::StoreKill,
        Self::KillRound,
        Self::OomCheck,
        Self::HangCheck,
        Self::LeftoverCheck,
        Self::LockMemory,
        Self::ExpectOutcome,
        Self::Snapshot,
        Self::Tidy,
        Self::CloseLog,
        Self::StoreOutcome,
        Self::DaemonCheck,
    ];
}

#[derive(Default)]
pub(super) struct TimerTable([Option<Instant>; Timer::ALL.len()]);

impl TimerTable {
    pub(super) fn set_at(&mut self, timer: Timer, at: Instant) {
        self.0[timer as usize] = Some(at);
    }

    /// A delay beyond the clock's range never ends.
    pub(super) fn set(&mut self, timer: Timer, now: Now, delay: Duration) {
        self.0[timer as usize] = now.monotonic.checked_add(delay);
    }

    pub(super) fn stop(&mut self, timer: Timer) {
        self.0[timer as usize] = None;
    }

    /// Stops it, and returns how long it had to go.
    pub(super) fn take(&mut self, timer: Timer, now: Now) -> Option<Duration> {
        Some(self.0[timer as usize].take()?.saturating_duration_since(now.monotonic))
    }

    pub(super) fn is_set(&self, timer: Timer) -> bool {
        self.0[timer as usize].is_some()
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.0.iter().flatten().min().copied()
    }

    /// Stops the first timer that is due, and returns it.
    pub(super) fn take_due(&mut self, now: Now) -> Option<Timer> {
        let is_due = |timer: &Timer| self.0[*timer as usize].is_some_and(|at| at <= now.monotonic);
        let timer = Timer::ALL.into_iter().find(is_due)?;
        self.stop(timer);
        Some(timer)
    }
}

/// What the machine has decided to do: now, and later.
#[derive(Default)]
pub(super) struct Agenda {
    pub(super) actions: VecDeque<Action>,
    pub(super) timers: TimerTable,
}

impl Agenda {
    pub(super) fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub(super) fn push_for_tree(&mut self, action: TreeAction) {
        self.push(Action::Tree(action));
    }
}
