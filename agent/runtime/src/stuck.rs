//! Noticing a tree that SIGKILL does not end.

use std::{sync::Arc, time::Duration};

use framewarden_supervisor::Status;

use crate::{
    model::{Attempt, Hold, Table},
    shared_table::SharedTable,
};

const MAX_INTERVAL: Duration = Duration::from_secs(5);

/// Holds the host for each frame that survives SIGKILL for `stuck_after`, until that frame ends.
pub(crate) async fn watch(table: Arc<SharedTable>, stuck_after: Duration) {
    loop {
        let overdue = newly_overdue(&table.read(), stuck_after);
        for frame in overdue {
            let hold = Hold::stuck(&frame);
            tracing::warn!(attempt = %frame.id, "taking no frames until this one is gone: {hold}");
            table.change(|table| table.mark_stuck(frame.id));
        }
        tokio::time::sleep((stuck_after / 4).min(MAX_INTERVAL)).await;
    }
}

fn newly_overdue(table: &Table, stuck_after: Duration) -> Vec<Attempt> {
    let is_overdue =
        |frame: &&Attempt| frame.status().and_then(Status::since_forced) > Some(stuck_after);
    table.live().filter(is_overdue).filter(|frame| !table.is_stuck(frame.id)).cloned().collect()
}
