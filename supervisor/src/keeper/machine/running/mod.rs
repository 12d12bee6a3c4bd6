//! The decisions from the keeper's start until no process of the tree is left.

mod kills;
mod limits;
mod pauses;

use std::time::{Duration, Instant};

use super::{
    event::{Action, Event, Leftover, Now, Step, TreeAction},
    hang::HangDetector,
    judge::Judge,
    leftovers::{Leftovers, Verdict},
    oom_score::OomScore,
    timers::{Agenda, Timer, TimerTable},
};
use crate::{
    Ending, Exit, KillCause, LaunchFailure, LaunchFault, Outcome, Paused, ProcessUsage, Progress,
    Spec, Stage, Status, Usage, link::DesiredState, process::MAX_LISTED,
    store::KILL_RECORD_TIMEOUT,
};

/// Locking takes about a millisecond, which neither a launch nor a brief command should pay.
pub(super) const LOCK_DELAY: Duration = Duration::from_millis(100);

pub(super) const TEMP_DIR_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    OpeningLog,
    MakingTempDir,
    /// The step starts next, unless a kill or a failure comes first.
    Due(Step),
    Spawning(Step),
    Running(Step),
    /// The command has ended so, and its leftovers may finish. A kill still counts.
    Draining(Exit),
    /// Nothing more will be started, and processes may remain.
    Emptying,
    /// None remains.
    Empty,
    /// The outcome has been given out.
    Over,
}

pub(super) struct Running<'a> {
    spec: &'a Spec,
    phase: Phase,
    judge: Judge,
    status: Status,
    /// The latest request for a measurement that `status` answers.
    measurement: u64,
    requested_measurement: u64,
    oom_score: OomScore,
    oom_expected_until: Option<Instant>,
    hang_detector: Option<HangDetector>,
    command_started: Option<Now>,
    has_lost_parent: bool,
    has_asked_to_stop: bool,
    obeyed_order: Option<u64>,
    /// Of the command's timeout, during a pause.
    time_left: Option<Duration>,
    pauses: Vec<Paused>,
    resumed: Option<Instant>,
    draining: Option<Leftovers>,
    /// Those that had to be killed.
    leftovers: Vec<ProcessUsage>,
    totals: Usage,
}

impl<'a> Running<'a> {
    pub(super) fn new(spec: &'a Spec, now: Now, agenda: &mut Agenda) -> Self {
        agenda.timers.set(Timer::Prepare, now, spec.log.open_timeout);
        Self {
            spec,
            phase: Phase::OpeningLog,
            judge: Judge::new(spec.grace),
            status: Status::default(),
            measurement: 0,
            requested_measurement: 0,
            oom_score: OomScore::new(spec.limits.oom_claim),
            oom_expected_until: None,
            hang_detector: None,
            command_started: None,
            has_lost_parent: false,
            has_asked_to_stop: false,
            obeyed_order: None,
            time_left: None,
            pauses: Vec::new(),
            resumed: None,
            draining: None,
            leftovers: Vec::new(),
            totals: Usage::default(),
        }
    }

