//! Killing frames: by request, before their launch, or because their scheduler has forgotten them.

use std::{sync::Arc, time::Duration};

use framewarden_supervisor::{AttemptId, Kill, KillCause};

use super::Agent;
use crate::frames::{Frame, Key, Phase, Replaced};

impl Agent {
    /// Returns once the cause is recorded.
    pub(crate) async fn kill(self: Arc<Self>, id: AttemptId, kill: Kill) {
        let is_waiting = match self.table().get(id) {
            Some(frame) if frame.is_live() => matches!(frame.phase, Phase::Waiting),
            _ => return,
        };
        let Some(handle) = self.handle(id) else { return };
        self.change(|table| table.leave_queue(id));
        // The host is read while the cause is being written, and so before any memory is back.
        let explain = async {
            if kill.cause.is_memory() {
                handle.attempt.explain(|| self.scene_around(id, None));
            }
        };
        tokio::join!(biased; handle.attempt.kill(kill.clone()), explain);
        self.change(|table| table.begin_ending(id, kill));
        if is_waiting {
            self.save_note(id).await;
            handle.may_start.notify_one();
        }
    }

    /// Returns when the attempt has an outcome or is stuck, or after `patience`.
    pub(crate) async fn wait_for_end(&self, id: AttemptId, patience: Duration) {
        self.wait_until(patience, |table| {
            table.is_stuck(id) || !table.get(id).is_some_and(Frame::is_live)
        })
        .await;
    }

    /// Finds an attempt. If there is none, sees to it that there never will be.
    pub(crate) async fn find_or_cancel(self: Arc<Self>, key: Key) -> Option<AttemptId> {
        let known = self.table().named_by(&key).map(|frame| frame.id);
        if known.is_none() {
            self.change(|table| table.host.cancel(key));
            if let Err(error) = self.save_host_note().await {
                tracing::warn!("{error}; a restart would forget a cancelled launch");
            }
        }
        known
    }

    /// Kills the live attempts from before `fence` that are not in `keep`, and returns them.
    pub(crate) async fn reconcile(
        self: Arc<Self>,
        by: String,
        epoch: u64,
        fence: u64,
        keep: Vec<Key>,
    ) -> Result<Vec<Key>, Replaced> {
        let is_new = epoch > self.table().host.scheduler_epoch;
        let forgotten = self.change(|table| table.reconcile(epoch, fence, &keep))?;
        let keys = forgotten
            .iter()
            .filter_map(|id| Some(self.table().get(*id)?.launch.key.clone()))
            .collect();
        let evidence = format!("the scheduler of epoch {epoch} holds no reservation for it");
        self.kill_each(forgotten, &Kill::new(KillCause::FrameVerificationFailure, by, evidence))
            .await;
        if is_new && let Err(error) = self.save_host_note().await {
            tracing::warn!("{error}; a restart would let an older scheduler reconcile");
        }
        Ok(keys)
    }

    /// None starts in the place of another that is killed first.
    pub(super) async fn kill_each(self: &Arc<Self>, ids: Vec<AttemptId>, kill: &Kill) {
        self.change(|table| ids.iter().for_each(|id| table.leave_queue(*id)));
        for id in ids {
            self.clone().kill(id, kill.clone()).await;
        }
    }
}
