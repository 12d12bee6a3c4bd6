//! Finding out, by trying, which cgroups this process may make below its own.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process,
};

use nix::unistd::{AccessFlags, access};

use super::cgroup::CgroupDirs;
use crate::{
    Containment,
    cgroup::{LEAF, MemoryCgroup, OwnCgroups, files, outside_leaf},
    error::{Doing, Error},
    kernel_file::KernelFile,
};

/// The cgroups that a supervisor makes its attempts' cgroups in.
#[derive(Default)]
pub(super) struct CgroupRoot {
    parents: CgroupDirs,
    /// Why there is no memory controller, if there is none.
    probe_error: Option<String>,
    /// The cgroup that this process left for [`LEAF`].
    vacated: Option<PathBuf>,
}

/// Why attempts cannot have memory cgroups.
#[derive(Debug, thiserror::Error)]
enum NoMemoryCgroup {
    #[error("no cgroup file system is mounted")]
    NotMounted,
    #[error("the memory controller is not delegated to {0}")]
    NotDelegated(PathBuf),
    #[error(
        "other processes share {0}; start this program in a cgroup of its own, as \
         `systemd-run --scope -p Delegate=yes` does"
    )]
    Shared(PathBuf),
    #[error(transparent)]
    Io(#[from] Error),
}

/// A cgroup in which this process was able to make a child.
struct Writable {
    dir: PathBuf,
    has_kill_file: bool,
}

impl CgroupRoot {
    /// `probe_name` is the name of a cgroup to make and remove again. With an `anchor`, its cgroups
    /// take the place of ours, and every process in them is ours to move.
    pub(super) fn probe(probe_name: &str, anchor: Option<u32>) -> Self {
        let own = OwnCgroups::of(anchor);
        let mut root = Self::default();
        let unified = own.unified.map(|dir| try_child(outside_leaf(dir), probe_name));
        if let Some(Ok(unified)) = &unified {
            root.parents.unified = Some(unified.dir.clone());
        }
        if !matches!(unified, Some(Ok(Writable { has_kill_file: true, .. }))) {
            let freezer = own.freezer_v1.and_then(|dir| try_child(dir, probe_name).ok());
            root.parents.freezer = freezer.map(|freezer| freezer.dir);
        }

        let memory = match (own.memory_v1, unified) {
            (Some(dir), _) => {
                try_child(dir, probe_name).map(|v1| MemoryCgroup::V1(v1.dir)).map_err(Into::into)
            }
            (None, Some(Ok(unified))) => root.enable_memory(unified.dir, anchor.is_some()),
            (None, Some(Err(error))) => Err(error.into()),
            (None, None) => Err(NoMemoryCgroup::NotMounted),
        };
        match memory {
            Ok(memory) => root.parents.memory = Some(memory),
            Err(why) => root.probe_error = Some(why.to_string()),
        }
        // These two add to an enclosure, and are not enough to be one.
        if root.parents().is_some() {
            root.parents.cpu = root.find_controller("cpu", own.cpu_v1, probe_name);
            root.parents.pids = root.find_controller("pids", own.pids_v1, probe_name);
        }
        root
    }

    /// `None` if no hierarchy can be used.
    pub(super) fn parents(&self) -> Option<&CgroupDirs> {
        self.parents.all().first().map(|_| &self.parents)
    }

    pub(super) fn probe_error(&self) -> Option<&str> {
        self.probe_error.as_deref()
    }

    pub(super) fn containment(&self) -> Containment {
        let has_v1 = self.parents.freezer.is_some()
            || self.parents.memory.as_ref().is_some_and(MemoryCgroup::is_v1);
        match (self.parents.unified.is_some(), has_v1) {
            (true, true) => Containment::CgroupHybrid,
            (true, false) => Containment::CgroupV2,
            (false, true) => Containment::CgroupV1,
            (false, false) => Containment::ProcessGroup,
        }
    }