    pub(super) fn handle_event(&mut self, event: Event, now: Now, agenda: &mut Agenda) {
        match event {
            Event::Desired(desired) => self.handle_desired(*desired, now, agenda),
            Event::Disconnected => {
                // The supervisor may have died between recording a kill and sending it.
                agenda.push(Action::ReadStoredKill);
                self.has_lost_parent = self.spec.kill_on_parent_exit;
            }
            Event::Kill { kill, skip_grace } => self.kill(kill, skip_grace, now, agenda),
            Event::StoredKill(kill) => self.kill_as_stored(kill, false, now),
            Event::KillStored => agenda.timers.stop(Timer::StoreKill),
            Event::LogOpened if self.phase == Phase::OpeningLog => {
                self.phase = Phase::MakingTempDir;
                agenda.timers.set(Timer::Prepare, now, TEMP_DIR_TIMEOUT);
            }
            Event::Prepared if self.phase == Phase::MakingTempDir => {
                agenda.timers.stop(Timer::Prepare);
                self.make_due(
                    if self.spec.image.is_some() { Step::Image } else { self.first_process() },
                    agenda,
                );
            }
            Event::ImageStarted => {
                agenda.timers.stop(Timer::Step);
                self.make_due(self.first_process(), agenda);
            }
            Event::LaunchFailed(failure) => {
                agenda.timers.stop(Timer::Step);
                self.command_started = None;
                self.phase = Phase::Emptying;
                self.fail(failure, now);
            }
            Event::Spawned(pid) => {
                self.handle_spawn(pid);
                self.measure_if_requested(agenda);
                self.update_oom_score(agenda);
            }
            Event::LeaderExited { exit, remaining } => {
                self.handle_exit(exit, remaining, now, agenda)
            }
            Event::BadExports(why) => self.fail_prolog(&why, now),
            Event::Sampled { usage, measurement } => {
                self.measurement = measurement;
                self.handle_sample(*usage, now, agenda);
            }
            Event::OomAlarm => self.handle_oom_alarm(now, agenda),
            Event::Activity(activity) => self.handle_activity(activity, now, agenda),
            Event::Leftovers(found) => self.handle_leftovers(found, now, agenda),
            Event::Survivors(survivors) => self.status.usage.processes = survivors,
            // A scheduler that killed for a silent log must not then be told that the log is fresh.
            Event::Output(at) if self.status.kill.is_none() => self.handle_output(at, now, agenda),
            Event::Progress(done) => {
                self.status.progress =
                    done.map(|done| Progress::after(self.status.progress, done, now.uptime));
            }
            Event::LogOverLimit(limit) => {
                let evidence = format!("the log grew past its limit of {limit}");
                self.kill_for(KillCause::LogTooLarge, evidence, now, agenda);
            }
            Event::TreeEmpty(totals) => {
                if let Phase::Draining(exit) = self.phase {
                    self.end_command(exit, now);
                }
                self.totals = *totals;
                self.phase = Phase::Empty;
            }
            Event::LogOpened
            | Event::Prepared
            | Event::Note(_)
            | Event::Tidied(_)
            | Event::Daemons(_)
            | Event::Output(_)
            | Event::Diagnosed(_)
            | Event::LogClosed(_)
            | Event::LogFinished
            | Event::OutcomeStored => {}
        }
    }

    pub(super) fn handle_timeout(&mut self, timer: Timer, now: Now, agenda: &mut Agenda) {
        match timer {
            Timer::Prepare if self.phase == Phase::MakingTempDir => {
                let detail = format!(
                    "the temporary directory was not made within {TEMP_DIR_TIMEOUT:?}; \
                     check the disk that it is on"
                );
                self.fail(LaunchFailure::of_host(detail), now);
            }
            Timer::Prepare => {
                let path = self.spec.log.path.display();
                let timeout = self.spec.log.open_timeout;
                let detail =
                    format!("{path}, or the directory of users, did not answer in {timeout:?}");
                self.fail(LaunchFailure::new(LaunchFault::LogUnusable, detail), now);
            }
            Timer::Step => self.handle_step_timeout(now, agenda),
            Timer::Silence => self.handle_silence(now, agenda),
            Timer::Pause => self.resume(now, agenda),
            Timer::ResumeAgain => self.resume_again(now, agenda),
            Timer::KillRound => self.kill_round(now, agenda),
            Timer::OomCheck => self.check_oom(now, agenda),
            Timer::HangCheck => agenda.push_for_tree(TreeAction::CheckActivity),
            Timer::LeftoverCheck => agenda.push_for_tree(TreeAction::CheckLeftovers),
            Timer::LockMemory => agenda.push(Action::LockMemory),
            Timer::StoreKill
            | Timer::ExpectOutcome
            | Timer::Snapshot
            | Timer::Tidy
            | Timer::DaemonCheck
            | Timer::CloseLog
            | Timer::StoreOutcome => {}
        }
    }

