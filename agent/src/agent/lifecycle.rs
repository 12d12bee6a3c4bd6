//! The task that takes one attempt from its record to its acknowledged report.

use std::{sync::Arc, time::SystemTime};

use framewarden_supervisor::{Attempt, Ending, Outcome, Status};

use super::{Agent, Handle};
use crate::{
    cause,
    frames::{Launch, Report},
    opencue,
    text::{self, printable},
};

impl Agent {
    /// `ended` is the outcome, if the attempt already has one.
    pub(super) async fn see_through(
        self: Arc<Self>,
        Handle { attempt, superseded }: Handle,
        launch: Arc<Launch>,
        ended: Option<Arc<Outcome>>,
    ) {
        let id = attempt.id();
        let outcome = match ended {
            Some(outcome) => outcome,
            None => {
                let update = |status: Status| {
                    if status.kill.as_ref().is_some_and(|kill| kill.cause.is_memory()) {
                        attempt.explain(|| self.scene_around(id, None));
                    }
                    self.change(|table| table.update(id, |old| *old = status));
                };
                let outcome = Arc::new(attempt.supervise(update).await);
                self.change(|table| table.finish(id, outcome.clone()));
                log_outcome(&attempt, &launch, &outcome);
                // So that the report does not show pressure which this very ending relieved.
                if self.table().pressure.is_some() {
                    self.look_at_memory();
                }
                outcome
            }
        };

        // Only after a restart can an attempt be superseded before it gets here.
        if !self.table().is_superseded(&launch) {
            tokio::select! {
                biased;
                () = superseded.notified() => {
                    tracing::info!(attempt = %id, "a retry of {} supersedes this report", launch.title());
                }
                () = self.deliver(&attempt, &launch, &outcome) => {}
            }
        }

        self.change(|table| table.advance_report(id, Report::Settled));
        self.handles().remove(&id);
        if let Err(error) = attempt.archive().await {
            tracing::warn!(attempt = %id, "{error}; a restart may report this frame again");
        }
        self.trim_history().await;
    }

    /// Returns when a scheduler has acknowledged the completion, however long that takes.
    async fn deliver(&self, attempt: &Attempt, launch: &Launch, outcome: &Outcome) {
        if matches!(outcome.ending, Ending::NotStarted(_)) {
            let waited = SystemTime::now().duration_since(outcome.ended).unwrap_or_default();
            tokio::time::sleep(self.settings.frames.failed_launch_delay.saturating_sub(waited))
                .await;
        }
        self.change(|table| table.advance_report(attempt.id(), Report::Sent));

        let mut pauses = self.uplink.pauses();
        let mut is_synced = false;
        loop {
            let report = opencue::completion_report(self, attempt.id(), launch, outcome);
            let Err(why) = self.uplink.send_completion(report).await else { return };
            if !std::mem::replace(&mut is_synced, true) {
                tracing::warn!(attempt = %attempt.id(), "cannot report {} yet: {why}", launch.title());
                if let Err(error) = attempt.sync().await {
                    tracing::warn!("{error}; a power cut could lose this report");
                }
            }
            pauses.wait().await;
        }
    }

    pub(super) async fn trim_history(&self) {
        for id in self.change(|table| table.evict(self.settings.frames.history)) {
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
