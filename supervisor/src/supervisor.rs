//! Accepting attempts, and finding them again after a restart.

use std::{
    collections::HashSet,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Attempt, AttemptId, Containment, Error, Label, Outcome, Preference, Spec,
    attempt::blocking,
    containment::{Home, Strays},
    host::MemoryGauge,
    keeper::Cradle,
    log_reader::RecordedLog,
    process,
    store::{Order, Record, Shelf, Store},
};

/// How long recovery waits for strays to die before it leaves them to the background.
const SWEEP_PATIENCE: Duration = Duration::from_secs(5);
/// An attempt that nobody looked after for longer than this may have been given to another host.
const SHELF_LIFE: Duration = Duration::from_secs(120);
/// In the place of an attempt's id, for what is made only to see whether it can be.
const TRIAL: &str = "trial";

/// The owner of a state directory, and of every cgroup and process named after it.
pub struct Supervisor {
    store: Arc<Store>,
    cradle: Arc<Cradle>,
    home: Home,
    anchor: Option<u32>,
    boot_id: String,
}

/// What a state directory held.
#[non_exhaustive]
pub struct Recovery<L, N> {
    /// Accepted and not yet archived.
    pub attempts: Vec<Recovered<L, N>>,
    /// Archived and not yet forgotten.
    pub history: Vec<Archived<L, N>>,
}

/// An attempt that an earlier supervisor accepted.
#[non_exhaustive]
pub struct Recovered<L, N> {
    /// To be supervised again, unless it has an outcome.
    pub attempt: Attempt,
    /// As given to [`Supervisor::accept`].
    pub label: L,
    /// As last given to [`Attempt::write_note`].
    pub note: Option<N>,
    /// Nothing has been started, and supervising it would start it.
    pub is_waiting: bool,
    /// How it ended, if it has.
    pub outcome: Option<Outcome>,
}

/// An attempt in the history.
#[non_exhaustive]
pub struct Archived<L, N> {
    /// For [`Supervisor::forget`].
    pub id: AttemptId,
    /// As given to [`Supervisor::accept`].
    pub label: L,
    /// As last given to [`Attempt::write_note`].
    pub note: Option<N>,
    /// How it ended.
    pub outcome: Outcome,
}

impl Supervisor {
    /// Creates and locks `state_dir`, and settles on a containment.
    ///
    /// On cgroup v2 this process may move into a child of its cgroup, until this is dropped.
    pub fn open(state_dir: &Path, preference: Preference) -> Result<Self, Error> {
        Self::open_at(state_dir, preference, None)
    }

    /// As [`open`](Self::open), but keepers and trees live in and below the cgroups of the process
    /// `anchor`, so that emptying this process's own spares them. Those must have been delegated.
    pub fn open_beside(
        state_dir: &Path,
        preference: Preference,
        anchor: u32,
    ) -> Result<Self, Error> {
        Self::open_at(state_dir, preference, Some(anchor))
    }

    fn open_at(
        state_dir: &Path,
        preference: Preference,
        anchor: Option<u32>,
    ) -> Result<Self, Error> {
        let store = Arc::new(Store::open(state_dir)?);
        let trial = (preference != Preference::ProcessGroup).then(|| store.owner_tag() + TRIAL);
        let home = Home::settle(trial.as_deref(), anchor);
        match home.shortfall() {
            Some(why) if preference == Preference::Cgroup => Err(Error::NoCgroup(why.into())),
            _ => Ok(Self {
                store,
                cradle: Arc::default(),
                home,
                anchor,
                boot_id: process::boot_id(),
            }),
        }
    }

    /// For the memory that the trees can have.
    pub fn gauge(&self) -> MemoryGauge {
        MemoryGauge::new(self.anchor)
    }

    /// What new attempts run in.
    pub fn containment(&self) -> Containment {
        self.home.containment()
    }

    /// What that containment cannot promise, and why there is none better.
    pub fn caveat(&self) -> Option<String> {
        self.home.caveat()
    }

