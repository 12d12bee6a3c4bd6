//! The limits that a keeper holds a tree to: time, silence, memory and hangs.

use std::time::{Duration, SystemTime};

use super::{Phase, Running};
use crate::{
    KillCause, LaunchFailure, LaunchFault, Usage,
    cause::over_limit,
    keeper::machine::{
        event::{Activity, Now, Step, TreeAction},
        hang::HangDetector,
        timers::{Agenda, Timer},
    },
};

/// cgroup v1 raises its OOM alarm before the kill, so look again this often, for this long.
const OOM_CHECK_INTERVAL: Duration = Duration::from_millis(10);
const OOM_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// How much later than the output that is told of there may have been more.
const OUTPUT_RESOLUTION: Duration = Duration::from_secs(1);

impl Running<'_> {
    pub(super) fn handle_step_timeout(&mut self, now: Now, agenda: &mut Agenda) {
        let (Phase::Spawning(step) | Phase::Running(step)) = self.phase else { return };
        let timeout = self.timeout_of(step).unwrap_or_default();
        match step {
            Step::Image => {
                let detail = format!(
                    "the image was not pulled and started within {timeout:?}; the log has the pull's output"
                );
                self.fail(LaunchFailure::new(LaunchFault::ImageUnusable, detail), now);
            }
            Step::Prolog => {
                let detail =
                    format!("the prolog ran for over {timeout:?}; its output is in the log");
                self.fail(LaunchFailure::new(LaunchFault::PrologTimedOut, detail), now);
            }
            Step::Command => {
                let evidence = format!("it ran for over {timeout:?}");
                self.kill_for(KillCause::Timeout, evidence, now, agenda);
            }
        }
    }

    pub(super) fn handle_sample(&mut self, usage: Usage, now: Now, agenda: &mut Agenda) {
        self.oom_score.handle_sample(&usage);
        self.update_oom_score(agenda);
        let used = usage.rss + usage.swap;
        self.status.usage = Usage { last_output: self.status.usage.last_output, ..usage };
        if let Some(evidence) = over_limit(used, self.spec.limits.memory) {
            self.kill_for(KillCause::MemoryLimit, evidence, now, agenda);
        }
    }

    /// Only the first output of each second is told at once, so only that one is timed.
    pub(super) fn handle_output(&mut self, at: Option<SystemTime>, now: Now, agenda: &mut Agenda) {
        let second = |at: Option<SystemTime>| {
            at?.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_secs())
        };
        if second(at) != second(self.status.usage.last_output) {
            self.status.last_output_uptime = Some(now.uptime);
            self.restart_silence_timer(now, agenda);
        }
        self.status.usage.last_output = at;
    }

    pub(super) fn restart_hang_detector(&mut self, now: Now, agenda: &mut Agenda) {
        if let Some(window) = self.spec.hung_after {
            let detector = self.hang_detector.insert(HangDetector::new(window, now.monotonic));
            agenda.timers.set(Timer::HangCheck, now, detector.check_interval());
        }
    }

    pub(super) fn handle_activity(&mut self, activity: Activity, now: Now, agenda: &mut Agenda) {
        let Some(detector) = &mut self.hang_detector else { return };
        match detector.check(activity, self.status.usage.last_output, now.monotonic) {
            Some(evidence) => self.kill_for(KillCause::Hung, evidence, now, agenda),
            None => agenda.timers.set(Timer::HangCheck, now, detector.check_interval()),
        }
    }

    pub(super) fn check_oom(&mut self, now: Now, agenda: &mut Agenda) {
        agenda.push_for_tree(TreeAction::CheckOom);
        if self.oom_expected_until.is_some_and(|until| now.monotonic < until) {
            agenda.timers.set(Timer::OomCheck, now, OOM_CHECK_INTERVAL);
        }
    }

    pub(super) fn restart_silence_timer(&self, now: Now, agenda: &mut Agenda) {
        if let Some(timeout) = self
            .spec
            .log
            .silence_timeout
            .filter(|_| self.command_started.is_some() && self.status.paused.is_none())
        {
            agenda.timers.set(Timer::Silence, now, timeout.saturating_add(OUTPUT_RESOLUTION));
        }
    }

    pub(super) fn handle_silence(&mut self, now: Now, agenda: &mut Agenda) {
        if matches!(self.phase, Phase::Spawning(_) | Phase::Running(_)) {
            let timeout = self.spec.log.silence_timeout.unwrap_or_default();
            let evidence = format!("its log was silent for over {timeout:?}");
            self.kill_for(KillCause::Silent, evidence, now, agenda);
        }
    }

    pub(super) fn handle_oom_alarm(&mut self, now: Now, agenda: &mut Agenda) {
        self.oom_expected_until = Some(now.monotonic + OOM_CHECK_PERIOD);
        self.check_oom(now, agenda);
    }
}
