//! Removing, at start-up, the processes and enclosures that no record accounts for.

use std::{
    collections::HashSet,
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use crate::{
    AttemptId, Engine, ProcessUsage,
    blocking::blocking,
    containment::{ENGINE, Orphans, markers_with_daemons, markers_with_keeper, remove_if_free},
    store::{Store, Subdirectory},
    temp_dir::{TEMP_DISK, TempDir},
    workspace::{self, Workspace},
};

/// How long start-up waits for orphans to die before it leaves them to the background.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(5);
const CONTAINER_INTERVAL: Duration = Duration::from_secs(60);

/// A finished attempt may still have a keeper, closing its log, but has no use for an enclosure.
pub(crate) async fn remove_orphans(
    workspace: &Workspace,
    unfinished: &[AttemptId],
    finished: &[AttemptId],
) {
    if cfg!(windows) {
        kill_suspended(workspace, unfinished).await;
    }
    let tag = workspace.store.owner_tag();
    let in_use: HashSet<String> = unfinished.iter().map(|id| workspace.name_of(*id)).collect();
    let placements = workspace.existing(|name| name.starts_with(&tag) && !in_use.contains(name));

    let known: HashSet<AttemptId> = unfinished.iter().chain(finished).copied().collect();
    let store = workspace.store.clone();
    let with_daemons = markers_with_daemons();
    let is_orphan = move |marker: &str| {
        let Some(Ok(id)) = marker.strip_prefix(&tag).map(str::parse) else { return false };
        // A sweep that outlasts start-up must spare the attempts accepted since.
        !known.contains(&id)
            && !with_daemons.contains(marker)
            && !store.dir(Subdirectory::Attempts, id).launch_record::<()>().exists()
    };

    let mut has_warned = false;
    let warn_once = move |found: Vec<ProcessUsage>| {
        if !has_warned {
            let names: Vec<_> = found.iter().map(|p| format!("{} ({})", p.name, p.pid)).collect();
            tracing::warn!("killing processes that no record accounts for: {}", names.join(", "));
            has_warned = true;
        }
    };
    let sweep = tokio::spawn(Orphans::new(placements, is_orphan).remove(warn_once));
    if tokio::time::timeout(SWEEP_TIMEOUT, sweep).await.is_err() {
        tracing::warn!("processes of an earlier run are slow to die; carrying on meanwhile");
    }
    if let Some(parent) = workspace.temp_parent.clone() {
        let store = Arc::downgrade(&workspace.store);
        tokio::spawn(TEMP_DISK.run(move || {
            let is_unused =
                |dir: &TempDir| store.upgrade().is_some_and(|s| is_over(&s, dir.owner()));
            TempDir::all_in(&parent).filter(is_unused).for_each(|dir| remove_if_free(&dir));
        }));
    }
}

/// Whether `name` is that of an attempt of this store which has ended, or has no record.
fn is_over(store: &Store, name: &str) -> bool {
    let Some(Ok(id)) = name.strip_prefix(&store.owner_tag()).map(str::parse) else { return false };
    let dir = store.dir(Subdirectory::Attempts, id);
    !dir.launch_record::<()>().exists() || dir.outcome().exists()
}

pub(crate) fn keep_removing_containers(workspace: &Workspace) {
    if let Some(engine) = workspace.engine.clone() {
        tokio::spawn(remove_containers(engine, Arc::downgrade(&workspace.store)));
    }
}

/// Removes the containers that no unfinished attempt has, for as long as the supervisor lasts. A
/// daemon may finish making one after its client was killed, and its keeper found none to remove.
async fn remove_containers(engine: Engine, store: Weak<Store>) {
    let mut is_failing = false;
    while let Some(store) = store.upgrade() {
        let engine = engine.clone();
        let removed = ENGINE.run(move || remove_unused(&engine, &store)).await;
        if let Err(error) = &removed
            && !is_failing
        {
            tracing::warn!(
                "cannot look for containers that were left behind: {error}; still trying"
            );
        }
        is_failing = removed.is_err();
        tokio::time::sleep(CONTAINER_INTERVAL).await;
    }
}

fn remove_unused(engine: &Engine, store: &Store) -> io::Result<()> {
    for name in engine.containers(&store.owner_tag())? {
        // A keeper may still have a shared daemon in it.
        if is_over(store, &name) && !markers_with_keeper().contains(&name) {
            engine.remove(&name)?;
        }
    }
    Ok(())
}

/// A keeper that Windows was creating when its supervisor died stays suspended for good, and so
/// does the process of a probe.
async fn kill_suspended(workspace: &Workspace, attempts: &[AttemptId]) {
    let store = &workspace.store;
    let keeperless =
        attempts.iter().filter(|id| !store.dir(Subdirectory::Attempts, **id).has_had_keeper());
    let mut names: HashSet<String> = keeperless.map(|id| workspace.name_of(*id)).collect();
    names.insert(workspace::probe_name(store));
    let mut orphans = Orphans::new(Vec::new(), move |marker| names.contains(marker));
    blocking(move || orphans.kill()).await;
}