    /// Names an attempt, so that it can be known and killed before it is accepted.
    pub fn new_attempt(&self) -> Attempt {
        let id = AttemptId::random();
        Attempt::new(
            id,
            (self.store.clone(), self.cradle.clone()),
            self.home.site(self.name_of(id)),
            None,
            false,
        )
    }

    /// Records an attempt. After success it runs at most once and gets exactly one outcome, from
    /// this supervisor or a later one. After failure nothing has started.
    pub async fn accept<L: Label + Clone>(
        &self,
        attempt: &Attempt,
        spec: Spec,
        label: &L,
    ) -> Result<(), Error> {
        let (site, boot_id) = (attempt.site().clone(), self.boot_id.clone());
        let order =
            Order { spec, label: label.clone(), site, boot_id, accepted: SystemTime::now() };
        attempt.record(order).await
    }

    /// Reads the state directory, before any new attempt. What is damaged is set aside with a
    /// warning, and every process and cgroup of ours that no record accounts for is removed.
    pub async fn recover<L: Label, N: DeserializeOwned>(&self) -> Recovery<L, N> {
        let attempts = self.store.list(Shelf::Attempts).into_iter();
        let attempts: Vec<_> = attempts.filter_map(|id| self.recover_attempt(id)).collect();
        let history = self.store.list(Shelf::History).into_iter();
        let history: Vec<_> = history.filter_map(|id| self.recover_archived(id)).collect();

        if cfg!(windows) {
            self.kill_unborn(attempts.iter().map(|found| found.attempt.id())).await;
        }
        let known = attempts.iter().map(|found| found.attempt.id());
        let unfinished = attempts.iter().filter(|found| found.outcome.is_none());
        self.sweep(
            known.chain(history.iter().map(|found| found.id)),
            unfinished.map(|found| found.attempt.id()),
        )
        .await;
        Recovery { attempts, history }
    }

    /// Reads an attempt's records, and touches no log. `None` if it has opened none so far.
    pub fn recorded_log(&self, id: AttemptId) -> Result<Option<RecordedLog>, Error> {
        RecordedLog::find(&self.store, id)
    }

    /// Removes an attempt from the history.
    pub async fn forget(&self, id: AttemptId) -> Result<(), Error> {
        let dir = self.store.dir(Shelf::History, id);
        blocking(move || dir.remove()).await
    }

    /// The caller's note on what belongs to no one attempt.
    pub fn read_host_note<N: DeserializeOwned>(&self) -> Option<N> {
        self.read(&self.store.host_note())
    }

