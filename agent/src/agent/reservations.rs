//! Changing what the host has on offer: releases, locks and drains.

use std::sync::Arc;

use framewarden_supervisor::{AttemptId, Error};

use super::Agent;
use crate::{
    frames::{Ledger, Resources, TooManyReleases},
    text::printable,
};

impl Agent {
    /// Returns what the attempt has left.
    pub(crate) async fn release(
        self: Arc<Self>,
        id: AttemptId,
        request: String,
        part: Resources,
    ) -> Result<Resources, TooManyReleases> {
        let held = self.table().ledger.held_by(id);
        let left = self.change(|table| table.release(id, &request, part))?;
        self.save_note(id).await;
        if left != held {
            tracing::info!(attempt = %id, "{} released, {left} left", held - left);
            self.report_now.notify_one();
        }
        Ok(left)
    }

    pub(crate) fn change_locks(&self, change: impl FnOnce(&mut Ledger)) {
        let (locked, total) = self.change(|table| {
            change(&mut table.ledger);
            (table.ledger.locked(), table.ledger.total().cores)
        });
        tracing::info!("{locked} of {total} cores are locked");
        self.report_now.notify_one();
    }

    /// On an error the host is drained all the same, until the agent stops.
    pub(crate) async fn drain(self: Arc<Self>, reason: String) -> Result<(), Error> {
        tracing::warn!("taking no frames until `framewarden undrain`: {}", printable(&reason));
        self.change(|table| table.host.drain(reason));
        self.save_host_note().await
    }

    pub(crate) async fn undrain(self: Arc<Self>) -> Result<(), Error> {
        tracing::info!("undrained");
        self.change(|table| table.host.undrain());
        self.save_host_note().await
    }
}
