//! The supervisor's handles on the attempts that are not archived. Kills and measurements go here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use framewarden_supervisor::{
    AttemptId, Handle, Kill, OomPreference, Pause, Spec, pressure::MemorySnapshot,
};
use futures_util::future::join_all;
use tokio::{
    sync::{self, Notify, SetOnce},
    time::timeout,
};

use crate::{Purpose, memory_monitor::MemoryMonitor, model::Attempt, shared_table::SharedTable};

/// How long a caller waits for a fresh measurement before it takes the last one.
const MEASURE_TIMEOUT: Duration = Duration::from_millis(30);

/// How long a kill, a report or an answer waits for the state disk to take a note.
pub(crate) const DISK_TIMEOUT: Duration = Duration::from_secs(3);

/// How long an acknowledgement waits for its attempt to be archived, before it gets a note instead.
const ARCHIVE_TIMEOUT: Duration = Duration::from_millis(100);

/// A keeper that has not paused by then is too old to, or its command has already ended.
pub(crate) const PAUSE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a guard may do to frames' process trees.
#[async_trait]
pub(crate) trait Trees: Send + Sync {
    /// Returns once each cause is recorded.
    async fn kill_all(&self, ids: Vec<AttemptId>, kill: Kill);

    /// Brings the table's figures up to date, as far as that can be done at once.
    async fn measure_all(&self);

    /// Sets what the log will say of the host, should the tree end by a memory kill.
    fn set_memory_snapshot(&self, id: AttemptId, snapshot: MemorySnapshot);

    fn set_oom_preference(&self, id: AttemptId, preference: OomPreference);
    /// These two return at once, and the table shows the result.
    fn pause(&self, id: AttemptId, pause: Pause);
    fn resume(&self, id: AttemptId);
}

pub struct Attempts {
    entries: Mutex<HashMap<AttemptId, Arc<Entry>>>,
    table: Arc<SharedTable>,
    memory: Arc<MemoryMonitor>,
}

pub(crate) struct Entry {
    pub(crate) handle: Handle<Purpose>,
    /// A caller has acknowledged the ending, or a retry has superseded it. No report may follow.
    pub(crate) settled: Notify,
    /// Held while its note is written, so that an older record never replaces a newer.
    pub(crate) saving: Arc<sync::Mutex<()>>,
    archived: SetOnce<()>,
}

impl Attempts {
    pub(crate) fn new(table: Arc<SharedTable>, memory: Arc<MemoryMonitor>) -> Self {
        Self { entries: Mutex::default(), table, memory }
    }

    pub(crate) fn insert(&self, handle: Handle<Purpose>) -> Arc<Entry> {
        let entry = Arc::new(Entry {
            handle,
            settled: Notify::new(),
            saving: <_>::default(),
            archived: SetOnce::new(),
        });
        self.entries().insert(entry.handle.id(), entry.clone());
        entry
    }

    pub(crate) fn get(&self, id: AttemptId) -> Option<Arc<Entry>> {
        self.entries().get(&id).cloned()
    }

    pub(crate) fn remove(&self, id: AttemptId) {
        self.entries().remove(&id).map(|entry| entry.archived.set(()));
    }

    /// For an ending that the table has as acknowledged. Returns once a restart would know that.
    pub(crate) async fn settle(&self, id: AttemptId) {
        let Some(entry) = self.get(id) else { return };
        entry.settled.notify_one();
        // Without housekeeping, archiving comes next and records the same.
        if !self.table.read().is_in_housekeeping(id) {
            let _ = timeout(ARCHIVE_TIMEOUT, entry.archived.wait()).await;
        }
        self.save_note(id).await;
    }

    /// Returns once the cause is recorded. An attempt that has ended is left alone.
    pub async fn kill(&self, id: AttemptId, kill: Kill) {
        let Some(entry) = self.get(id).filter(|_| self.table.read().is_live(id)) else { return };
        let was_waiting = self.table.read().is_waiting(id);
        self.table.change(|table| table.leave_queue(id));
        let describe_host = async {
            if kill.cause.is_memory() {
                entry.handle.set_memory_snapshot(|| self.memory.snapshot_around(id));
            }
        };
        // While the cause goes to the disk, and so before the signal, which gives the memory back.
        tokio::join!(biased; entry.handle.kill(kill.clone()), describe_host);
        self.table.change(|table| table.begin_ending(id, kill));
        if was_waiting {
            self.save_note(id).await;
            self.table.wake(id);
        }
    }