    /// Takes the next step that nothing is waited for any more. Returns the outcome, once.
    pub(super) fn advance(&mut self, now: Now, agenda: &mut Agenda) -> Option<Outcome> {
        if self.has_lost_parent {
            self.has_lost_parent = false;
            self.kill_for(KillCause::Shutdown, "the agent is gone".into(), now, agenda);
        }
        // A cause reaches the disk before any signal, so that it survives this keeper's death.
        if agenda.timers.is_set(Timer::StoreKill) {
            return None;
        }
        match self.phase {
            Phase::OpeningLog | Phase::MakingTempDir | Phase::Due(_) if self.judge.is_decided() => {
                agenda.timers.stop(Timer::Prepare);
                self.phase = Phase::Emptying;
            }
            Phase::Due(step) => self.start(step, now, agenda),
            Phase::Draining(exit) if self.judge.is_decided() => self.end_command(exit, now),
            Phase::Empty => return Some(self.finish(now, agenda)),
            _ => {}
        }
        self.schedule_signals(now, agenda);
        None
    }

    pub(super) fn awaits_empty_tree(&self) -> bool {
        matches!(self.phase, Phase::Running(_) | Phase::Draining(_) | Phase::Emptying)
    }

    pub(super) fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    pub(super) fn status(&self) -> &Status {
        &self.status
    }

    pub(super) fn measurement(&self) -> u64 {
        self.measurement
    }

    fn handle_desired(&mut self, desired: DesiredState, now: Now, agenda: &mut Agenda) {
        self.oom_score.handle_desired(&desired);
        self.update_oom_score(agenda);
        if let Some(kill) = desired.kill {
            if !desired.is_kill_recorded && !self.judge.is_decided() {
                agenda.push(Action::StoreKill(kill.clone()));
                // The signal waits for a slow disk only once.
                if !desired.is_disk_slow {
                    agenda.timers.set(Timer::StoreKill, now, KILL_RECORD_TIMEOUT);
                }
            }
            self.kill_as_stored(kill, desired.skip_grace, now);
        }
        if let Some(order) = desired.pause_order {
            self.handle_pause_order(order, now, agenda);
        }
        self.requested_measurement = desired.measurement;
        self.measure_if_requested(agenda);
    }

    fn update_oom_score(&mut self, agenda: &mut Agenda) {
        if self.awaits_empty_tree()
            && let Some(score) = self.oom_score.take_change()
        {
            agenda.push_for_tree(TreeAction::SetOomScore(score));
        }
    }

    fn measure_if_requested(&self, agenda: &mut Agenda) {
        if self.status.pid.is_some() && self.requested_measurement != self.measurement {
            agenda.push_for_tree(TreeAction::Measure(self.requested_measurement));
        }
    }

    fn first_process(&self) -> Step {
        if self.spec.prolog.is_some() { Step::Prolog } else { Step::Command }
    }

    fn make_due(&mut self, step: Step, agenda: &mut Agenda) {
        // A kill that its caller has been promised is on the disk, but perhaps not yet here.
        agenda.push(Action::ReadStoredKill);
        self.phase = Phase::Due(step);
    }

    fn start(&mut self, step: Step, now: Now, agenda: &mut Agenda) {
        if step == self.first_process() {
            agenda.timers.set(Timer::LockMemory, now, LOCK_DELAY);
            self.restart_hang_detector(now, agenda);
        }
        if let Some(timeout) = self.timeout_of(step) {
            agenda.timers.set(Timer::Step, now, timeout);
        }
        if step == Step::Command {
            self.command_started = Some(now);
            self.restart_silence_timer(now, agenda);
        }
        self.phase = Phase::Spawning(step);
        agenda.push(Action::Start(step, self.oom_score.for_start()));
    }

    fn timeout_of(&self, step: Step) -> Option<Duration> {
        match step {
            Step::Image => self.spec.image.as_ref().map(|image| image.timeout),
            Step::Prolog => self.spec.prolog.as_ref().map(|prolog| prolog.timeout),
            Step::Command => self.spec.timeout,
        }
    }

    fn handle_spawn(&mut self, pid: u32) {
        let Phase::Spawning(step) = self.phase else { return };
        self.phase = Phase::Running(step);
        self.status.pid = Some(pid);
        self.status.started = self.command_started.map(|started| started.wall);
        self.status.started_uptime = self.command_started.map(|started| started.uptime);
        if step == Step::Command && self.status.stage == Stage::Preparing {
            self.status.stage = Stage::Running;
        }
    }

