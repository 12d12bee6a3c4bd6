//! The state directories of this user's `run`s: finding one, keeping the latest few, and clearing up
//! after those that were killed.

use std::{
    fs::{self, File},
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use framewarden_proto::v1;
use framewarden_supervisor::{Keeper, Kill, KillCause, Options, Recovered, Supervisor};
use futures_util::future::join_all;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{api, net::Channel, platform, runtime::Purpose, stub::Job, text};

const PREFIX: &str = "framewarden-run-";
const NOTE_FILE: &str = "run.json";
/// Says that no process or cgroup of the run is left.
const CLEAN_FILE: &str = "clean";
/// Only the latest is asked, but a job may be resumed after others have run.
const MAX_KEPT: usize = 3;
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(10);
/// A directory that is still unlocked and without its folders by then is no new one.
const START_TIME: Duration = Duration::from_secs(60);

/// What a run says of itself once its agent answers.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) agent: SocketAddr,
    pub(super) stub: SocketAddr,
    pub(super) job: String,
    log_dir: String,
    /// A `v1::Host`.
    host: Vec<u8>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Run {
    pub(super) note: Note,
    pub(super) is_live: bool,
    /// When it started, or else when its last frame ended.
    pub(super) time: SystemTime,
    dir: PathBuf,
}

/// That of this process's own run. It is kept when this is dropped, if the run got to start.
pub(super) struct StateDir {
    path: PathBuf,
    making_room: Option<JoinHandle<()>>,
}

impl StateDir {
    pub(super) fn new() -> Result<Self> {
        let mut state = tempfile::Builder::new();
        platform::make_private(&mut state);
        let made = state.prefix(PREFIX).tempdir();
        let path = made.context("cannot create a state directory (TMPDIR says where)")?.keep();
        Ok(Self { path, making_room: None })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Takes over the records of the run that `job` resumes, so that questions cover the whole job.
    pub(super) fn inherit(&self, job: &Job) {
        let is_same = |run: &Run| run.note.job == job.name && run.note.log_dir == job.log_dir;
        let Some(earlier) = kept().rfind(is_same) else { return };
        for folder in ["history", "usage"] {
            let _ = fs::rename(earlier.dir.join(folder), self.path.join(folder));
        }
        let _ = fs::remove_dir_all(earlier.dir);
    }

    /// Removes the oldest run's records beside the job, since a large one's take a while.
    pub(super) fn make_room(&mut self) {
        self.making_room = thread::Builder::new().spawn(|| keep_latest(MAX_KEPT - 1)).ok();
    }

    pub(super) fn announce(
        &self,
        [agent, stub]: [SocketAddr; 2],
        job: &Job,
        host: &v1::Host,
    ) -> io::Result<()> {
        let (log_dir, host) = (job.log_dir.clone(), host.encode_to_vec());
        let note = Note { agent, stub, job: job.name.clone(), log_dir, host };
        fs::write(self.path.join(NOTE_FILE), serde_json::to_vec(&note)?)
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        let _ = self.making_room.take().map(JoinHandle::join);
        // Attempts that are left are for the next run to clear up.
        if !fs::read_dir(self.path.join("attempts")).is_ok_and(|mut left| left.next().is_some()) {
            keep_or_remove(&self.path);
        }
        keep_latest(MAX_KEPT);
    }
}

impl Run {
    fn read(dir: PathBuf) -> Option<Self> {
        let note = serde_json::from_slice(&fs::read(dir.join(NOTE_FILE)).ok()?).ok()?;
        let is_live = is_locked(&dir);
        let changed = |name| dir.join(name).metadata().and_then(|file| file.modified()).ok();
        let time = changed(NOTE_FILE).max(changed("attempts").filter(|_| !is_live))?;
        Some(Self { note, is_live, time, dir })
    }

    /// Where its agent's service answers, now that it has ended.
    pub(super) async fn open_records(&self) -> Result<Channel> {
        let mut host = v1::Host::decode(&*self.note.host).unwrap_or_default();
        let reason = format!("this is {self}");
        host.holds = vec![v1::Hold { kind: v1::HoldKind::Leaving.into(), reason, is_fault: false }];
        let opened = api::of_ended_agent(&self.dir, host).await;
        opened.with_context(|| format!("cannot read the records of {self}"))
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "your run of {}", text::printable(&self.note.job))?;
        if !self.is_live {
            write!(f, ", which ended at {}", text::local_time(self.time, "%Y-%m-%d %H:%M:%S"))?;
        }
        Ok(())
    }
}

/// The ended ones and then the live ones, each oldest first.
pub(super) fn all() -> Vec<Run> {
    let mut runs: Vec<_> = state_dirs().filter_map(Run::read).collect();
    runs.sort_by_key(|run| (run.is_live, run.time));
    runs
}

fn kept() -> impl DoubleEndedIterator<Item = Run> {
    all().into_iter().filter(|run| is_clean(&run.dir))
}

fn keep_latest(count: usize) {
    kept().rev().skip(count).for_each(|run| drop(fs::remove_dir_all(run.dir)));
}

fn is_clean(state: &Path) -> bool {
    state.join(CLEAN_FILE).exists()
}

/// For a directory of which no attempt is left.
fn keep_or_remove(state: &Path) {
    if Run::read(state.into()).is_none() || File::create(state.join(CLEAN_FILE)).is_err() {
        let _ = fs::remove_dir_all(state);
    }
}

fn state_dirs() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    let is_own = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|dir| dir.is_dir() && platform::is_own(&dir))
    };
    entries.filter(is_own).map(|entry| entry.path())
}

/// Shared, so that two who look at once do not take each other for the run.
fn is_locked(state: &Path) -> bool {
    File::open(state.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// A run that got SIGKILL leaves its attempts. If its keepers got one too, it leaves processes.
pub(super) async fn clean_up_killed() {
    let is_kept = |path: &PathBuf| is_clean(path) && Run::read(path.clone()).is_some();
    for path in state_dirs().filter(|path| !is_locked(path) && !is_kept(path)) {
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
            attempt.start().wait().await.archive().await
        };
        // A tree that cannot die must not keep this run from starting.
        if timeout(CLEAN_UP_TIMEOUT, join_all(recovery.attempts.into_iter().map(end))).await.is_ok()
        {
            keep_or_remove(&path);
        }
    }
}
