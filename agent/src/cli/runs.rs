//! The state directories of this user's `run`s: finding a live one, and clearing up after dead ones.

use std::{
    fs::{self, File},
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use framewarden_supervisor::{Keeper, Kill, KillCause, Options, Recovered, Supervisor};
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{platform, runtime::Purpose};

const PREFIX: &str = "framewarden-run-";
/// Has the agent's address and the job's name, with a space between.
const ADDRESS_FILE: &str = "address";
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// A directory that is still unlocked and without its folders by then is no new one.
const START_TIME: Duration = Duration::from_secs(60);

pub(super) fn new_state_dir() -> Result<TempDir> {
    let mut state = tempfile::Builder::new();
    platform::make_private(&mut state);
    state.prefix(PREFIX).tempdir().context("cannot create a state directory (TMPDIR says where)")
}

pub(super) fn announce(state: &Path, agent: SocketAddr, job: &str) -> io::Result<()> {
    fs::write(state.join(ADDRESS_FILE), format!("{agent} {job}"))
}

/// Each one's agent and job, oldest first.
pub(super) fn live() -> Vec<(SocketAddr, String)> {
    let read = |state: PathBuf| {
        let path = state.join(ADDRESS_FILE);
        let text = fs::read_to_string(&path).ok().filter(|_| is_locked(&state))?;
        let (agent, job) = text.split_once(' ')?;
        Some((path.metadata().ok()?.modified().ok()?, (agent.parse().ok()?, job.to_owned())))
    };
    let mut runs: Vec<_> = state_dirs().filter_map(read).collect();
    runs.sort();
    runs.into_iter().map(|(_, run)| run).collect()
}

fn state_dirs() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    let is_own = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|dir| dir.is_dir() && platform::is_own(&dir))
    };
    entries.filter(is_own).map(|entry| entry.path())
}

fn is_locked(state: &Path) -> bool {
    File::open(state.join("lock")).is_ok_and(|lock| lock.try_lock().is_err())
}

/// A run that got SIGKILL leaves its state directory. If its keepers got one too, it leaves more.
pub(super) async fn clean_up_killed() {
    for path in state_dirs().filter(|path| !is_locked(path)) {
        // A new directory is locked before it gets its folders.
        if !path.join("attempts").exists() {
            let age = path.metadata().and_then(|dir| dir.modified()).map(|at| at.elapsed());
            if matches!(age, Ok(Ok(age)) if age > START_TIME) {
                let _ = fs::remove_dir_all(&path);
            }
            continue;
        }
        let keeper = Keeper::<Purpose>::this_program();
        let Ok((_locked, recovery)) = Supervisor::open(&path, keeper, Options::default()).await
        else {
            continue;
        };
        let end = |Recovered { attempt, .. }: Recovered<Purpose>| async move {
            attempt
                .handle()
                .kill(Kill::new(KillCause::Shutdown, "a later run", "its own run was killed"))
                .await;
            attempt.start().wait().await.ack().await
        };
        // A tree that cannot die must not keep this run from starting.
        if timeout(CLEAN_UP_TIMEOUT, join_all(recovery.attempts.into_iter().map(end))).await.is_ok()
        {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