    fn handle_exit(
        &mut self,
        exit: Exit,
        remaining: Vec<ProcessUsage>,
        now: Now,
        agenda: &mut Agenda,
    ) {
        self.resume(now, agenda);
        agenda.timers.stop(Timer::Step);
        match self.phase {
            Phase::Running(Step::Prolog) => {
                self.make_due(Step::Command, agenda);
                if exit == Exit::Code(0) {
                    agenda.push_for_tree(TreeAction::ReadExports);
                } else {
                    self.fail_prolog(
                        &format!("it ended with {exit}; its output is in the log"),
                        now,
                    );
                }
            }
            Phase::Running(Step::Command) if self.judge.is_decided() => self.end_command(exit, now),
            Phase::Running(Step::Command) if self.spec.leftover_timeout.is_zero() => {
                self.leftovers = remaining;
                self.end_command(exit, now);
            }
            Phase::Running(Step::Command) => {
                self.phase = Phase::Draining(exit);
                self.status.has_exited = true;
                self.draining = Some(Leftovers::new(self.spec.leftover_timeout, now.monotonic));
                agenda.timers.set_at(Timer::LeftoverCheck, now.monotonic);
            }
            _ => {}
        }
    }

    fn handle_leftovers(&mut self, mut found: Vec<Leftover>, now: Now, agenda: &mut Agenda) {
        let (Phase::Draining(exit), Some(draining)) = (self.phase, &mut self.draining) else {
            return;
        };
        let verdict = draining.check(&found, self.status.usage.last_output, now.monotonic);
        match verdict {
            Verdict::CheckAgainAt(at) => return agenda.timers.set_at(Timer::LeftoverCheck, at),
            Verdict::KillFirst(first, at) => {
                found.retain(|leftover| first.contains(&leftover.id));
                self.note_killed(found);
                agenda.push(Action::KillLeftovers(first));
                return agenda.timers.set_at(Timer::LeftoverCheck, at);
            }
            // A failure keeps its own status, which says more.
            Verdict::Unfinished(work) if exit == Exit::Code(0) => {
                let timeout = self.spec.leftover_timeout;
                let evidence = format!(
                    "{work} {timeout:?} after the command exited; \
                     make the command wait for it, or stop it"
                );
                self.kill_for(KillCause::OutputIncomplete, evidence, now, agenda);
            }
            Verdict::Unfinished(_) | Verdict::Kill => {}
        }
        self.note_killed(found);
        self.end_command(exit, now);
    }

    fn note_killed(&mut self, killed: Vec<Leftover>) {
        self.leftovers.extend(killed.into_iter().map(|leftover| leftover.usage));
        self.leftovers.truncate(MAX_LISTED);
    }

    fn end_command(&mut self, exit: Exit, now: Now) {
        self.judge.handle_exit(exit, now.monotonic);
        self.status.stage = Stage::Ending;
        self.phase = Phase::Emptying;
    }

    fn finish(&mut self, now: Now, agenda: &mut Agenda) -> Outcome {
        self.resume(now, agenda);
        self.phase = Phase::Over;
        agenda.timers = TimerTable::default();
        let unseen = || Ending::Lost("the command's exit status could not be collected".into());
        let run_time = self.command_started.map(|started| now.monotonic - started.monotonic);
        Outcome {
            ending: self.judge.ending().unwrap_or_else(unseen),
            started: self.command_started.map(|started| started.wall),
            ended: now.wall,
            ended_uptime: Some(now.uptime),
            run_time: run_time.unwrap_or_default().saturating_sub(self.status.paused_before),
            pauses: self.pauses.clone(),
            usage: Usage { last_output: self.status.usage.last_output, ..self.totals.clone() },
            leftovers: self.leftovers.clone(),
            notes: Vec::new(),
            crash_reports: Vec::new(),
            memory_snapshot: None,
            log_error: None,
            diagnosis: None,
        }
    }
}
