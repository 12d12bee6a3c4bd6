//! Following a job for the person, or the script, that is waiting for it.
//!
//! This side hears the updates and the signals, and waits for nothing else. The [`Report`] has a spool.

use std::time::Duration;

use anyhow::{Result, bail};
use framewarden_proto::v1::{SubmitJobResponse, submit_job_response::Event};
use tokio::time::sleep;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use super::{
    StopSignals,
    executor::Killing,
    output::{warn, warning},
    report::Report,
    spool::Spool,
};
use crate::{net, stub::Job};

/// How often a full spool is looked at.
const FULL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Progress {
    report: Spool<Report>,
    /// Whether there is anything to sum up.
    has_followed: bool,
}

impl Progress {
    /// For a job that is about to be submitted.
    pub(super) fn of_new_job(job: &Job, json: bool) -> Result<Self> {
        job.warning().into_iter().for_each(warn);
        Self::new(json)
    }

    pub(super) fn new(json: bool) -> Result<Self> {
        Ok(Self { report: Spool::start("output", Report::new(json))?, has_followed: false })
    }

    pub(super) fn name_no_hosts(&self) {
        self.report.push(|report| report.names_hosts = false);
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

    /// Returns the exit code for a signal, if one came. The first calls `cancel`, and a second stops
    /// the wait. Without `cancel` the first does.
    pub(super) async fn follow(
        &mut self,
        mut updates: impl Stream<Item = Result<SubmitJobResponse, Status>> + Unpin,
        stop: &mut StopSignals,
        cancel: Option<&dyn Fn()>,
    ) -> Result<Option<u8>> {
        let _killing = Killing::begin();
        // One may have come while the job was being submitted.
        if let Some(cancel) = cancel.filter(|_| stop.exit_code().is_some()) {
            cancel();
        }
        loop {
            // The stub then starts no more of its frames. A cancelled job has few updates left.
            let is_full = self.report.is_full() && stop.exit_code().is_none();
            tokio::select! {
                message = updates.next(), if !is_full => match message {
                    Some(Ok(message)) => if self.take(message) { break },
                    Some(Err(status)) => bail!("{}", net::describe(&status)),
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
    fn take(&mut self, message: SubmitJobResponse) -> bool {
        self.has_followed |= !matches!(message.event, Some(Event::Note(_)));
        let has_ended = matches!(message.event, Some(Event::JobEnded(_)));
        self.report.push(|report| report.show(message));
        has_ended
    }

    /// Sums up, waits until all is written, and returns the process's exit code. It blocks, so it
    /// comes after the runtime has ended; a signal still ends the process.
    pub(super) fn finish(self, signalled: Result<Option<u8>>) -> Result<u8> {
        let has_passed = self.report.finish(Duration::MAX, move |report| {
            report.clear();
            if self.has_followed { report.summarise() } else { Ok(true) }
        });
        match (signalled?, has_passed.transpose()) {
            (None, has_passed) => Ok(u8::from(has_passed? != Some(true))),
            (Some(code), has_passed) => {
                has_passed.err().iter().for_each(|error| warn(&format!("{error:#}")));
                Ok(code)
            }
        }
    }
}
