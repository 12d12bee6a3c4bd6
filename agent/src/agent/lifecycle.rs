//! The task that takes one attempt from its record to its acknowledged report.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use framewarden_supervisor::{Attempt, AttemptId, Ending, Outcome, Status};

use super::{Agent, Handle};
use crate::{
    cause,
    frames::{Launch, Phase, Report},
    opencue,
    text::{self, printable},
};

const HEARTBEAT: Duration = Duration::from_secs(30);
/// A report tells of the host too, and a slow disk can keep it waiting.
const REPORT_STAYS_FRESH: Duration = Duration::from_millis(10);

impl Agent {
    /// Picks up from whichever phase the attempt is in.
    pub(super) async fn see_through(self: Arc<Self>, handle: Arc<Handle>, launch: Arc<Launch>) {
        let id = handle.attempt.id();
        let phase = || self.table().get(id).map(|frame| frame.phase.clone());
        while let Some(Phase::Waiting) = phase() {
            handle.may_start.notified().await;
        }
        let outcome = match phase() {
            Some(Phase::Housekeeping(outcome) | Phase::Finished(outcome)) => outcome,
            _ => self.supervise(&handle, &launch).await,
        };
        // Boxed, or a running frame's task would hold room for all of it.
        Box::pin(self.wind_up(&handle, &launch, &outcome)).await;
    }

    async fn wind_up(self: &Arc<Self>, handle: &Handle, launch: &Launch, outcome: &Outcome) {
        let id = handle.attempt.id();
        let housekeeping = async {
            if let Some(job) = handle.housekeeping.as_ref().filter(|_| self.is_in_housekeeping(id))
            {
                self.keep_house(job, id, launch, outcome).await;
            }
        };
        tokio::join!(self.settle(handle, launch, outcome), housekeeping);

        let no_more_notes = handle.saving.lock().await;
        if let Err(error) = handle.attempt.archive().await {
            tracing::warn!(attempt = %id, "{error}; a restart may report this frame again");
        }
        self.handles().remove(&id);
        drop(no_more_notes);
        self.trim_history().await;
    }

    /// Lets a successor tell a frame that has waited long from one that was left for long.
    pub(super) async fn vouch_for_waiting_frames(self: Arc<Self>) {
        loop {
            if !self.table().queued().is_empty() {
                self.supervisor.heartbeat().await;
            }
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    async fn supervise(&self, handle: &Handle, launch: &Launch) -> Arc<Outcome> {
        let (attempt, id) = (&handle.attempt, handle.attempt.id());
        // An adopted attempt's start was counted by the agent that saw it.
        let (since, mut is_counted) = (SystemTime::now(), false);
        let mut count_start = |started: Option<SystemTime>| {
            if let Some(at) =
                started.filter(|at| *at >= since && !std::mem::replace(&mut is_counted, true))
            {
                self.metrics.note_start(launch, at);
            }
        };
        let update = |status: Status| {
            count_start(status.started);
            if status.kill.as_ref().is_some_and(|kill| kill.cause.is_memory()) {
                attempt.explain(|| self.scene_around(id, None));
            }
            self.change(|table| table.update(id, status));
        };
        let outcome = Arc::new(attempt.supervise(update).await);
        self.change(|table| table.finish(id, outcome.clone(), handle.housekeeping.is_some()));
        count_start(outcome.started);
        self.metrics.note_outcome(launch, &outcome);
        log_outcome(attempt, launch, &outcome);
        // So that the report does not show pressure which this very ending relieved.
        if self.table().pressure.is_some() {
            self.look_at_memory();
        }
        outcome
    }

    /// Returns when the completion is acknowledged or superseded.
    async fn settle(&self, handle: &Handle, launch: &Launch, outcome: &Outcome) {
        let id = handle.attempt.id();
        // Only after a restart can either have happened already.
        let is_settled =
            self.table().get(id).is_some_and(|frame| frame.note.report == Report::Settled);
        if !is_settled && !self.table().is_superseded(launch) {
            tokio::select! {
                biased;
                () = handle.superseded.notified() => {
                    tracing::info!(attempt = %id, "a retry of {} supersedes this report", launch.title());
                }
                () = self.deliver(&handle.attempt, launch, outcome) => {}
            }
        }
        self.change(|table| table.advance_report(id, Report::Settled));
        // Otherwise archiving, which comes next, says the same.
        if self.is_in_housekeeping(id) {
            self.save_note(id).await;
        }
    }

    fn is_in_housekeeping(&self, id: AttemptId) -> bool {
        self.table().get(id).is_some_and(|frame| matches!(frame.phase, Phase::Housekeeping(_)))
    }

    /// Returns when a scheduler has acknowledged the completion, however long that takes.
    async fn deliver(&self, attempt: &Attempt, launch: &Launch, outcome: &Outcome) {
        if matches!(outcome.ending, Ending::NotStarted(_)) {
            let waited = SystemTime::now().duration_since(outcome.ended).unwrap_or_default();
            tokio::time::sleep(self.settings().frames.failed_launch_delay.saturating_sub(waited))
                .await;
        }
        self.change(|table| table.advance_report(attempt.id(), Report::Sent));
        let compose = async || opencue::completion_report(self, attempt.id(), launch, outcome);
        let began = Instant::now();
        // From here on the same ids with a new time are a retry, to a successor as well.
        let ((), mut report) = tokio::join!(biased; self.save_note(attempt.id()), compose());
        if began.elapsed() > REPORT_STAYS_FRESH {
            report = compose().await;
        }

        let mut pauses = self.uplink.pauses();
        let mut is_synced = false;
        loop {
            let Err(why) = self.uplink.send_completion(report).await else { return };
            if !std::mem::replace(&mut is_synced, true) {
                tracing::warn!(attempt = %attempt.id(), "cannot report {} yet: {why}", launch.title());
                if let Err(error) = attempt.sync().await {
                    tracing::warn!("{error}; a power cut could lose this report");
                }
            }
            pauses.wait().await;
            report = compose().await;
        }
    }

    pub(super) async fn trim_history(&self) {
        let (keep, is_archived) = (self.settings().frames.history, |id| self.handle(id).is_none());
        for id in self.change(|table| table.evict(keep, is_archived)) {
            if let Err(error) = self.supervisor.forget(id).await {
                tracing::warn!("{error}");
            }
        }
    }
}

fn log_outcome(attempt: &Attempt, launch: &Launch, outcome: &Outcome) {
    let (attempt, title) = (attempt.id(), launch.title());
    let exit = opencue::ExitReport::of(outcome, launch);
    let (time, peak) = (text::duration(outcome.run_time), outcome.usage.peak_rss);
    let mut line = format!("{title} ended with {exit} after {time}, peak {peak}");
    if let Some(cause) = cause::of_outcome(outcome) {
        line += &format!(": {} by {}: {}", cause::name(cause.kind()), cause.by, cause.evidence);
    }
    match outcome.ending {
        Ending::Exited(_) | Ending::Killed { .. } => {
            tracing::info!(%attempt, "{}", printable(&line))
        }
        Ending::NotStarted(_) | Ending::Lost(_) => tracing::warn!(%attempt, "{}", printable(&line)),
    }
    if let Some(error) = &outcome.log_error {
        tracing::warn!(%attempt, "the log of {title} is incomplete: {}", printable(error));
    }
}
