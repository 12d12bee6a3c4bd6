//! Containment in cgroups: v2, v1, or the hybrid of both.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use cgroups_rs::{FreezerState, fs::freezer::FreezerController};
use serde::{Deserialize, Serialize};

use super::{cgroup_oom::CgroupOom, inferred_oom::InferredOom, subreaper::Subreaper};
use crate::{
    Kill, Limits, Waits,
    cgroup::{MemoryCgroup, OwnCgroups, cpu, files, pids, stalls},
    containment::{Enclosure, OomWatch, ReapedUsage},
    error::{Doing, Error},
    memory::MemoryCharge,
    process::Process,
};

/// A member that is stuck in the kernel never freezes, so a kill waits only this many pauses.
const FREEZE_TRIES: u32 = 10;
const FREEZE_INTERVAL: Duration = Duration::from_micros(500);

/// One cgroup in each hierarchy that is in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::containment) struct CgroupDirs {
    pub(super) memory: Option<MemoryCgroup>,
    pub(super) unified: Option<PathBuf>,
    pub(super) freezer: Option<PathBuf>,
    /// On v2, these two are `unified` again.
    pub(super) cpu: Option<PathBuf>,
    pub(super) pids: Option<PathBuf>,
}

impl CgroupDirs {
    pub(super) fn child(&self, name: &str) -> Cgroup {
        let below = |parent: &Option<PathBuf>| parent.as_ref().map(|dir| dir.join(name));
        let dirs = Self {
            memory: self.memory.as_ref().map(|memory| memory.child(name)),
            unified: below(&self.unified),
            freezer: below(&self.freezer),
            cpu: below(&self.cpu),
            pids: below(&self.pids),
        };
        Cgroup { dirs, kill_file: None }
    }

    /// Each directory once, and first the best to list members by.
    pub(super) fn all(&self) -> Vec<&Path> {
        let memory = self.memory.as_ref().map(MemoryCgroup::dir);
        let others = [&self.freezer, &self.cpu, &self.pids].map(Option::as_deref);
        let mut all = Vec::new();
        for dir in [self.unified.as_deref(), memory].into_iter().chain(others).flatten() {
            if !all.contains(&dir) {
                all.push(dir);
            }
        }
        all
    }

    pub(super) fn is_v1(&self, dir: &Path) -> bool {
        self.unified.as_deref() != Some(dir)
    }
}

/// One attempt's cgroups. They need not exist.
pub(super) struct Cgroup {
    dirs: CgroupDirs,
    /// `cgroup.kill`, opened in advance so that a kill needs no free descriptor.
    kill_file: Option<File>,
}

impl Cgroup {
    pub(super) fn create(&mut self, limits: &Limits) -> Result<(), Error> {
        let dirs = &self.dirs;
        for dir in dirs.all() {
            files::create(dir).doing("create the cgroup", dir)?;
        }
        if let Some(memory) = &dirs.memory {
            memory.configure(limits.memory)?;
        }
        if let Some(dir) = &dirs.cpu {
            cpu::configure(dir, dirs.is_v1(dir), limits)?;
        }
        if let Some(dir) = &dirs.pids {
            pids::configure(dir, limits.tasks)?;
        }
        self.kill_file = self.open_kill_file();
        Ok(())
    }

    /// Fails while members remain.
    pub(super) fn remove(&self) -> Result<(), Error> {
        self.dirs.all().into_iter().try_for_each(files::remove)
    }

    /// `None` before Linux 5.14.
    fn open_kill_file(&self) -> Option<File> {
        File::options().write(true).open(self.dirs.unified.as_ref()?.join("cgroup.kill")).ok()
    }

    fn freezer(&self) -> Option<FreezerController> {
        let is_v2 = self.dirs.freezer.is_none();
        let dir = self.dirs.freezer.as_ref().or(self.dirs.unified.as_ref())?;
        Some(FreezerController::new(dir.clone(), PathBuf::new(), is_v2))
    }

    /// Returns the freezer to thaw with, unless nothing could be frozen.
    fn freeze(&self) -> Option<FreezerController> {
        let freezer = self.freezer()?;
        freezer.freeze().ok()?;
        for _ in 0..FREEZE_TRIES {
            match freezer.state() {
                Ok(FreezerState::Freezing) => thread::sleep(FREEZE_INTERVAL),
                _ => break,
            }
        }
        Some(freezer)
    }
}

