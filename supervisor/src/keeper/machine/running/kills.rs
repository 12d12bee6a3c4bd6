//! Taking a kill or a failure, and the signals that follow.

use std::time::Duration;

use super::{Phase, Running};
use crate::{
    Kill, KillCause, LaunchFailure, LaunchFault, Stage,
    cause::KEEPER,
    keeper::machine::{
        event::{Action, Now, Step, TreeAction},
        timers::{Agenda, Timer},
    },
    store::KILL_RECORD_TIMEOUT,
};

/// The pause between rounds of SIGKILL doubles from the first of these to the second.
const MIN_KILL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_KILL_INTERVAL: Duration = Duration::from_secs(1);

impl Running<'_> {
    /// Takes a kill that the keeper itself decides on.
    pub(super) fn kill_for(
        &mut self,
        cause: KillCause,
        evidence: String,
        now: Now,
        agenda: &mut Agenda,
    ) {
        let skip_grace = cause == KillCause::Shutdown;
        self.kill(
            Kill { cause, by: KEEPER.into(), evidence, at: now.wall },
            skip_grace,
            now,
            agenda,
        );
    }

    /// Takes a kill whose cause has yet to be written to the disk.
    pub(super) fn kill(&mut self, kill: Kill, skip_grace: bool, now: Now, agenda: &mut Agenda) {
        if !self.judge.is_decided() {
            agenda.push(Action::StoreKill(kill.clone()));
            agenda.timers.set(Timer::StoreKill, now, KILL_RECORD_TIMEOUT);
        }
        self.kill_as_stored(kill, skip_grace, now);
    }

    pub(super) fn kill_as_stored(&mut self, kill: Kill, skip_grace: bool, now: Now) {
        // A pull has no work to save.
        let skip_grace = skip_grace || self.phase == Phase::Spawning(Step::Image);
        if let Some(kill) = self.judge.handle_kill(kill, skip_grace, now.monotonic) {
            self.status.kill = Some(kill.clone());
            self.status.stage = Stage::Ending;
        }
    }

    pub(super) fn fail(&mut self, failure: LaunchFailure, now: Now) {
        self.judge.handle_failure(failure, now.monotonic);
        self.status.stage = Stage::Ending;
    }

    pub(super) fn fail_prolog(&mut self, why: &str, now: Now) {
        let detail = format!("the prolog failed: {why}");
        self.fail(LaunchFailure::new(LaunchFault::PrologFailed, detail), now);
    }

    /// Begins the grace period, and keeps the first SIGKILL at the time that the judge has set.
    pub(super) fn schedule_signals(&mut self, now: Now, agenda: &mut Agenda) {
        let Some(force_at) = self.judge.force_at() else { return };
        if self.status.forced.is_some() {
            return;
        }
        // A process that is still being spawned would miss the signal.
        let can_hear = !matches!(self.phase, Phase::Spawning(_));
        if force_at > now.monotonic && can_hear && !self.has_asked_to_stop {
            self.has_asked_to_stop = true;
            self.resume(now, agenda);
            agenda.push_for_tree(TreeAction::AskToStop);
        }
        agenda.timers.set_at(Timer::KillRound, force_at);
    }

    pub(super) fn kill_round(&mut self, now: Now, agenda: &mut Agenda) {
        agenda.push_for_tree(TreeAction::Kill);
        // Only now, so that a tree that was paused for its growth does not grow again.
        self.resume(now, agenda);
        if self.status.forced.is_some() {
            // Something has survived a round: it has left the enclosure, or is stuck.
            agenda.push_for_tree(TreeAction::KillHarder);
        }
        self.status.forced.get_or_insert(now.wall);
        self.status.forced_uptime.get_or_insert(now.uptime);
        let waited = self.judge.force_at().map(|since| now.monotonic - since).unwrap_or_default();
        agenda.timers.set(
            Timer::KillRound,
            now,
            waited.clamp(MIN_KILL_INTERVAL, MAX_KILL_INTERVAL),
        );
    }
}
