//! The table that all parts of the runtime share, and the wake-ups that follow a change to it.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use framewarden_supervisor::AttemptId;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::timeout,
};

use crate::model::Table;

pub struct SharedTable {
    table: watch::Sender<Table>,
    /// One for each waiting attempt, so that a change does not wake a thousand tasks.
    waiting: Mutex<HashMap<AttemptId, oneshot::Sender<()>>>,
    report_requested: Notify,
}

impl SharedTable {
    pub(crate) fn new(table: Table) -> Self {
        Self {
            table: watch::Sender::new(table),
            waiting: Mutex::default(),
            report_requested: Notify::new(),
        }
    }

    /// The guard is not `Send`, so no spawned task can hold it across an `await`.
    pub fn read(&self) -> watch::Ref<'_, Table> {
        self.table.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    /// The one way that the table changes, so that watchers and waiting attempts miss nothing.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut result = None;
        self.table.send_modify(|table| {
            let was_held = table.is_held();
            result = Some(change(table));
            for id in table.start_waiting() {
                self.wake(id);
            }
            if table.is_held() != was_held {
                self.request_report();
            }
        });
        result.unwrap_or_else(|| unreachable!("send_modify always calls its argument"))
    }

    /// Returns whether the table came to satisfy `condition` in time.
    pub(crate) async fn wait_until(
        &self,
        limit: Duration,
        condition: impl FnMut(&Table) -> bool,
    ) -> bool {
        timeout(limit, self.subscribe().wait_for(condition)).await.is_ok()
    }

    /// Returns once the attempt has its start-up slot and its resources, or has been killed.
    pub(crate) async fn wait_for_turn(&self, id: AttemptId) {
        let (waker, woken) = oneshot::channel();
        self.waiting().insert(id, waker);
        if self.read().is_waiting(id) {
            let _ = woken.await;
        }
        self.waiting().remove(&id);
    }

    /// Ends an attempt's [`wait_for_turn`](Self::wait_for_turn).
    pub(crate) fn wake(&self, id: AttemptId) {
        self.waiting().remove(&id);
    }

    /// Asks for a host report ahead of time, because what the host offers has changed.
    pub(crate) fn request_report(&self) {
        self.report_requested.notify_one();
    }

    pub(crate) async fn report_requested(&self) {
        self.report_requested.notified().await;
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<AttemptId, oneshot::Sender<()>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
