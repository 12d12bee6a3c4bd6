//! What callers change about the host's offer: locks, drains, releases and reconciling.

use std::{sync::Arc, time::SystemTime};

use framewarden_supervisor::{AttemptId, Error, Kill, Supervisor};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{
    Purpose,
    attempts::{Attempts, DISK_TIMEOUT, Trees},
    desktop_guard::DesktopGuard,
    model::{
        Cause, Delivery, HostState, Key, Ledger, Replaced, Resources, TooManyCancellations,
        TooManyReleases,
    },
    shared_table::SharedTable,
    text::printable,
    units::Cores,
};

#[derive(Debug, thiserror::Error)]
pub enum Unacknowledgeable {
    #[error("that attempt has not ended; wait for its outcome")]
    Unfinished,
    #[error("that attempt's ending is on its way to the scheduler that launched it")]
    Pushed,
}

/// A change that cannot be saved is an error, but still holds until the agent stops.
pub struct Control {
    pub(crate) table: Arc<SharedTable>,
    pub(crate) attempts: Arc<Attempts>,
    pub(crate) desktop: Arc<DesktopGuard>,
    pub(crate) supervisor: Arc<Supervisor<Purpose>>,
    /// Held while the host's state is written, so that an older record never replaces a newer.
    /// It has the state that was last written, which may have what those who waited came to write.
    pub(crate) saving: Arc<Mutex<Option<HostState>>>,
}

impl Control {
    pub fn lock(&self, cores: Cores) {
        self.change_locks(|ledger| ledger.lock(cores));
    }

    pub fn unlock(&self, cores: Cores) {
        self.change_locks(|ledger| ledger.unlock(cores));
    }

    pub async fn drain(&self, reason: String) -> Result<(), Error> {
        tracing::warn!("taking no frames until `framewarden undrain`: {}", printable(&reason));
        self.table.change(|table| table.host.drain(reason));
        self.save().await
    }

    pub async fn undrain(&self) -> Result<(), Error> {
        tracing::info!("undrained");
        self.table.change(|table| table.host.undrain());
        self.save().await
    }

    /// Switching on outlasts a restart. Switching off does not overrule the setting after one.
    pub async fn switch_nimby(&self, is_on: bool) -> Result<(), Error> {
        self.table.change(|table| table.host.is_nimby_requested = is_on);
        if is_on {
            self.desktop.switch_on().await;
        } else {
            self.desktop.switch_off();
        }
        self.save().await
    }

    /// Gives back part of an attempt's reservation, and returns what it has left.
    pub async fn release(
        &self,
        id: AttemptId,
        request_id: &str,
        part: Resources,
    ) -> Result<Resources, TooManyReleases> {
        let held = self.table.read().ledger.held_by(id);
        let left = self.table.change(|table| table.release(id, request_id, part))?;
        self.attempts.save_note(id).await;
        if left != held {
            tracing::info!(attempt = %id, "{} released, {left} left", held - left);
            self.table.request_report();
        }
        Ok(left)
    }

    /// Returns once a restart would not bring the ending up again. An unknown attempt is no error.
    pub async fn acknowledge(&self, id: AttemptId) -> Result<(), Unacknowledgeable> {
        {
            let table = self.table.read();
            match table.get(id) {
                Some(frame) if frame.is_live() => return Err(Unacknowledgeable::Unfinished),
                Some(frame) if table.awaits_acknowledgement(frame) => {}
                Some(frame) if frame.note.delivery < Delivery::Settled => {
                    return Err(Unacknowledgeable::Pushed);
                }
                _ => return Ok(()),
            }
        }
        self.table.change(|table| table.advance_delivery(id, Delivery::Settled));
        self.attempts.settle(id).await;
        Ok(())
    }

    /// Finds an attempt. If there is none, its launch will be refused should it still arrive.
    pub async fn find_or_cancel(
        &self,
        key: Key,
    ) -> Result<Option<AttemptId>, TooManyCancellations> {
        let known = self.table.read().named_by(&key).map(|frame| frame.id);
        if known.is_none() {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            self.table.change(|table| table.host.cancel(key, now))?;
            self.save_or_warn("forget a cancelled launch").await;
        }
        Ok(known)
    }

    /// Kills the live attempts from before `fence` that are not in `keep`, and returns them.
    pub async fn reconcile(
        &self,
        by: String,
        epoch: u64,
        fence: u64,
        keep: &[Key],
    ) -> Result<Vec<Key>, Replaced> {
        let is_new_scheduler = epoch > self.table.read().host.scheduler_epoch;
        let unbooked = self.table.change(|table| table.reconcile(epoch, fence, keep))?;
        let key_of = |id: &AttemptId| Some(self.table.read().get(*id)?.launch.key.clone());
        let keys = unbooked.iter().filter_map(key_of).collect();
        let evidence = format!("the scheduler of epoch {epoch} holds no reservation for it");
        self.attempts.kill_all(unbooked, Kill::new(Cause::NotBooked, by, evidence)).await;
        if is_new_scheduler {
            self.save_or_warn("let an older scheduler reconcile").await;
        }
        Ok(keys)
    }

    fn change_locks(&self, change: impl FnOnce(&mut Ledger)) {
        self.table.change(|table| change(&mut table.ledger));
        let ledger = &self.table.read().ledger;
        tracing::info!("{} of {} cores are locked", ledger.locked(), ledger.total().cores);
        self.table.request_report();
    }

    /// Waits only so long for a disk that hangs. `loss` is what a restart would then do.
    pub(crate) async fn save_or_warn(&self, loss: &str) {
        match timeout(DISK_TIMEOUT, self.save()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("{error}; a restart would {loss}"),
            Err(_) => tracing::warn!("the state disk is slow; a restart now would {loss}"),
        }
    }

    /// The write goes on if the caller gives up. One so slow that others may have given up waiting
    /// for their turn takes in their changes too.
    async fn save(&self) -> Result<(), Error> {
        let mut written = self.saving.clone().lock_owned().await;
        if written.as_ref() == Some(&self.table.read().host) {
            return Ok(());
        }
        let (table, supervisor) = (self.table.clone(), self.supervisor.clone());
        let write = tokio::spawn(async move {
            *written = None;
            loop {
                let (state, began) = (table.read().host.clone(), Instant::now());
                supervisor.write_host_note(state.clone()).await?;
                if began.elapsed() < DISK_TIMEOUT || table.read().host == state {
                    *written = Some(state);
                    return Ok(());
                }
            }
        });
        write.await.unwrap_or(Ok(()))
    }
}
