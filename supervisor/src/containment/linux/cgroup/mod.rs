//! Containment in cgroups: v2, v1, or the hybrid of both.

mod home;
mod memory;
mod mounts;
mod oom;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use cgroups_rs::{FreezerState, fs::freezer::FreezerController};
pub(crate) use home::Home;
pub(crate) use memory::MemoryCgroup;
pub(crate) use mounts::{cgroups_of, own_memory_cgroup, own_pressure_file};
pub(crate) use oom::OOM_KILLER;
use serde::{Deserialize, Serialize};

use super::{Accounted, Container, Departed, OomWatch, inferred_oom::InferredOom};
use crate::{
    Bytes, Kill,
    error::{Doing, Error},
    kernel_file::KernelFile,
    process::{self, Process},
};

/// The cgroups that attempts' cgroups are made in, one for each hierarchy in use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Parents {
    memory: Option<MemoryCgroup>,
    unified: Option<PathBuf>,
    freezer: Option<PathBuf>,
}

impl Parents {
    pub(crate) fn child(&self, name: &str) -> Cgroup {
        Cgroup(Self {
            memory: self.memory.as_ref().map(|memory| memory.child(name)),
            unified: self.unified.as_ref().map(|dir| dir.join(name)),
            freezer: self.freezer.as_ref().map(|dir| dir.join(name)),
        })
    }

    /// Each directory once, with the file that a single-threaded process joins it through.
    fn dirs(&self) -> impl Iterator<Item = (&Path, &'static str)> {
        // Moving one thread, as `tasks` does, avoids a lock that every fork on the host shares.
        let v1_memory = self.memory.iter().filter(|memory| memory.is_v1()).map(MemoryCgroup::dir);
        let v1 = v1_memory.chain(self.freezer.as_deref()).map(|dir| (dir, "tasks"));
        self.unified.as_deref().map(|dir| (dir, "cgroup.procs")).into_iter().chain(v1)
    }
}

/// One attempt's cgroup in each hierarchy. It need not exist.
pub(crate) struct Cgroup(Parents);

impl Cgroup {
    pub(crate) fn create(self, limit: Option<Bytes>) -> Result<Self, Error> {
        // An earlier keeper's, which a kill that was cut short may have left frozen.
        if self.0.dirs().any(|(dir, _)| dir.exists()) {
            self.remove()?;
        }
        let made = (self.0.dirs())
            .try_for_each(|(dir, _)| fs::create_dir_all(dir).doing("create the cgroup", dir))
            .and_then(|()| self.0.memory.iter().try_for_each(|memory| memory.configure(limit)));
        if made.is_err() {
            let _ = self.remove();
        }
        made.map(|()| self)
    }

    pub(crate) fn past_oom_kill(&self, limit: Option<Bytes>) -> Option<Kill> {
        oom::CgroupOom::past_kill(self.0.memory.clone()?, limit)
    }
}

impl Container for Cgroup {
    fn entrances(&self) -> Result<Vec<File>, Error> {
        let paths = self.0.dirs().map(|(dir, file)| dir.join(file));
        paths.map(|path| File::options().write(true).open(&path).doing("open", &path)).collect()
    }

    fn members(&self) -> Vec<Process> {
        self.0.dirs().next().map(|(dir, _)| members(dir)).unwrap_or_default()
    }

    fn memory(&self) -> Option<Accounted> {
        self.0.memory.as_ref()?.accounted()
    }

    fn watch_oom(&self, limit: Option<Bytes>) -> Box<dyn OomWatch> {
        match &self.0.memory {
            Some(memory) => Box::new(oom::CgroupOom::new(memory.clone(), limit)),
            None => Box::new(InferredOom::new()),
        }
    }

    fn departed(&self) -> Departed {
        super::reaped()
    }

    fn ask_to_stop(&self) {
        super::terminate_each(&self.members());
    }

    fn kill(&self) {
        let unified = self.0.unified.as_ref();
        if unified.is_some_and(|dir| write(&dir.join("cgroup.kill"), "1").is_ok()) {
            return;
        }
        // Before Linux 5.14: freeze, so that nothing forks between the listing and the signals.
        let freezer = match (&self.0.freezer, unified) {
            (Some(dir), _) => Some(FreezerController::new(dir.clone(), PathBuf::new(), false)),
            (None, Some(dir)) => Some(FreezerController::new(dir.clone(), PathBuf::new(), true)),
            (None, None) => None,
        };
        let freezer = freezer.filter(|freezer| freezer.freeze().is_ok());
        // A member that is stuck in the kernel never freezes, so do not wait long.
        for _ in 0..10 {
            match freezer.as_ref().map(FreezerController::state) {
                Some(Ok(FreezerState::Freezing)) => thread::sleep(Duration::from_micros(500)),
                _ => break,
            }
        }
        self.members().iter().for_each(Process::kill);
        if let Some(freezer) = freezer {
            let _ = freezer.thaw();
        }
    }

    /// A process of root's can move itself out, and is still below the keeper.
    fn kill_harder(&self) {
        super::Subreaper.kill();
    }

    fn remove(&self) -> Result<(), Error> {
        let mut dirs = self.0.dirs().flat_map(|(dir, _)| subtree(dir).into_iter().rev());
        dirs.try_for_each(|dir| match fs::remove_dir(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove the cgroup", &dir),
        })
    }
}

/// The live processes in a cgroup and below it, oldest first.
pub(super) fn members(dir: &Path) -> Vec<Process> {
    let list = || -> Vec<u32> { subtree(dir).iter().flat_map(|dir| pids(dir)).collect() };
    let mut members: Vec<_> = list().into_iter().filter_map(Process::read).collect();
    if !members.is_empty() {
        // A pid may have gone to a stranger between the listing and the reading.
        let mut still = list();
        still.sort_unstable();
        members.retain(|p| !p.is_zombie() && still.binary_search(&p.id.pid).is_ok());
    }
    process::sort_oldest_first(&mut members);
    members
}

fn pids(dir: &Path) -> Vec<u32> {
    let list = KernelFile::read(dir.join("cgroup.procs"));
    list.iter().flat_map(KernelFile::words).filter_map(|pid| pid.parse().ok()).collect()
}

/// A cgroup and those that its members made below it, parents first.
fn subtree(dir: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![dir.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next) {
        let found = children(dir);
        dirs.extend(found);
        next += 1;
    }
    dirs
}

fn children(dir: &Path) -> Vec<PathBuf> {
    use std::os::unix::fs::MetadataExt;
    // A directory's link count is two more than its subdirectories, which saves most listings.
    if dir.metadata().is_ok_and(|found| found.nlink() == 2) {
        return Vec::new();
    }
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()).collect()
}

/// Moves this process into each of `cgroups`.
pub(crate) fn join(cgroups: &[PathBuf]) -> Result<(), Error> {
    cgroups.iter().try_for_each(|dir| write(&dir.join("cgroup.procs"), "0"))
}

/// Unlike `fs::write`, this reports a file that the kernel lacks as not found.
fn write(path: &Path, value: &str) -> Result<(), Error> {
    use io::Write;
    let file = File::options().write(true).open(path);
    file.and_then(|mut file| file.write_all(value.as_bytes())).doing("write", path)
}
