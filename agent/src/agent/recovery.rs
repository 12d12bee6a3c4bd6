//! Taking over from an earlier run of the agent.

use std::{collections::HashMap, sync::Arc, time::Duration};

use framewarden_supervisor::{Archived, Attempt, AttemptId, Kill, KillCause, Recovered};

use super::Agent;
use crate::frames::{Frame, Launch, Note, Phase, Purpose, Report};

/// How long start-up waits for keepers to say how their frames are doing.
const NEWS_PATIENCE: Duration = Duration::from_millis(500);

impl Agent {
    pub(super) async fn recover(self: &Arc<Self>) {
        let mut found = self.supervisor.recover::<Purpose, Note>().await;

        found.history.sort_by_key(|archived| archived.outcome.ended);
        for Archived { id, label, note, outcome, .. } in found.history {
            let Purpose::Frame(launch) = label else { continue };
            let mut note = note.unwrap_or_default();
            note.report = Report::Settled;
            self.change(|table| {
                table.insert(id, launch.into(), Phase::Finished(outcome.into()), note)
            });
        }

        let (mut frames, mut housekeepers) = (Vec::new(), HashMap::new());
        for found in found.attempts {
            match found.label.clone() {
                Purpose::Frame(launch) => frames.push((Arc::<Launch>::from(launch), found)),
                Purpose::Housekeeping { frame } => {
                    drop(housekeepers.insert(AttemptId::parse(&frame), found.attempt))
                }
            }
        }
        frames.sort_by_key(|(launch, _)| launch.sequence);

        let (mut entries, mut tasks) = (Vec::new(), Vec::new());
        for (launch, Recovered { attempt, note, is_waiting, outcome, .. }) in frames {
            let (id, note) = (attempt.id(), note.unwrap_or_default());
            let housekeeper = if note.is_housekept { None } else { housekeepers.remove(&Some(id)) };
            let handle = self.register(attempt, housekeeper);
            let (phase, how) = match outcome.map(Arc::new) {
                Some(outcome) if handle.housekeeping.is_some() && !note.is_housekept => {
                    (Phase::Housekeeping(outcome), "is in housekeeping")
                }
                Some(outcome) => (Phase::Finished(outcome), "has ended"),
                None if is_waiting => (Phase::Waiting, "is still waiting"),
                None => (Phase::Supervised(Box::default()), "is adopted"),
            };
            tracing::info!(attempt = %id, "{} {how}", launch.title());
            entries.push((id, launch.clone(), phase, note));
            tasks.push(self.clone().see_through(handle, launch));
        }
        // All at once, so that nothing waiting starts before everything that holds resources is in.
        self.change(|table| {
            entries
                .into_iter()
                .for_each(|(id, launch, phase, note)| table.insert(id, launch, phase, note))
        });
        for task in tasks {
            tokio::spawn(task);
        }
        for orphan in housekeepers.into_values() {
            tokio::spawn(dispose_of(orphan));
        }

        self.wait_until(NEWS_PATIENCE, |table| {
            table.frames().filter_map(Frame::status).all(|s| s.pid.is_some())
        })
        .await;
        self.trim_history().await;
    }
}

/// Housekeeping that was already dealt with, or whose frame's record is gone.
async fn dispose_of(attempt: Attempt) {
    attempt.kill(Kill::new(KillCause::Shutdown, "the agent", "its frame is not on record")).await;
    attempt.supervise(drop).await;
    if let Err(error) = attempt.discard().await {
        tracing::warn!("{error}");
    }
}