    /// Replaces that note, so that it survives even a power cut.
    pub async fn write_host_note<N: Serialize + Send + 'static>(
        &self,
        note: N,
    ) -> Result<(), Error> {
        let record = self.store.host_note();
        blocking(move || record.write(&note).and_then(|()| record.sync())).await
    }

    /// Call this twice a minute while accepted attempts wait to be supervised. A successor that
    /// comes over two minutes after the last call reports them lost, and does not start them.
    pub async fn heartbeat(&self) {
        let store = self.store.clone();
        blocking(move || store.heartbeat()).await;
    }

    fn recover_attempt<L: Label, N: DeserializeOwned>(
        &self,
        id: AttemptId,
    ) -> Option<Recovered<L, N>> {
        let Order { label, mut site, accepted, boot_id, .. } =
            self.read_order(Shelf::Attempts, id)?;
        let dir = self.store.dir(Shelf::Attempts, id);
        let looked_after = self.store.last_heartbeat().map_or(accepted, |beat| beat.max(accepted));
        let is_stale = looked_after.elapsed().is_ok_and(|ago| ago > SHELF_LIFE);
        let (kill, outcome) = (self.read(&dir.kill()), dir.outcome().read().ok().flatten());
        let is_over = is_stale || boot_id != self.boot_id || kill.is_some() || outcome.is_some();
        // The name is derived and not read, so no record can point us at another agent's cgroups.
        site.name = self.name_of(id);
        Some(Recovered {
            attempt: Attempt::new(
                id,
                (self.store.clone(), self.cradle.clone()),
                site,
                kill,
                is_stale,
            ),
            label,
            note: self.read(&dir.note()),
            is_waiting: !is_over && !dir.has_had_keeper(),
            outcome,
        })
    }

    fn read<T: DeserializeOwned>(&self, record: &Record<T>) -> Option<T> {
        record.read().inspect_err(|why| self.store.set_aside(record.path(), why)).ok().flatten()
    }

    fn recover_archived<L: Label, N: DeserializeOwned>(
        &self,
        id: AttemptId,
    ) -> Option<Archived<L, N>> {
        let label = self.read_order(Shelf::History, id)?.label;
        let dir = self.store.dir(Shelf::History, id);
        match dir.outcome().read() {
            Ok(Some(outcome)) => {
                return Some(Archived { id, label, note: self.read(&dir.note()), outcome });
            }
            Ok(None) => drop(dir.remove()),
            Err(why) => self.store.set_aside(dir.path(), &why),
        }
        None
    }

    fn read_order<L: Label>(&self, shelf: Shelf, id: AttemptId) -> Option<Order<L>> {
        let dir = self.store.dir(shelf, id);
        match dir.order().read() {
            Ok(Some(order)) => return Some(order),
            Ok(None) if matches!(shelf, Shelf::Attempts) && dir.started().exists() => {
                let (path, cause) = (dir.path().to_owned(), "its order is missing".into());
                self.store.set_aside(dir.path(), &Error::Damaged { path, cause });
            }
            // A crash came while it was being accepted or forgotten.
            Ok(None) => drop(dir.remove()),
            Err(why) => self.store.set_aside(dir.path(), &why),
        }
        None
    }

    /// A keeper that Windows was creating when its supervisor died stays suspended for good, and so
    /// does the process of a trial.
    async fn kill_unborn(&self, attempts: impl Iterator<Item = AttemptId>) {
        let keeperless =
            attempts.filter(|id| !self.store.dir(Shelf::Attempts, *id).has_had_keeper());
        let trial = self.store.owner_tag() + TRIAL;
        let names: HashSet<String> = keeperless.map(|id| self.name_of(id)).chain([trial]).collect();
        let is_ours = Box::new(move |marker: &str| names.contains(marker));
        blocking(|| Strays { is_ours, leader: None, containers: Vec::new() }.kill()).await;
    }

    /// A finished attempt may still have a keeper, closing its log, but has no use for a container.
    async fn sweep(
        &self,
        known: impl Iterator<Item = AttemptId>,
        unfinished: impl Iterator<Item = AttemptId>,
    ) {
        let in_use: HashSet<String> = unfinished.map(|id| self.name_of(id)).collect();
        let known: HashSet<String> = known.map(|id| self.name_of(id)).collect();
        let (tag, store) = (self.store.owner_tag(), self.store.clone());
        let containers =
            self.home.containers(|name| name.starts_with(&tag) && !in_use.contains(name));
        let is_ours = Box::new(move |marker: &str| {
            // A sweep that outlasts recovery must spare the attempts accepted since.
            let id = marker.strip_prefix(&tag).and_then(AttemptId::parse);
            !known.contains(marker)
                && id.is_some_and(|id| !store.dir(Shelf::Attempts, id).order::<()>().exists())
        });
        let mut warned = false;
        let sweep = Arc::new(Strays { is_ours, leader: None, containers }).empty(move |found| {
            if !std::mem::replace(&mut warned, true) {
                let names: Vec<_> =
                    found.iter().map(|p| format!("{} ({})", p.name, p.pid)).collect();
                tracing::warn!(
                    "killing processes that no record accounts for: {}",
                    names.join(", ")
                );
            }
        });
        if tokio::time::timeout(SWEEP_PATIENCE, tokio::spawn(sweep)).await.is_err() {
            tracing::warn!("processes of an earlier run are slow to die; carrying on meanwhile");
        }
    }

    fn name_of(&self, id: AttemptId) -> String {
        format!("{}{id}", self.store.owner_tag())
    }
}

impl Drop for Supervisor {
    /// The cradle shares this process's cgroup, which is about to be put back as it was.
    fn drop(&mut self) {
        self.cradle.dismiss();
    }
}
