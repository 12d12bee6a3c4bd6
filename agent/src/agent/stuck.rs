//! Noticing a tree that SIGKILL does not end.

use std::{sync::Arc, time::Duration};

use super::Agent;
use crate::frames::{Frame, Hold};

impl Agent {
    /// The hold ends by itself, when the frame finishes.
    pub(super) async fn watch_for_stuck_frames(self: Arc<Self>) {
        let deadline = self.settings().protection.stuck_after;
        let is_overdue = |frame: &Frame| {
            frame.status().and_then(|status| status.forced?.elapsed().ok()) > Some(deadline)
        };
        loop {
            let overdue: Vec<_> = {
                let table = self.table();
                let overdue =
                    table.live().filter(|frame| is_overdue(frame) && !table.is_stuck(frame.id));
                overdue.map(|frame| (frame.id, Hold::Stuck(frame).to_string())).collect()
            };
            for (id, reason) in overdue {
                tracing::warn!(attempt = %id, "taking no frames until this one is gone: {reason}");
                self.change(|table| table.mark_stuck(id));
            }
            tokio::time::sleep((deadline / 4).min(Duration::from_secs(5))).await;
        }
    }
}
