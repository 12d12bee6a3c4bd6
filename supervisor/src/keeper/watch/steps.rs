//! The processes that a keeper starts, one after the other: the prolog, then the command.

use std::{
    ffi::OsString,
    io,
    time::{Instant, SystemTime},
};

use super::Watch;
use crate::{
    Ending, Exit, Kill, KillCause, LaunchFailure, LaunchFault, Stage,
    keeper::{
        exports::Exports,
        inbox::KEEPER,
        spawn::{Child, Launch, Launcher},
    },
    process::{self, Process},
};

/// Which of the two the tree's leader is.
pub(super) enum Step<'a> {
    /// With what it takes to start the command.
    Prolog(Launcher<'a>, Exports),
    Command {
        started: (SystemTime, Instant),
    },
    /// The command will not be started.
    Abandoned,
}

/// The process whose end decides what comes next.
pub(super) enum Leader {
    Spawning,
    Running(Child),
    Gone,
}

impl<'a> Watch<'a> {
    pub(super) fn begin(&mut self, launcher: Launcher<'a>) {
        let Some(prolog) = &self.spec.prolog else {
            return self.start_command(launcher, Vec::new());
        };
        let launch = Exports::new(self.dir).and_then(|exports| {
            let launch = launcher.prolog(prolog, &exports);
            self.step = Step::Prolog(launcher, exports);
            launch
        });
        self.deadline = Instant::now().checked_add(prolog.timeout);
        self.spawn(launch);
    }

    pub(super) fn spawned(&mut self, spawned: Result<Child, LaunchFailure>) {
        let child = match spawned {
            Ok(child) => child,
            Err(failure) => {
                (self.leader, self.step) = (Leader::Gone, Step::Abandoned);
                self.fail(failure);
                return self.reap();
            }
        };
        let pid = child.pid();
        self.leader = Leader::Running(child);
        if let Some(leader) = Process::read(pid) {
            // Only one of several ways to find the tree if this keeper dies.
            let _ = self.dir.leader().write(&leader.id);
        }
        self.note_output();
        let status = &mut self.inbox.control.news_mut().status;
        status.pid = Some(pid);
        if let Step::Command { started } = self.step {
            status.started = Some(started.0);
            if status.stage == Stage::Preparing {
                status.stage = Stage::Running;
            }
        }
        self.reap();
    }

    pub(super) fn leader_ended(&mut self, exit: Exit) {
        (self.leader, self.deadline) = (Leader::Gone, None);
        match std::mem::replace(&mut self.step, Step::Abandoned) {
            Step::Prolog(launcher, exports) => self.prolog_ended(exit, launcher, exports),
            Step::Abandoned => {}
            command => {
                self.step = command;
                self.judge.handle_exit(exit, Instant::now());
                if matches!(self.judge.ending(), Some(Ending::Exited(_))) {
                    self.leftovers = process::describe(&self.container.members());
                }
                self.inbox.control.news_mut().status.stage = Stage::Ending;
            }
        }
    }

    pub(super) fn end_if_overdue(&mut self) {
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_none() {
            return;
        }
        match (&self.step, &self.spec.prolog, self.spec.timeout) {
            (Step::Prolog(..), Some(prolog), _) => {
                let detail = format!(
                    "the prolog ran for over {:?}; its output is in the log",
                    prolog.timeout
                );
                self.fail(LaunchFailure::new(LaunchFault::PrologTimedOut, detail));
            }
            (Step::Command { .. }, _, Some(timeout)) => {
                let evidence = format!("it ran for over {timeout:?}");
                self.request_kill(Kill::new(KillCause::FrameTimedOut, KEEPER, evidence), false);
            }
            _ => {}
        }
    }

    fn prolog_ended(&mut self, exit: Exit, launcher: Launcher<'a>, exports: Exports) {
        // A kill that has been acknowledged is on the disk, though perhaps not yet in the inbox.
        if let Ok(Some(kill)) = self.dir.kill().read() {
            self.decide(kill, false);
        }
        let exported = match exit {
            Exit::Code(0) => exports.read(),
            _ => Err(format!("it ended with {exit}; its output is in the log")),
        };
        match exported {
            _ if self.judge.is_decided() => {}
            Ok(exported) => self.start_command(launcher, exported),
            Err(why) => self.fail(LaunchFailure::new(
                LaunchFault::PrologFailed,
                format!("the prolog failed: {why}"),
            )),
        }
    }

    fn start_command(&mut self, launcher: Launcher<'a>, exported: Vec<(OsString, OsString)>) {
        let now = Instant::now();
        self.step = Step::Command { started: (SystemTime::now(), now) };
        self.deadline = self.spec.timeout.and_then(|timeout| now.checked_add(timeout));
        self.spawn(launcher.command(exported));
    }

    fn spawn(&mut self, launch: io::Result<Launch>) {
        (self.leader, self.has_children) = (Leader::Spawning, true);
        match launch {
            Ok(launch) => self.sampler.spawn(launch),
            Err(cause) => self.spawned(Err(LaunchFailure::new(LaunchFault::SpawnFailed, cause))),
        }
    }

    fn fail(&mut self, failure: LaunchFailure) {
        self.judge.handle_failure(failure, Instant::now());
        self.inbox.control.news_mut().status.stage = Stage::Ending;
    }
}
