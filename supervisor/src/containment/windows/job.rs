//! Containment in a job object.

use std::{env, io, os::windows::process::CommandExt, process::Command, sync::Arc};

use super::roster::Roster;
use crate::{
    Bytes, Error, Kill, KillCause,
    containment::{Accounted, Container, Departed, MARKER, OomWatch, Seen, Sign},
    process::Process,
    win32::{
        job::{Job, Message},
        process::{CREATE_NO_WINDOW, CREATE_SUSPENDED, Handle},
    },
};

#[derive(Clone)]
pub(super) struct JobObject {
    job: Arc<Job>,
    roster: Arc<Roster>,
    limit: Option<Bytes>,
}

/// Puts a process that never runs in a job. That fails below a job that allows no nesting.
/// `marker` lets a successor find the process, if this one dies before it has killed it.
pub(super) fn try_one(marker: &str) -> io::Result<()> {
    let mut child = Command::new(env::current_exe()?)
        .env(MARKER, marker)
        .creation_flags(CREATE_SUSPENDED | CREATE_NO_WINDOW)
        .spawn()?;
    let assigned = Job::new().and_then(|job| job.assign(&Handle::of_child(&child)?));
    let _ = child.kill();
    assigned
}

impl JobObject {
    pub(super) fn new(
        limit: Option<Bytes>,
        call: impl Fn(Sign) + Send + 'static,
    ) -> io::Result<Self> {
        let container = Self { job: Job::new()?.into(), roster: Arc::default(), limit };
        let listener = container.clone();
        container.job.listen(move |message| match message {
            // At once, so that a brief process is counted too.
            Message::Joined(pid) => listener.enrol(pid),
            Message::Left => call(Sign::MemberEnded),
            Message::OverLimit => call(Sign::OomAlarm),
        })?;
        // Where this is refused, the keeper's samples enforce the limit alone.
        let _ = limit.map(|limit| container.job.warn_above(limit));
        Ok(container)
    }

    fn enrol(&self, pid: u32) {
        let mut book = self.roster.open();
        // The id may have gone to a stranger since the job named it.
        if book.find(pid).is_none()
            && let Some(process) = Process::read(pid).filter(|found| self.job.holds(&found.handle))
        {
            book.add(process);
        }
    }
}

impl Container for JobObject {
    fn admit(&self, process: Process) -> io::Result<()> {
        self.job.assign(&process.handle)?;
        self.roster.open().add_leader(process);
        Ok(())
    }

    fn members(&self) -> Vec<Process> {
        // In this order, so that a process cannot start another and end between the two.
        let ended = self.roster.open().ended();
        self.job.pids().into_iter().for_each(|pid| self.enrol(pid));
        self.roster.open().call_roll(&ended)
    }

    fn memory(&self) -> Option<Accounted> {
        None
    }

    fn watch_oom(&self, _limit: Option<Bytes>) -> Box<dyn OomWatch> {
        Box::new(self.clone())
    }

    fn departed(&self) -> Departed {
        self.roster.open().departed
    }

    fn ask_to_stop(&self) {
        self.roster.open().send_break();
    }

    fn kill(&self) {
        self.job.terminate();
    }

    fn kill_harder(&self) {
        self.members().iter().for_each(Process::kill);
    }

    /// For a member that has shut even its own account out, and so was never listed.
    fn remove(&self) -> Result<(), Error> {
        self.job.terminate();
        Ok(())
    }
}

impl OomWatch for JobObject {
    /// The peak also shows a process that ended before its notification was read.
    fn check(&mut self, _seen: Seen<'_>) -> Option<Kill> {
        let peak = self.job.peak_commit();
        self.limit.filter(|limit| peak > *limit).map(|limit| {
            let evidence = format!("the frame committed {peak}, over its limit of {limit}");
            Kill::new(KillCause::FrameOverboard, "the frame's job object", evidence)
        })
    }
}
