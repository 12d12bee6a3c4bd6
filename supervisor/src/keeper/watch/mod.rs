//! From spawning the first process until none of its tree is left.

mod steps;

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant, SystemTime},
};

use steps::{Leader, Step};

use super::{
    inbox::{Event, Inbox, KEEPER},
    judge::Judge,
    log::{Log, Opened},
    meter::Sample,
    progress::Progress,
    sampler::Sampler,
    spawn::{self, Launcher},
};
use crate::{
    Ending, Kill, KillCause, LaunchFailure, LaunchFault, Outcome, ProcessUsage, Spec, Stage,
    containment::{Container, OomWatch, Seen},
    process::{self, Process},
    store::{AttemptDir, DISK_PATIENCE, Order, Started},
};

/// cgroup v1 raises its alarm before the kill, so look again this often, for this long.
const OOM_RECHECK: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));
/// The shortest and the longest pause between rounds of SIGKILL.
const KILL_ROUND: (Duration, Duration) = (Duration::from_millis(2), Duration::from_secs(1));

pub(super) fn watch<L>(
    inbox: &mut Inbox,
    dir: &AttemptDir,
    order: &Order<L>,
    log: &Log,
    opened: Opened,
    container: Arc<dyn Container>,
) -> Outcome {
    match Watch::start(inbox, dir, order, log, opened, container) {
        Ok(watch) => watch.until_empty(),
        Err(failure) => Outcome::new(Ending::NotStarted(failure)),
    }
}

/// Puts the cause on the disk before any signal. A disk that is full or hung does not stop the kill.
fn record(dir: AttemptDir, kill: Kill) {
    let (finished, wait) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        if dir.kill().read().ok().flatten().as_ref() != Some(&kill) {
            let _ = dir.kill().write(&kill);
        }
        drop(finished);
    });
    let _ = wait.recv_timeout(DISK_PATIENCE);
}

struct Watch<'a> {
    inbox: &'a mut Inbox,
    dir: &'a AttemptDir,
    spec: &'a Spec,
    log: &'a Log,
    container: Arc<dyn Container>,
    oom: Box<dyn OomWatch>,
    oom_expected_until: Option<Instant>,
    oom_score_adj: i32,
    progress: Option<Progress>,
    sampler: Sampler,
    judge: Judge,
    step: Step<'a>,
    leader: Leader,
    /// When the current step has run for too long.
    deadline: Option<Instant>,
    has_children: bool,
    leftovers: Vec<ProcessUsage>,
    next_kill_round: Option<Instant>,
}

impl<'a> Watch<'a> {
    fn start<L>(
        inbox: &'a mut Inbox,
        dir: &'a AttemptDir,
        order: &'a Order<L>,
        log: &'a Log,
        opened: Opened,
        container: Arc<dyn Container>,
    ) -> Result<Self, LaunchFailure> {
        let failure =
            |error: &dyn std::fmt::Display| LaunchFailure::new(LaunchFault::SpawnFailed, error);
        let spec = &order.spec;
        let record = Started { at: SystemTime::now(), log_inode: opened.inode };
        dir.started().write(&record).map_err(|error| failure(&error))?;
        let sampler = Sampler::start(container.clone(), spec.memory_limit, inbox.mailbox());
        let mut watch = Self {
            sampler: sampler.map_err(|error| failure(&error))?,
            oom: container.watch_oom(spec.memory_limit),
            oom_expected_until: None,
            oom_score_adj: 0,
            progress: spec.hung_after.map(|window| Progress::new(window, Instant::now())),
            judge: Judge::new(spec.grace),
            step: Step::Abandoned,
            leader: Leader::Gone,
            deadline: None,
            has_children: false,
            leftovers: Vec::new(),
            next_kill_round: None,
            inbox,
            dir,
            spec,
            log,
            container: container.clone(),
        };
        watch.begin(Launcher { spec, dir, marker: &order.site.name, log: opened, container });
        Ok(watch)
    }

