//! Following a job for the person, or the script, that is waiting for it.
//!
//! This side hears the updates and the signals, and waits for nothing else. The [`Report`] and the
//! journal each have a spool.

use std::time::Duration;

use anyhow::{Result, bail};
use framewarden_proto::v1::{SubmitJobResponse, submit_job_response::Event};
use tokio::{sync::oneshot, time::sleep};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use super::{
    StopSignals,
    executor::Killing,
    output::{say, warn, warning},
    report::Report,
    spool::Spool,
};
use crate::{
    net,
    stub::{Job, Journal},
    text::count,
};

/// How often a full spool is looked at.
const FULL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the summary waits to learn whether the journal is whole.
const JOURNAL_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Progress {
    report: Spool<Report>,
    /// `None` if there is none, or once it has failed.
    journal: Spool<Option<Journal>>,
    /// Whether there is anything to sum up.
    has_followed: bool,
}

impl Progress {
    /// For a job that is about to be submitted. `None` if `resume` leaves nothing to run.
    pub(super) fn of_new_job(job: &mut Job, resume: bool, json: bool) -> Result<Option<Self>> {
        job.warning().into_iter().for_each(warn);
        if resume {
            let (passed, all) = Journal::resume(job)?;
            match passed {
                0 => say("No frame of this command has passed yet, so all run."),
                _ => say(&format!("{passed} of {} passed before.", count(all, "frame"))),
            }
            if passed == all {
                return Ok(None);
            }
        }
        Self::with(json, Some(Journal::of(job))).map(Some)
    }

    pub(super) fn new(json: bool) -> Result<Self> {
        Self::with(json, None)
    }

    fn with(json: bool, journal: Option<Journal>) -> Result<Self> {
        Ok(Self {
            report: Spool::start("output", Report::new(json))?,
            journal: Spool::start("journal", journal)?,
            has_followed: false,
        })
    }

    pub(super) fn note(&self, line: String) {
        self.report.push(move |report| report.note(&line));
    }

    pub(super) fn warn_later<F: Future<Output = Option<String>>>(
        &self,
        text: F,
    ) -> impl Future<Output = ()> + use<F> {
        let report = self.report.clone();
        async move {
            if let Some(text) = text.await {
                report.push(move |report| report.note(&warning(&text)));
            }
        }
    }

    /// Call this once the job is accepted, so that one that never ran leaves what passed before.
    /// The future only says when it is done.
    pub(super) fn begin_journal(&self) -> impl Future<Output = ()> + use<> {
        let (sender, begun) = oneshot::channel::<()>();
        self.write_journal(move |journal| {
            let _until_done = sender;
            journal.begin()
        });
        async { drop(begun.await) }
    }

    /// A job on other machines can run although its logs' folder is not this one's to write.
    fn write_journal(&self, write: impl FnOnce(&Journal) -> Result<()> + Send + 'static) {
        let report = self.report.clone();
        self.journal.push(move |journal| {
            if let Some(Err(error)) = journal.as_ref().map(write) {
                *journal = None;
                report.push(move |report| report.note(&warning(&format!("{error:#}"))));
            }
        });
    }

    /// Returns the exit code for a signal, if one came. The first calls `cancel`, and a second stops
    /// the wait. Without `cancel` the first does.
    pub(super) async fn follow(
        &mut self,
        mut updates: impl Stream<Item = Result<SubmitJobResponse, Status>> + Unpin,
        stop: &mut StopSignals,
        cancel: Option<&dyn Fn()>,
    ) -> Result<Option<u8>> {
        let _killing = Killing::begin();
        self.has_followed = true;
        // One may have come while the job was being submitted.
        if let Some(cancel) = cancel.filter(|_| stop.exit_code().is_some()) {
            cancel();
        }
        loop {
            // The stub then starts no more of its frames. A cancelled job has few updates left.
            let is_full =
                (self.report.is_full() || self.journal.is_full()) && stop.exit_code().is_none();
            tokio::select! {
                message = updates.next(), if !is_full => match message {
                    Some(Ok(message)) => if self.take(message) { break },
                    Some(Err(status)) => bail!("lost the stub: {}", net::describe(&status)),
                    None => bail!("the stub stopped before the job ended"),
                },
                () = sleep(FULL_INTERVAL), if is_full => {}
                () = stop.next() => {
                    let Some(cancel) = cancel.filter(|_| !stop.is_repeated()) else { break };
                    self.note("Stopping: killing the running frames. Interrupt again not to wait.".into());
                    cancel();
                }
            }
        }
        Ok(stop.exit_code())
    }

    /// Returns whether the job has ended.
    fn take(&self, message: SubmitJobResponse) -> bool {
        if let Some(Event::AttemptEnded(end)) = &message.event
            && end.verdict.is_none()
        {
            let frames = end.frames.clone();
            self.write_journal(move |journal| journal.passed(&frames));
        }
        let has_ended = matches!(message.event, Some(Event::JobEnded(_)));
        self.report.push(|report| report.show(message));
        has_ended
    }

    /// Sums up, waits until all is written, and returns the process's exit code. It blocks, so it
    /// comes after the runtime has ended; a signal still ends the process.
    pub(super) fn finish(self, signalled: Result<Option<u8>>) -> Result<u8> {
        let can_resume = self.journal.finish(JOURNAL_WAIT, |journal| journal.is_some());
        let has_passed = self.report.finish(Duration::MAX, move |report| {
            report.clear();
            if self.has_followed { report.summarise(can_resume == Some(true)) } else { Ok(true) }
        });
        if can_resume.is_none() {
            warn("waiting for the logs' folder, to note which frames have passed");
            self.journal.finish(Duration::MAX, |_| ());
            self.report.finish(Duration::MAX, |_| ());
        }
        match (signalled?, has_passed.transpose()) {
            (None, has_passed) => Ok(u8::from(has_passed? != Some(true))),
            (Some(code), has_passed) => {
                has_passed.err().iter().for_each(|error| warn(&format!("{error:#}")));
                Ok(code)
            }
        }
    }
}
