//! A child of the test's own cgroup, in each hierarchy, that caps and collects a test's processes.

use std::{
    fs::{self, File},
    os::unix::fs::chown,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use nix::{
    sys::signal::Signal,
    unistd::{AccessFlags, access},
};

use super::{
    ALICE, Process,
    scope::{self, SUITE_LEAF},
    wait_until,
};

pub(super) const MOUNT: &str = "/sys/fs/cgroup";
pub(super) const HYBRID_MOUNT: &str = "/sys/fs/cgroup/unified";
/// Where an agent moves to on v2, and where its successor therefore has to start.
const AGENT_LEAF: &str = "framewarden-agent";

/// The v1 hierarchies that an agent makes cgroups in, besides `memory`.
const V1_OTHERS: [&str; 3] = ["freezer", "cpu", "pids"];

/// The cgroups that sandboxes are made in. The first has the memory controller.
static OWN: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    if is_v2() {
        return own_cgroup("", MOUNT).filter(|dir| can_divide(dir)).into_iter().collect();
    }
    let find = |controller: &str, mount: &str| {
        own_cgroup(controller, mount).filter(|dir| is_writable(dir))
    };
    let Some(memory) = find("memory", "/sys/fs/cgroup/memory") else { return Vec::new() };
    let others = V1_OTHERS.map(|controller| find(controller, &format!("{MOUNT}/{controller}")));
    [memory].into_iter().chain(others.into_iter().flatten()).chain(find("", HYBRID_MOUNT)).collect()
});

/// The suite's cgroup in one hierarchy, or its scope once it has moved to a leaf of that.
pub(super) fn own_cgroup(controller: &str, mount: &str) -> Option<PathBuf> {
    let list = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = list.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })?;
    let leaf = format!("{}/{SUITE_LEAF}", scope::name());
    // A hierarchy with several controllers has a link for each.
    let dir = fs::canonicalize(mount).ok()?.join(own);
    Some(if dir.ends_with(leaf) { dir.parent()?.into() } else { dir })
}

fn is_writable(dir: &Path) -> bool {
    access(&dir.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
}

/// Whether the suite can make children of a v2 cgroup that have the memory controller.
pub(super) fn can_divide(dir: &Path) -> bool {
    let controllers = fs::read_to_string(dir.join("cgroup.subtree_control"));
    is_writable(dir) && controllers.is_ok_and(|list| list.contains("memory"))
}

pub(super) fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

pub(crate) fn has_cgroups() -> bool {
    !OWN.is_empty()
}

pub(crate) struct Sandbox {
    dirs: Vec<PathBuf>,
}

impl Sandbox {
    /// The cap allows no swap until [`allow_swap`](Self::allow_swap).
    pub(super) fn new(cap_mib: u64, delegate: bool) -> Self {
        let name = format!("e2e-{:08x}", fastrand::u32(..));
        let sandbox = Self { dirs: OWN.iter().map(|own| own.join(&name)).collect() };
        for dir in &sandbox.dirs {
            fs::create_dir(dir).unwrap();
            for file in ["", "tasks", "cgroup.procs", "cgroup.subtree_control"]
                .into_iter()
                .filter(|_| delegate)
            {
                let _ = chown(dir.join(file), Some(ALICE.uid), None);
            }
        }
        let limit = if is_v2() { "memory.max" } else { "memory.limit_in_bytes" };
        fs::write(sandbox.dirs[0].join(limit), (cap_mib << 20).to_string()).unwrap();
        sandbox.allow_swap(0);
        sandbox
    }

    pub(crate) fn allow_swap(&self, mib: u64) {
        let memory = &self.dirs[0];
        let (file, base) = match fs::read_to_string(memory.join("memory.limit_in_bytes")) {
            Ok(limit) => ("memory.memsw.limit_in_bytes", limit.trim().parse().unwrap()),
            Err(_) => ("memory.swap.max", 0),
        };
        if memory.join(file).exists() {
            fs::write(memory.join(file), (base + (mib << 20)).to_string()).unwrap();
        }
    }

    /// How many processes and threads it may have, or `max`. Those that it has already stay.
    pub(crate) fn limit_tasks(&self, limit: &str) {
        fs::write(self.pids_dir().join("pids.max"), limit).unwrap();
    }

    pub(crate) fn pids_dir(&self) -> &Path {
        self.dirs.iter().find(|dir| dir.join("pids.max").exists()).expect("no pids controller")
    }

    /// v1 does from Linux 6.1.
    pub(crate) fn counts_refaults(&self) -> bool {
        fs::read_to_string(self.dirs[0].join("memory.stat")).unwrap().contains("workingset_refault")
    }

    /// As `docker run --oom-kill-disable` does. v2 has no such switch.
    pub(crate) fn disable_oom_killer(&self) {
        if !is_v2() {
            fs::write(self.dirs[0].join("memory.oom_control"), "1").unwrap();
        }
    }

    pub(super) fn procs_files(&self) -> Vec<File> {
        let open = |dir: &PathBuf| {
            let dir =
                Some(dir.join(AGENT_LEAF)).filter(|leaf| leaf.exists()).unwrap_or(dir.clone());
            File::options().write(true).open(dir.join("cgroup.procs")).unwrap()
        };
        self.dirs.iter().map(open).collect()
    }

    /// Its own cgroups, each with the name of its hierarchy: a controller, or `unified`.
    pub(crate) fn hierarchies(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        self.dirs.iter().map(|dir| {
            let is_in = |name: &&str| {
                fs::canonicalize(Path::new(MOUNT).join(name)).is_ok_and(|top| dir.starts_with(top))
            };
            (
                V1_OTHERS.into_iter().chain(["memory"]).find(is_in).unwrap_or("unified"),
                dir.as_path(),
            )
        })
    }

    /// Every cgroup that was made in here.
    pub(crate) fn cgroups(&self) -> Vec<PathBuf> {
        self.dirs.iter().flat_map(|dir| below(dir)).collect()
    }

    pub(crate) fn frame_cgroups(&self) -> Vec<PathBuf> {
        self.cgroups().into_iter().filter(|dir| !dir.ends_with(AGENT_LEAF)).collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        wait_until("the sandbox to empty", || {
            for dir in self.cgroups().iter().chain(&self.dirs) {
                for pid in fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default().lines()
                {
                    Process::signal_pid(pid.parse().unwrap(), Signal::SIGKILL);
                }
                if dir.join("freezer.state").exists() {
                    let _ = fs::write(dir.join("freezer.state"), "THAWED");
                }
                let _ = fs::remove_dir(dir);
            }
            self.dirs.iter().all(|dir| !dir.exists())
        });
    }
}

/// Deepest first.
fn below(dir: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    children
        .filter(|path| path.is_dir())
        .flat_map(|child| [below(&child), vec![child]].concat())
        .collect()
}
