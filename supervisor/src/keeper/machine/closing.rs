//! The decisions after the last process has gone: closing the log, and handing over the outcome.

use std::time::Duration;

use super::{
    event::{Action, Daemons, Event, Now},
    timers::{Agenda, Timer},
};
use crate::{CrashReport, Diagnosis, Outcome, Spec, memory::MemorySnapshot};

/// How long the log of a memory kill waits for the supervisor to describe the host.
pub(super) const SNAPSHOT_TIMEOUT: Duration = Duration::from_millis(500);
/// How long it waits for shared memory to be freed, and for a temporary directory to be read.
pub(super) const TIDY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an outcome waits for the log. Short, since a scheduler waits only seconds for a kill.
pub(super) const LOG_TIMEOUT: Duration = Duration::from_secs(3);
/// Several times what it takes on a host that is well.
const USUAL_CLOSING: Duration = Duration::from_millis(10);
pub(super) const STORE_RETRY: Duration = Duration::from_secs(1);
pub(super) const DAEMON_INTERVAL: Duration = Duration::from_millis(500);
/// Shared daemons are asked to stop at this many checks without a tree, which bridges the gap
/// between two frames, and forced to at that many.
const ASK_DAEMONS_AT: u32 = 3;
const FORCE_DAEMONS_AT: u32 = 9;
const MAX_NOTES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum ClosingStep {
    /// There is no outcome yet.
    NotBegun,
    AwaitingSnapshot,
    Tidying,
    ClosingLog,
    /// On a full disk this lasts, and whoever connects is told the outcome.
    Storing,
    /// The outcome is out, and shared daemons may remain. This counts the checks that found them unwanted.
    KeepingDaemons(u32),
    /// The outcome is out, and the log's thread is still waiting for a hung share or a log server.
    Lingering,
    Done,
}

pub(super) struct Closing<'a> {
    spec: &'a Spec,
    step: ClosingStep,
    outcome: Option<Outcome>,
    is_connected: bool,
    /// The first that a supervisor sent.
    snapshot: Option<MemorySnapshot>,
    is_snapshot_final: bool,
    notes: Vec<String>,
    /// Set once the tidying is done.
    crash_reports: Option<Vec<CrashReport>>,
    /// The answer to the latest check.
    daemons: Option<Daemons>,
    diagnosis: Option<Diagnosis>,
    log_error: Option<String>,
    is_log_closed: bool,
    is_log_finished: bool,
    is_stored: bool,
}

impl<'a> Closing<'a> {
    pub(super) fn new(spec: &'a Spec) -> Self {
        Self {
            spec,
            step: ClosingStep::NotBegun,
            outcome: None,
            is_connected: false,
            snapshot: None,
            is_snapshot_final: false,
            notes: Vec::new(),
            crash_reports: None,
            daemons: None,
            diagnosis: None,
            log_error: None,
            is_log_closed: false,
            is_log_finished: false,
            is_stored: false,
        }
    }

    /// Takes every event from the start, since what it waits for may come early.
    pub(super) fn handle_event(&mut self, event: &Event) {
        match event {
            Event::Desired(desired) => {
                self.is_connected = true;
                self.is_snapshot_final |= desired.is_snapshot_final;
                if self.snapshot.is_none() {
                    self.snapshot = desired.memory_snapshot.clone();
                }
            }
            Event::Disconnected => self.is_connected = false,
            Event::Note(note) if self.notes.len() < MAX_NOTES && !self.notes.contains(note) => {
                self.notes.push(note.clone());
            }
            Event::Tidied(reports) => self.crash_reports = Some(reports.clone()),
            Event::Daemons(daemons) => self.daemons = Some(*daemons),
            Event::Diagnosed(diagnosis) => self.diagnosis = Some(diagnosis.clone()),
            Event::LogClosed(error) => {
                self.is_log_closed = true;
                self.log_error = error.clone();
            }
            Event::LogFinished => {
                self.is_log_closed = true;
                self.is_log_finished = true;
            }
            Event::OutcomeStored => self.is_stored = true,
            Event::Kill { .. } => match &mut self.step {
                ClosingStep::KeepingDaemons(checks) => *checks = ASK_DAEMONS_AT.max(*checks),
                ClosingStep::Lingering => self.step = ClosingStep::Done,
                _ => {}
            },
            _ => {}
        }
    }

    pub(super) fn handle_timeout(&mut self, timer: Timer, agenda: &mut Agenda) {
        if timer == Timer::DaemonCheck {
            agenda.push(Action::CheckDaemons);
        }
        if timer == Timer::CloseLog && !self.is_log_closed {
            let path = self.spec.log.path.display();
            self.log_error = Some(format!("{path} did not answer for {} s", LOG_TIMEOUT.as_secs()));
            agenda.push(Action::AbandonLog);
        }
    }