    /// `None` resumes it. Returns when its keeper has done that or it has ended, or after a while.
    pub async fn set_pause(&self, id: AttemptId, pause: Option<Pause>) {
        let is_wanted = pause.is_some();
        match pause {
            Some(pause) => self.pause(id, pause),
            None => self.resume(id),
        }
        let is_pending =
            |frame: &Attempt| if is_wanted { frame.is_at_work() } else { frame.paused().is_some() };
        self.table.wait_until(PAUSE_TIMEOUT, |table| !table.get(id).is_some_and(is_pending)).await;
    }

    /// Returns when the attempt has an outcome or is stuck, or after `limit`.
    pub async fn wait_for_end(&self, id: AttemptId, limit: Duration) {
        self.table.wait_until(limit, |table| table.is_stuck(id) || !table.is_live(id)).await;
    }

    /// Brings a running frame's usage up to date, if that can be done at once.
    pub async fn measure(&self, id: AttemptId) {
        let pid = self.table.read().get(id).and_then(|frame| frame.status()?.pid);
        if let Some(entry) = self.get(id).filter(|_| pid.is_some()) {
            let _ = timeout(MEASURE_TIMEOUT, entry.handle.measure()).await;
        }
    }

    /// The whole command and environment, which are too large to keep in memory.
    pub async fn spec(&self, id: AttemptId) -> Option<Spec> {
        timeout(DISK_TIMEOUT, self.get(id)?.handle.spec()).await.ok()?.ok()?
    }

    /// A note that cannot be written, or not in time, is still acted on until the agent stops.
    pub(crate) async fn save_note(&self, id: AttemptId) {
        let Some(entry) = self.get(id) else { return };
        let save = async {
            let in_order = entry.saving.clone().lock_owned().await;
            // The attempt may have been archived during the wait for that lock.
            if self.get(id).is_some() {
                let _ = tokio::spawn(write_note(entry, self.table.clone(), in_order)).await;
            }
        };
        if timeout(DISK_TIMEOUT, save).await.is_err() {
            tracing::warn!(attempt = %id, "the state disk is slow; going on with a note in memory");
        }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<AttemptId, Arc<Entry>>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes again if the note has changed meanwhile, since whoever changed it may have given up waiting.
async fn write_note(
    entry: Arc<Entry>,
    table: Arc<SharedTable>,
    _in_order: sync::OwnedMutexGuard<()>,
) {
    let id = entry.handle.id();
    let current = || table.read().get(id).map(|frame| frame.note.clone());
    let mut written = None;
    while let Some(note) = current().filter(|note| written.as_ref() != Some(note)) {
        if let Err(error) = entry.handle.write_note(note.clone()).await {
            return tracing::warn!(attempt = %id, "{error}");
        }
        written = Some(note);
    }
}

#[async_trait]
impl Trees for Attempts {
    async fn kill_all(&self, ids: Vec<AttemptId>, kill: Kill) {
        // All leave the queue first, or a waiting one could start in a slot that another gave up.
        self.table.change(|table| ids.iter().for_each(|id| table.leave_queue(*id)));
        // Side by side, since each may wait for a slow state disk.
        join_all(ids.into_iter().map(|id| self.kill(id, kill.clone()))).await;
    }

    async fn measure_all(&self) {
        let ids = self.table.read().live_ids();
        join_all(ids.into_iter().map(|id| self.measure(id))).await;
    }

    fn set_memory_snapshot(&self, id: AttemptId, snapshot: MemorySnapshot) {
        if let Some(entry) = self.get(id) {
            entry.handle.set_memory_snapshot(|| snapshot);
        }
    }

    fn set_oom_preference(&self, id: AttemptId, preference: OomPreference) {
        if let Some(entry) = self.get(id) {
            entry.handle.set_oom_preference(preference);
        }
    }

    fn pause(&self, id: AttemptId, pause: Pause) {
        if let Some(entry) = self.get(id) {
            entry.handle.pause(pause);
        }
    }

    fn resume(&self, id: AttemptId) {
        if let Some(entry) = self.get(id) {
            entry.handle.resume();
        }
    }
}
