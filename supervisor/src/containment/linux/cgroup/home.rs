//! Finding out, by trying, which cgroups this process may make below its own.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{MemoryCgroup, Parents, children, mounts::OwnCgroups, pids, write};
use crate::{
    Containment,
    error::{Doing, Error},
    kernel_file::KernelFile,
};

/// Where the supervisor and its keepers live on v2, since a cgroup that gives its children a
/// controller may hold no process itself.
const LEAF: &str = "framewarden-agent";

/// The supervisor's place in the cgroup hierarchies.
#[derive(Default)]
pub(crate) struct Home {
    parents: Parents,
    /// Why there is no memory controller, if there is none.
    shortfall: Option<String>,
    /// The cgroup that this process left for [`LEAF`].
    vacated: Option<PathBuf>,
}

impl Home {
    /// `trial` is the name of a cgroup to make and remove again.
    /// With an `anchor`, its cgroups take the place of ours, and all that is in them is ours to move.
    pub(crate) fn settle(trial: &str, anchor: Option<u32>) -> Self {
        let own = OwnCgroups::of(anchor);
        let unified = own.unified.map(outside_leaf);
        let mut home = Self::default();
        let tried = unified.map(|dir| try_child(&dir, trial).map(|can_kill| (dir, can_kill)));
        let can_kill = matches!(tried, Some(Ok((_, true))));
        home.parents.unified = tried.as_ref().and_then(|t| t.as_ref().ok()).map(|t| t.0.clone());
        if !can_kill {
            home.parents.freezer = own.freezer_v1.filter(|dir| try_child(dir, trial).is_ok());
        }

        let memory = match (own.memory_v1, tried) {
            (Some(dir), _) => {
                try_child(&dir, trial).map(|_| MemoryCgroup::V1(dir)).map_err(|e| e.to_string())
            }
            (None, Some(Ok((dir, _)))) => {
                home.hand_memory_down(&dir, anchor.is_some()).map(|()| MemoryCgroup::V2(dir))
            }
            (None, Some(Err(error))) => Err(error.to_string()),
            (None, None) => Err("no cgroup file system is mounted".into()),
        };
        match memory {
            Ok(memory) => home.parents.memory = Some(memory),
            Err(why) => home.shortfall = Some(why),
        }
        home
    }

    pub(crate) fn parents(&self) -> Option<&Parents> {
        self.parents.dirs().next().map(|_| &self.parents)
    }

    pub(crate) fn shortfall(&self) -> Option<&str> {
        self.shortfall.as_deref()
    }

    pub(crate) fn containment(&self) -> Containment {
        let has_v1 = self.parents.dirs().any(|(_, entrance)| entrance == "tasks");
        match (self.parents.unified.is_some(), has_v1) {
            (true, true) => Containment::CgroupHybrid,
            (true, false) => Containment::CgroupV2,
            (false, true) => Containment::CgroupV1,
            (false, false) => Containment::ProcessGroup,
        }
    }

    /// The names of the cgroups here.
    pub(crate) fn names(&self) -> BTreeSet<String> {
        let dirs = self.parents.dirs().flat_map(|(dir, _)| children(dir));
        dirs.filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Turns the v2 memory controller on for the children of `dir`.
    fn hand_memory_down(&mut self, dir: &Path, is_anchored: bool) -> Result<(), String> {
        let lists_memory = |file| {
            KernelFile::read(dir.join(file)).is_some_and(|list| list.words().any(|c| c == "memory"))
        };
        let shown = dir.display();
        if lists_memory("cgroup.subtree_control") {
            return Ok(());
        }
        if !lists_memory("cgroup.controllers") {
            return Err(format!("the memory controller is not delegated to {shown}"));
        }
        let is_root = !dir.join("cgroup.type").exists();
        if !is_root {
            let residents = pids(dir);
            if !is_anchored && residents.iter().any(|pid| *pid != std::process::id()) {
                return Err(format!(
                    "other processes share {shown}; start the agent in a cgroup of its own, as \
                     `systemd-run --scope -p Delegate=yes` does"
                ));
            }
            let leaf = dir.join(LEAF);
            self.vacated = (!is_anchored).then(|| dir.to_owned());
            fs::create_dir_all(&leaf)
                .doing("create the cgroup", &leaf)
                .and_then(|()| {
                    residents
                        .iter()
                        .try_for_each(|pid| write(&leaf.join("cgroup.procs"), &pid.to_string()))
                })
                .map_err(|error| error.to_string())?;
        }
        write(&dir.join("cgroup.subtree_control"), "+memory").map_err(|error| error.to_string())
    }
}

impl Drop for Home {
    /// Leaves the cgroup as it was found, unless keepers or another supervisor still need it.
    fn drop(&mut self) {
        let Some(dir) = &self.vacated else { return };
        let leaf = dir.join(LEAF);
        if children(dir) == [leaf.clone()] && pids(&leaf).iter().all(|p| *p == std::process::id()) {
            let _ = write(&dir.join("cgroup.subtree_control"), "-memory")
                .and_then(|()| write(&dir.join("cgroup.procs"), "0"))
                .map(|()| fs::remove_dir(leaf));
        }
    }
}

/// A successor of a supervisor that moved to [`LEAF`] has to start there too.
pub(super) fn outside_leaf(mut dir: PathBuf) -> PathBuf {
    if dir.ends_with(LEAF) {
        dir.pop();
    }
    dir
}

/// Makes and removes a child of `dir`, and says whether it had `cgroup.kill`.
fn try_child(dir: &Path, name: &str) -> Result<bool, Error> {
    use nix::unistd::{AccessFlags, access};
    // On v2, moving a process also takes the right to write here.
    let procs = dir.join("cgroup.procs");
    if dir.join("cgroup.controllers").exists() {
        access(&procs, AccessFlags::W_OK).doing("write", &procs)?;
    }
    let child = dir.join(name);
    fs::create_dir_all(&child).doing("create a cgroup in", dir)?;
    let can_kill = child.join("cgroup.kill").exists();
    fs::remove_dir(&child).doing("remove the cgroup", &child)?;
    Ok(can_kill)
}