    pub(super) fn begin(&mut self, outcome: Outcome, now: Now, agenda: &mut Agenda) {
        agenda.timers.set(Timer::Snapshot, now, SNAPSHOT_TIMEOUT);
        // A memory kill's outcome waits for the supervisor's answer to it.
        if !outcome.ending.is_memory_kill() {
            agenda.timers.set(Timer::ExpectOutcome, now, USUAL_CLOSING);
        }
        self.outcome = Some(outcome);
        self.step = ClosingStep::AwaitingSnapshot;
    }

    /// Goes on to the next phase, if the wait of this one is over.
    pub(super) fn advance(&mut self, now: Now, agenda: &mut Agenda) {
        let Some(outcome) = &mut self.outcome else { return };
        match self.step {
            ClosingStep::AwaitingSnapshot => {
                // A supervisor answers a memory kill with what only it knows: other trees' memory.
                if outcome.ending.is_memory_kill() {
                    let may_come = self.is_connected
                        && !self.is_snapshot_final
                        && agenda.timers.is_set(Timer::Snapshot);
                    if self.snapshot.is_none() && may_come {
                        return;
                    }
                    outcome.memory_snapshot = self.snapshot.take();
                }
                agenda.timers.stop(Timer::Snapshot);
                agenda.timers.set(Timer::Tidy, now, TIDY_TIMEOUT);
                agenda.push(Action::Tidy(outcome.ending.clone().into()));
                self.step = ClosingStep::Tidying;
            }
            ClosingStep::Tidying => {
                if self.crash_reports.is_none() && agenda.timers.is_set(Timer::Tidy) {
                    return;
                }
                outcome.notes.clone_from(&self.notes);
                let crash_reports = self.crash_reports.take().unwrap_or_default();
                agenda.timers.stop(Timer::Tidy);
                agenda.timers.set(Timer::CloseLog, now, LOG_TIMEOUT);
                agenda.push(Action::CloseLog(Outcome { crash_reports, ..outcome.clone() }.into()));
                agenda.push(Action::CloseEnclosure);
                self.step = ClosingStep::ClosingLog;
            }
            ClosingStep::ClosingLog => {
                if !self.is_log_closed && agenda.timers.is_set(Timer::CloseLog) {
                    return;
                }
                outcome.log_error = self.log_error.take();
                outcome.diagnosis = self.diagnosis.take();
                agenda.timers.stop(Timer::CloseLog);
                agenda.timers.stop(Timer::ExpectOutcome);
                store(outcome, now, agenda);
                self.step = ClosingStep::Storing;
            }
            ClosingStep::Storing => {
                // No later supervisor comes for a tree that has `kill_on_parent_exit`.
                let is_unwanted = self.spec.kill_on_parent_exit && !self.is_connected;
                if self.is_stored || is_unwanted {
                    agenda.timers.stop(Timer::StoreOutcome);
                    agenda.push(Action::Disconnect);
                    agenda.push(Action::RemoveEnclosure);
                    agenda.push(Action::CheckDaemons);
                    self.step = ClosingStep::KeepingDaemons(0);
                } else if !agenda.timers.is_set(Timer::StoreOutcome) {
                    store(outcome, now, agenda);
                }
            }
            ClosingStep::KeepingDaemons(checks) => self.keep_daemons(checks, now, agenda),
            ClosingStep::Lingering if self.is_log_finished => self.step = ClosingStep::Done,
            ClosingStep::NotBegun | ClosingStep::Lingering | ClosingStep::Done => {}
        }
    }

    fn keep_daemons(&mut self, checks: u32, now: Now, agenda: &mut Agenda) {
        let checks = match self.daemons.take() {
            None => return,
            Some(Daemons::Gone) => {
                agenda.push(Action::RemoveFiles);
                self.step = ClosingStep::Lingering;
                return;
            }
            Some(Daemons::Wanted) if checks < ASK_DAEMONS_AT => 0,
            Some(Daemons::Wanted | Daemons::Unwanted) => checks.saturating_add(1),
        };
        if checks >= ASK_DAEMONS_AT {
            agenda.push(Action::StopDaemons { force: checks >= FORCE_DAEMONS_AT });
        }
        agenda.timers.set(Timer::DaemonCheck, now, DAEMON_INTERVAL);
        self.step = ClosingStep::KeepingDaemons(checks);
    }

    /// The outcome, once nothing more will be added to it.
    pub(super) fn final_outcome(&self) -> Option<&Outcome> {
        use ClosingStep::{Done, KeepingDaemons, Lingering, Storing};
        let is_final = matches!(self.step, Storing | KeepingDaemons(_) | Lingering | Done);
        self.outcome.as_ref().filter(|_| is_final)
    }

    pub(super) fn is_done(&self) -> bool {
        self.step == ClosingStep::Done
    }
}

fn store(outcome: &Outcome, now: Now, agenda: &mut Agenda) {
    agenda.push(Action::StoreOutcome(outcome.clone().into()));
    agenda.timers.set(Timer::StoreOutcome, now, STORE_RETRY);
}