/// Returns whether every move worked.
fn move_to<'a>(cgroups: impl IntoIterator<Item = &'a Path>, process: &Process) -> bool {
    let pid = process.id.pid.to_string();
    let moves = cgroups.into_iter().map(|dir| files::write(&dir.join("cgroup.procs"), &pid));
    moves.filter(Result::is_err).count() == 0
}

impl Enclosure for Cgroup {
    fn procs_files(&self) -> Result<Vec<File>, Error> {
        let open = |dir: &Path| {
            // Moving one thread, as `tasks` does, avoids a lock that every fork on the host shares.
            let path = dir.join(if self.dirs.is_v1(dir) { "tasks" } else { "cgroup.procs" });
            File::options().write(true).open(&path).doing("open", &path)
        };
        self.dirs.all().into_iter().map(open).collect()
    }

    fn limits_tasks(&self) -> bool {
        self.dirs.pids.is_some()
    }

    fn reached_task_limit(&self) -> Option<u32> {
        pids::reached_limit(self.dirs.pids.as_ref()?)
    }

    fn has_reached_memory_limit(&self) -> bool {
        self.dirs.memory.as_ref().is_some_and(MemoryCgroup::has_reached_limit)
    }

    fn members(&self) -> Vec<Process> {
        self.dirs.all().first().map(|dir| files::members(dir)).unwrap_or_default()
    }

    /// systemd moves a snap to a scope of its own, and a process of root's can move itself.
    fn strays(&self, members: &[Process]) -> Vec<Process> {
        let inside: HashSet<_> = members.iter().map(|member| member.id).collect();
        let mut strays = Subreaper.members();
        strays.retain(|descendant| !inside.contains(&descendant.id));
        strays
    }

    fn bring_back(&self, stray: &Process) -> bool {
        // A container's engine needs its own cgroups, and so does snapd until the program runs.
        let is_in_container = stray.link("ns/pid") != fs::read_link("/proc/self/ns/pid").ok();
        let program = stray.link("exe").unwrap_or_default();
        let is_snapd =
            program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"snap"));
        // It may only have been started since the members were listed.
        let is_member = || self.members().iter().any(|member| member.id == stray.id);
        !is_in_container && !is_snapd && !is_member() && move_to(self.dirs.all(), stray)
    }

    fn let_go(&self, member: &Process) -> bool {
        let keepers = OwnCgroups::of(None).all;
        move_to(keepers.iter().map(PathBuf::as_path), member);
        self.members().iter().all(|still| still.id != member.id)
    }

    fn counts_memory(&self) -> bool {
        self.dirs.memory.is_some()
    }

    fn memory(&self) -> Option<MemoryCharge> {
        self.dirs.memory.as_ref()?.charged()
    }

    fn waits(&self) -> Option<Waits> {
        stalls::waits(self.dirs.unified.as_ref()?)
    }

    fn watch_oom(&self, limits: &Limits, oom_score_adj: i32) -> Box<dyn OomWatch> {
        match &self.dirs.memory {
            Some(memory) => Box::new(CgroupOom::new(memory.clone(), limits.memory)),
            None => Box::new(InferredOom::new(oom_score_adj)),
        }
    }

    fn past_oom_kill(&self, limits: &Limits) -> Option<Kill> {
        CgroupOom::past_kill(self.dirs.memory.clone()?, limits.memory)
    }

    fn reaped_usage(&self) -> ReapedUsage {
        Subreaper.reaped_usage()
    }

    /// Never with v1's freezer, which stops a task inside an NFS call with that call's locks held.
    fn set_frozen(&self, is_frozen: bool) -> bool {
        let file = self.dirs.unified.as_ref().map(|dir| dir.join("cgroup.freeze"));
        file.is_some_and(|file| files::write(&file, if is_frozen { "1" } else { "0" }).is_ok())
    }

    fn ask_to_stop(&self, members: &[Process]) {
        members.iter().for_each(Process::terminate);
    }

    fn kill(&self) {
        let kill = |file: &File| file.write_at(b"1", 0).is_ok();
        if self.kill_file.as_ref().is_some_and(kill)
            || self.open_kill_file().as_ref().is_some_and(kill)
        {
            // What v1 has frozen cannot die, and a paused tree's keeper may be gone.
            if self.dirs.freezer.is_some() {
                let _ = self.freezer().map(|freezer| freezer.thaw());
            }
            return;
        }
        // Before Linux 5.14: freeze, so that nothing forks between the listing and the signals.
        let freezer = self.freeze();
        self.members().iter().for_each(Process::kill);
        if let Some(freezer) = freezer {
            let _ = freezer.thaw();
        }
    }
}