    pub(super) fn child_names(&self) -> BTreeSet<String> {
        let dirs = self.parents.all().into_iter().flat_map(files::children);
        dirs.filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())).collect()
    }

    /// The cgroup whose children have the controller `name`: in its v1 hierarchy, or else on v2.
    fn find_controller(
        &self,
        name: &str,
        v1: Option<PathBuf>,
        probe_name: &str,
    ) -> Option<PathBuf> {
        if let Some(dir) = v1 {
            return try_child(dir, probe_name).ok().map(|writable| writable.dir);
        }
        // Without the memory controller the cgroup still holds processes, and this would make it a
        // threaded one, whose children can hold none.
        let Some(MemoryCgroup::V2(dir)) = &self.parents.memory else { return None };
        files::write(&dir.join("cgroup.subtree_control"), &format!("+{name}")).ok()?;
        Some(dir.clone())
    }

    /// Turns the v2 memory controller on for the children of `dir`.
    fn enable_memory(
        &mut self,
        dir: PathBuf,
        is_anchored: bool,
    ) -> Result<MemoryCgroup, NoMemoryCgroup> {
        let lists_memory = |file| {
            KernelFile::read(dir.join(file)).is_some_and(|list| list.words().any(|c| c == "memory"))
        };
        if lists_memory("cgroup.subtree_control") {
            return Ok(MemoryCgroup::V2(dir));
        }
        if !lists_memory("cgroup.controllers") {
            return Err(NoMemoryCgroup::NotDelegated(dir));
        }
        // Only the hierarchy's root may both hold processes and give its children a controller.
        let is_hierarchy_root = !dir.join("cgroup.type").exists();
        if !is_hierarchy_root {
            self.move_members_to_leaf(&dir, is_anchored)?;
        }
        // A thread that was ending has not moved with its process, and counts until it has gone.
        files::once_empty(|| files::write(&dir.join("cgroup.subtree_control"), "+memory"))?;
        Ok(MemoryCgroup::V2(dir))
    }

    fn move_members_to_leaf(
        &mut self,
        dir: &Path,
        is_anchored: bool,
    ) -> Result<(), NoMemoryCgroup> {
        let members = files::pids(dir);
        if !is_anchored {
            if members.iter().any(|pid| *pid != process::id()) {
                return Err(NoMemoryCgroup::Shared(dir.to_owned()));
            }
            self.vacated = Some(dir.to_owned());
        }
        let leaf = dir.join(LEAF);
        files::create(&leaf).doing("create the cgroup", &leaf)?;
        // systemd-oomd chooses among leaves, and with this one would kill every keeper.
        let _ =
            rustix::fs::setxattr(&leaf, "user.oomd_omit", b"1", rustix::fs::XattrFlags::empty());
        for pid in members {
            files::write(&leaf.join("cgroup.procs"), &pid.to_string())?;
        }
        Ok(())
    }
}

impl Drop for CgroupRoot {
    /// Leaves the cgroup as it was found, unless keepers or another supervisor still need it.
    fn drop(&mut self) {
        let Some(dir) = &self.vacated else { return };
        let leaf = dir.join(LEAF);
        let is_alone = files::children(dir) == [leaf.clone()]
            && files::pids(&leaf).iter().all(|pid| *pid == process::id());
        if is_alone {
            let _ = files::write(&dir.join("cgroup.subtree_control"), "-memory -cpu -pids")
                .and_then(|()| files::join(dir))
                .and_then(|()| files::remove(&leaf));
        }
    }
}

/// Makes a child of `dir`, and removes it again.
fn try_child(dir: PathBuf, name: &str) -> Result<Writable, Error> {
    // On v2, moving a process also takes the right to write to the parent's `cgroup.procs`.
    let procs = dir.join("cgroup.procs");
    if dir.join("cgroup.controllers").exists() {
        access(&procs, AccessFlags::W_OK).doing("write", &procs)?;
    }
    let child = dir.join(name);
    files::create(&child).doing("create a cgroup in", &dir)?;
    let has_kill_file = child.join("cgroup.kill").exists();
    fs::remove_dir(&child).doing("remove the cgroup", &child)?;
    Ok(Writable { dir, has_kill_file })
}
