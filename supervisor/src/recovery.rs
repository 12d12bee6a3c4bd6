//! Reading what an earlier supervisor left in the state directory.

use std::time::Duration;

use crate::{
    Accepted, AttemptId, Error, Metadata, Outcome,
    attempt::Inner,
    store::{AttemptDir, LaunchRecord, Store, Subdirectory},
    uptime::time_since,
    workspace::Workspace,
};

/// An attempt that nobody looked after for longer than this may have been given to another host.
const MAX_UNATTENDED: Duration = Duration::from_secs(120);

/// What a state directory held.
#[non_exhaustive]
#[must_use = "its trees run on unsupervised, and its outcomes come back at every start"]
pub struct Recovery<M: Metadata> {
    /// Accepted, and not yet acknowledged.
    pub attempts: Vec<Recovered<M>>,
    /// Archived, and not yet forgotten.
    pub history: Vec<Archived<M>>,
}

/// An attempt that an earlier supervisor accepted.
#[non_exhaustive]
pub struct Recovered<M: Metadata> {
    /// Start it to take it over, whether it is waiting, running or finished.
    pub attempt: Accepted<M>,
    /// As it was accepted with.
    pub metadata: M,
    /// As last given to [`Handle::write_note`](crate::Handle::write_note).
    pub note: Option<M::Note>,
    /// Nothing has run yet, so starting it runs the command.
    pub is_waiting: bool,
    /// How it ended, if it has.
    pub outcome: Option<Outcome>,
}

/// An attempt in the history.
#[non_exhaustive]
pub struct Archived<M: Metadata> {
    /// For [`Supervisor::forget`](crate::Supervisor::forget).
    pub id: AttemptId,
    /// As it was accepted with.
    pub metadata: M,
    /// As last given to [`Handle::write_note`](crate::Handle::write_note).
    pub note: Option<M::Note>,
    /// How it ended.
    pub outcome: Outcome,
}

impl<M: Metadata> Recovery<M> {
    /// Those of the attempts that have no outcome, and of all others.
    pub(crate) fn ids(&self) -> (Vec<AttemptId>, Vec<AttemptId>) {
        let (unfinished, finished): (Vec<_>, Vec<_>) =
            self.attempts.iter().partition(|found| found.outcome.is_none());
        let id_of = |found: &Recovered<M>| found.attempt.id();
        let archived = self.history.iter().map(|found| found.id);
        let finished = finished.into_iter().map(id_of).chain(archived);
        (unfinished.into_iter().map(id_of).collect(), finished.collect())
    }
}

/// Every record is read before anything is killed, so that an error leaves all trees as they were.
pub(crate) fn recover<M: Metadata>(workspace: &Workspace) -> Result<Recovery<M>, Error> {
    let store = &workspace.store;
    let mut attempts = Vec::new();
    for id in store.list(Subdirectory::Attempts)? {
        attempts.extend(read_attempt(workspace, id)?);
    }
    let mut history = Vec::new();
    for id in store.list(Subdirectory::History)? {
        history.extend(read_archived(store, id)?);
    }
    Ok(Recovery { attempts, history })
}

/// Every attempt that has an outcome, as history. What cannot be read is left out, and left alone.
pub(crate) fn inspect<M: Metadata>(store: &Store) -> Recovery<M> {
    let read = |subdirectory, id| {
        let dir = store.dir(subdirectory, id);
        let outcome = dir.outcome().read().ok()??;
        let metadata = dir.launch_record::<M>().read().ok()??.metadata;
        Some(Archived { id, metadata, note: dir.note().read().ok().flatten(), outcome })
    };
    let all_in = |folder| store.peek(folder).filter_map(move |id| read(folder, id));
    let history = all_in(Subdirectory::Attempts).chain(all_in(Subdirectory::History)).collect();
    Recovery { attempts: Vec::new(), history }
}

fn read_attempt<M: Metadata>(
    workspace: &Workspace,
    id: AttemptId,
) -> Result<Option<Recovered<M>>, Error> {
    let store = &workspace.store;
    let dir = store.dir(Subdirectory::Attempts, id);
    let Some(record) = read_launch_record::<M>(store, &dir)? else { return Ok(None) };
    let kill = store.read_or_set_aside(&dir.kill())?;
    let mut outcome = match dir.outcome().read() {
        // Supervising it sets the record aside, and reports the attempt lost.
        Err(error) if error.is_damage() => None,
        read => read?,
    };

    let age = time_since(record.accepted_uptime, record.accepted);
    let is_stale = store.since_heartbeat().map_or(age, |since| since.min(age)) > MAX_UNATTENDED;
    let has_rebooted = record.boot_id != store.boot_id;
    if let Some(outcome) = outcome.as_mut().filter(|_| has_rebooted) {
        outcome.ended_uptime = None;
    }
    let is_over = is_stale || has_rebooted || kill.is_some() || outcome.is_some();
    Ok(Some(Recovered {
        note: store.read_or_set_aside(&dir.note())?,
        is_waiting: !is_over && !dir.has_had_keeper(),
        attempt: Accepted::recovered(Inner::recovered(id, workspace.origin(id), kill, is_stale)),
        metadata: record.metadata,
        outcome,
    }))
}

fn read_archived<M: Metadata>(store: &Store, id: AttemptId) -> Result<Option<Archived<M>>, Error> {
    let dir = store.dir(Subdirectory::History, id);
    // A crash can come while an attempt is being forgotten.
    let has_records = dir.launch_record::<M>().exists() && dir.outcome().exists();
    if !has_records {
        let _ = dir.remove();
        return Ok(None);
    }
    let Some(record) = read_launch_record::<M>(store, &dir)? else { return Ok(None) };
    let Some(mut outcome) = set_aside_if_damaged(store, &dir, dir.outcome().read())?.flatten()
    else {
        return Ok(None);
    };
    if record.boot_id != store.boot_id {
        outcome.ended_uptime = None;
    }
    let note = store.read_or_set_aside(&dir.note())?;
    Ok(Some(Archived { id, metadata: record.metadata, note, outcome }))
}

/// `None` if the attempt is of no use, and has been removed or set aside.
fn read_launch_record<M: Metadata>(
    store: &Store,
    dir: &AttemptDir,
) -> Result<Option<LaunchRecord<M>>, Error> {
    let read = match dir.launch_record().read() {
        Ok(Some(record)) => Ok(record),
        Ok(None) if dir.started().exists() => {
            Err(Error::Damaged { path: dir.path().into(), cause: "its order is missing".into() })
        }
        Ok(None) => {
            // A crash came while it was being accepted.
            let _ = dir.remove();
            return Ok(None);
        }
        Err(error) => Err(error),
    };
    set_aside_if_damaged(store, dir, read)
}

/// For a record that the attempt is of no use without: damage sets the whole directory aside.
fn set_aside_if_damaged<T>(
    store: &Store,
    dir: &AttemptDir,
    read: Result<T, Error>,
) -> Result<Option<T>, Error> {
    match read {
        Err(damage) if damage.is_damage() => {
            store.set_aside(dir.path(), &damage);
            Ok(None)
        }
        read => read.map(Some),
    }
}
