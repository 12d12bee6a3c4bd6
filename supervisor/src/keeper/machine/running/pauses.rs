//! Pausing the command, and its timeouts with it.

use std::time::Duration;

use super::{Phase, Running};
use crate::{
    Pause, Paused,
    keeper::machine::{
        event::{Now, Step, TreeAction},
        timers::{Agenda, Timer},
    },
    link::PauseOrder,
};

/// How many pauses an outcome tells of.
const MAX_TOLD: usize = 20;
/// After a resume, the tree is looked at this soon, and at doubling intervals for this long.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const LOOK_PERIOD: Duration = Duration::from_secs(5);

impl Running<'_> {
    pub(super) fn handle_pause_order(&mut self, order: PauseOrder, now: Now, agenda: &mut Agenda) {
        if self.obeyed_order.replace(order.number) == Some(order.number) {
            return;
        }
        match order.pause {
            Some(pause) => self.pause(pause, now, agenda),
            None => self.resume(now, agenda),
        }
    }

    fn pause(&mut self, pause: Pause, now: Now, agenda: &mut Agenda) {
        let is_running = self.phase == Phase::Running(Step::Command) && !self.judge.is_decided();
        if !is_running || self.status.paused.is_some() {
            return;
        }
        agenda.push_for_tree(TreeAction::Pause);
        self.time_left = agenda.timers.take(Timer::Step, now);
        agenda.timers.stop(Timer::ResumeAgain);
        agenda.timers.stop(Timer::Silence);
        agenda.timers.stop(Timer::HangCheck);
        if let Some(limit) = pause.limit {
            agenda.timers.set(Timer::Pause, now, limit);
        }
        self.status.paused = Some(Paused { pause, at: now.wall, uptime: now.uptime, lasted: None });
    }

    pub(super) fn resume(&mut self, now: Now, agenda: &mut Agenda) {
        let Some(paused) = self.status.paused.take() else { return };
        agenda.push_for_tree(TreeAction::Resume);
        self.resumed = Some(now.monotonic);
        agenda.timers.set(Timer::ResumeAgain, now, FIRST_LOOK);
        agenda.timers.stop(Timer::Pause);
        let lasted = now.uptime.since(paused.uptime);
        self.status.paused_before += lasted;
        self.status.progress = self.status.progress.map(|progress| progress.delayed(lasted));
        self.pauses.drain(..self.pauses.len().saturating_sub(MAX_TOLD - 1));
        self.pauses.push(Paused { lasted: Some(lasted), ..paused });

        if let Some(left) = self.time_left.take() {
            agenda.timers.set(Timer::Step, now, left);
        }
        self.status.last_output_uptime = Some(now.uptime);
        self.restart_silence_timer(now, agenda);
        self.restart_hang_detector(now, agenda);
    }

    /// A wrapper such as `script` or `su` stops itself when it hears that its child had stopped.
    pub(super) fn resume_again(&mut self, now: Now, agenda: &mut Agenda) {
        agenda.push_for_tree(TreeAction::ResumeAgain);
        let since = self.resumed.map(|at| now.monotonic - at).filter(|since| *since < LOOK_PERIOD);
        if let Some(since) = since {
            agenda.timers.set(Timer::ResumeAgain, now, since);
        }
    }
}
