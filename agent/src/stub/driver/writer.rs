//! Writing records to the state directory in batches, beside the driver.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    runtime::if_slow,
    stub::{
        Store,
        calls::on_a_share,
        event::{Event, Events},
        record::Record,
        store::{self, Batch},
    },
};

const SLOW: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Without a store it keeps nothing, and everything counts as stored.
#[derive(Default)]
pub(super) struct Writer {
    pub(super) store: Option<Arc<Store>>,
    batch: Batch,
    /// How many batches have been begun, and how many of those written.
    begun: u64,
    written: u64,
    /// Why the one between is taking long.
    pub(super) trouble: Option<String>,
}

impl Writer {
    pub(super) fn new(store: Option<Arc<Store>>) -> Self {
        Self { store, ..Self::default() }
    }

    pub(super) fn add(&mut self, job_id: &str, record: &Record) {
        if self.store.is_some() {
            store::add(&mut self.batch, job_id, record);
        }
    }

    pub(super) fn remove(&mut self, job_id: String) {
        if self.store.is_some() {
            self.batch.insert(job_id, None);
        }
    }

    /// Stands for all that has been added so far.
    pub(super) fn mark(&self) -> u64 {
        self.begun + u64::from(!self.batch.is_empty())
    }

    pub(super) fn has_written(&self, mark: u64) -> bool {
        mark <= self.written
    }

    pub(super) fn is_about_to_write(&self, mark: u64) -> bool {
        !self.has_written(mark) && self.trouble.is_none()
    }

    pub(super) fn handle_written(&mut self) {
        (self.written, self.trouble) = (self.begun, None);
    }

    /// Begins the next batch unless one is under way, and tries it until it is written.
    pub(super) fn flush(&mut self, events: &Events) {
        let is_due = !self.batch.is_empty() && self.written == self.begun;
        let Some(store) = self.store.clone().filter(|_| is_due) else { return };
        self.begun += 1;
        let (mut batch, events) = (std::mem::take(&mut self.batch), events.clone());
        tokio::spawn(async move {
            let tell = |result| drop(events.send(Event::Stored(result)));
            while !batch.is_empty() {
                let store = store.clone();
                let write = on_a_share(move || (store.write(&mut batch), batch));
                let complain = async { tell(Err("its state directory does not answer".into())) };
                let result;
                (result, batch) = if_slow(write, SLOW, complain).await;
                tell(result.map_err(|error| format!("{error:#}")));
                if !batch.is_empty() {
                    sleep(RETRY_INTERVAL).await;
                }
            }
        });
    }
}