    fn until_empty(mut self) -> Outcome {
        while self.has_children || !self.container.members().is_empty() {
            self.kill_if_due();
            let oom_recheck = self.oom_expected_until.map(|_| Instant::now() + OOM_RECHECK.0);
            let timers = [
                self.next_kill_round.or(self.judge.force_at()),
                self.progress.as_ref().map(Progress::next_look),
                self.deadline,
                oom_recheck,
            ];
            match self.inbox.next_or_alarm(timers.into_iter().flatten().min(), Some(&*self.oom)) {
                Some(event) => self.handle(event),
                None if oom_recheck.is_some() => {
                    self.oom_expected_until.take_if(|until| *until < Instant::now());
                    self.check_oom(Seen::Nothing);
                }
                None => {}
            }
            self.end_if_overdue();
            self.kill_if_hung();
        }

        let unseen = || Ending::Lost("the command's exit status could not be collected".into());
        let mut outcome = Outcome::new(self.judge.ending().unwrap_or_else(unseen));
        if let Step::Command { started } = self.step {
            (outcome.started, outcome.run_time) = (Some(started.0), started.1.elapsed());
        }
        (outcome.usage, outcome.leftovers) = (self.sampler.finish(), self.leftovers);
        let status = &self.inbox.control.news().status;
        outcome.usage.last_output = match status.kill {
            Some(_) => status.usage.last_output,
            None => self.log.last_output(),
        };
        outcome
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Spawned(spawned) => self.spawned(spawned),
            Event::ChildEnded => self.reap(),
            Event::Kill { kill, hurry } => self.request_kill(kill, hurry),
            Event::OomAlarm => {
                self.oom_expected_until = Some(Instant::now() + OOM_RECHECK.1);
                self.check_oom(Seen::Nothing);
            }
            Event::Sampled(sample) => self.sampled(*sample),
            Event::Measure(number) if number != self.inbox.control.news().measurement => {
                self.sampler.ask(number);
            }
            Event::OomScore(score) if score != self.oom_score_adj => {
                self.oom_score_adj = score;
                let members = self.container.members();
                self.steer_oom_killer(&members);
                // An inferred kill is judged by the score, and may come before the next sample.
                self.check_oom(Seen::Members(&members));
            }
            Event::Output => self.note_output(),
            Event::Measure(_) | Event::OomScore(_) | Event::LogOpened(_) | Event::LogClosed => {}
        }
    }

    fn sampled(&mut self, Sample { mut usage, members, answers }: Sample) {
        self.check_oom(Seen::Members(&members));
        if self.oom_score_adj > 0 {
            // One that was forking last time has the old score.
            self.steer_oom_killer(&members);
        }
        let used = usage.rss + usage.swap;
        if let Some(limit) = self.spec.memory_limit.filter(|limit| used > *limit) {
            let evidence = format!("the frame held {used}, over its limit of {limit}");
            self.request_kill(Kill::new(KillCause::FrameOverboard, KEEPER, evidence), true);
        }
        let known = self.inbox.control.news();
        usage.last_output = known.status.usage.last_output;
        if (&usage, answers) != (&known.status.usage, known.measurement) {
            let news = self.inbox.control.news_mut();
            (news.status.usage, news.measurement) = (usage, answers);
        }
    }

    /// A scheduler that killed for a silent log must not then be told that the log is fresh.
    fn note_output(&mut self) {
        let status = &mut self.inbox.control.news_mut().status;
        if status.kill.is_none() {
            status.usage.last_output = self.log.last_output();
        }
    }

    fn reap(&mut self) {
        // A failed spawn reaps its own child.
        let exit;
        (exit, self.has_children) = match &mut self.leader {
            Leader::Spawning => return,
            Leader::Running(child) => spawn::reap(Some(child)),
            Leader::Gone => spawn::reap(None),
        };
        let Some(exit) = exit else { return };

        // The kernel counts an OOM kill before it signals, so one that caused this exit shows now.
        self.check_oom(Seen::Exit { exit, largest: self.container.departed().largest });
        self.leader_ended(exit);
    }

    fn steer_oom_killer(&self, members: &[Process]) {
        let score = self.oom_score_adj.max(spawn::usual_oom_score_adj());
        for member in members {
            member.set_oom_score_adj(score);
        }
    }

    fn check_oom(&mut self, seen: Seen<'_>) {
        if let Some(kill) = self.oom.check(seen) {
            self.decide(kill, true);
        }
    }

    fn request_kill(&mut self, kill: Kill, hurry: bool) {
        // Whatever has already happened came first. Reaping a prolog would start the command.
        if matches!(self.step, Step::Command { .. }) {
            self.reap();
        }
        self.check_oom(Seen::Nothing);
        self.decide(kill, hurry);
    }

    fn decide(&mut self, kill: Kill, hurry: bool) {
        let now = Instant::now();
        let Some(kill) = self.judge.handle_kill(kill, hurry, now).cloned() else { return };
        if self.inbox.recorded.as_ref() != Some(&kill) {
            record(self.dir.clone(), kill.clone());
        }
        self.note_output();
        let status = &mut self.inbox.control.news_mut().status;
        (status.kill, status.stage) = (Some(kill), Stage::Ending);

        if self.judge.force_at().is_some_and(|at| at > now) {
            self.container.ask_to_stop();
        }
    }

    fn kill_if_hung(&mut self) {
        let now = Instant::now();
        let Some(progress) = self.progress.as_mut().filter(|progress| progress.next_look() <= now)
        else {
            return;
        };
        if let Some(kill) = progress.look(&self.container.members(), self.log.last_output(), now) {
            self.progress = None;
            self.request_kill(kill, false);
        }
    }

    fn kill_if_due(&mut self) {
        let now = Instant::now();
        let Some(since) = self.judge.force_at() else { return };
        if self.next_kill_round.unwrap_or(since) > now {
            return;
        }
        self.container.kill();
        self.inbox.control.news_mut().status.forced.get_or_insert_with(SystemTime::now);
        if self.next_kill_round.is_some() {
            // Still here: perhaps one has left the container, or is stuck.
            self.container.kill_harder();
            let survivors = process::describe(&self.container.members());
            self.inbox.control.news_mut().status.usage.processes = survivors;
        }
        self.next_kill_round = Some(now + (now - since).clamp(KILL_ROUND.0, KILL_ROUND.1));
    }
}
