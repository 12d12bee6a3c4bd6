//! Where this process's own cgroups are in the file system.

use std::{
    fs,
    path::{Path, PathBuf},
};

use procfs::{
    FromRead, ProcessCGroups,
    process::{MountInfo, MountInfos},
};

use super::MemoryCgroup;
use crate::kernel_file::noting;

/// Where a supervisor and its keepers live on v2, since a cgroup that gives its children a
/// controller may hold no process itself.
pub(crate) const LEAF: &str = "framewarden-agent";

/// A process's cgroups.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct OwnCgroups {
    pub(crate) unified: Option<PathBuf>,
    pub(crate) memory_v1: Option<PathBuf>,
    pub(crate) freezer_v1: Option<PathBuf>,
    pub(crate) cpu_v1: Option<PathBuf>,
    pub(crate) pids_v1: Option<PathBuf>,
    /// One for each hierarchy, those above included.
    pub(crate) all: Vec<PathBuf>,
}

impl OwnCgroups {
    /// Those of `anchor`, or else of this process. A kernel without cgroups gives none, and so does
    /// an anchor that has ended. Call it within [`checked`](crate::host::checked).
    pub(crate) fn of(anchor: Option<u32>) -> Self {
        let read = |path: &str| noting(fs::read(path), Path::new(path)).unwrap_or_default();
        let process = anchor.map_or("self".into(), |pid| pid.to_string());
        Self::parse(&read(&format!("/proc/{process}/cgroup")), &read("/proc/self/mountinfo"))
    }

    fn parse(cgroups: &[u8], mountinfo: &[u8]) -> Self {
        // One odd mount elsewhere must not hide the cgroups, so parse only their lines.
        let mountinfo = String::from_utf8_lossy(mountinfo);
        let lines: Vec<_> = mountinfo.lines().filter(|line| line.contains(" - cgroup")).collect();
        let (Ok(ProcessCGroups(cgroups)), Ok(MountInfos(mounts))) = (
            ProcessCGroups::from_read(cgroups),
            MountInfos::from_read(lines.join("\n").as_bytes()),
        ) else {
            return Self::default();
        };
        let locate = |path: &str, is_hierarchy: &dyn Fn(&MountInfo) -> bool| {
            // In a container, the mount's root may be our own cgroup. Later mounts hide earlier.
            mounts.iter().rev().filter(|mount| is_hierarchy(mount)).find_map(|mount| {
                let below = Path::new(path).strip_prefix(mount.root.replace("\\134", "\\")).ok()?;
                (!below.starts_with("..")).then(|| mount.mount_point.iter().chain(below).collect())
            })
        };
        let v1 = |controller: &str| {
            let own = cgroups.iter().find(|own| own.controllers.iter().any(|c| c == controller))?;
            locate(&own.pathname, &|mount| match controller.strip_prefix("name=") {
                Some(name) => {
                    mount.super_options.get("name").is_some_and(|n| n.as_deref() == Some(name))
                }
                None => mount.super_options.contains_key(controller),
            })
        };
        let unified = cgroups.iter().find(|own| own.hierarchy == 0);
        let unified = unified.and_then(|own| locate(&own.pathname, &|m| m.fs_type == "cgroup2"));
        let all_v1 = cgroups.iter().filter_map(|own| v1(own.controllers.first()?));
        Self {
            all: all_v1.chain(unified.clone()).collect(),
            unified,
            memory_v1: v1("memory"),
            freezer_v1: v1("freezer"),
            cpu_v1: v1("cpu"),
            pids_v1: v1("pids"),
        }
    }
}

/// The cgroup that the memory of `anchor`, or else of this process, is charged to.
pub(crate) fn own_memory_cgroup(anchor: Option<u32>) -> Option<MemoryCgroup> {
    let own = OwnCgroups::of(anchor);
    own.memory_v1.map(MemoryCgroup::V1).or_else(|| {
        let nearest = own.unified?.ancestors().find(|d| d.join("memory.events").exists())?.into();
        Some(MemoryCgroup::V2(nearest))
    })
}

/// The stall counters of that process and of the trees beside it.
pub(crate) fn own_pressure_file(anchor: Option<u32>) -> Option<PathBuf> {
    let file = outside_leaf(OwnCgroups::of(anchor).unified?).join("memory.pressure");
    file.exists().then_some(file)
}

/// The cgroup that a supervisor in `dir` makes its children in. It may have moved to [`LEAF`], or
/// have been started there as the successor of one that did.
pub(crate) fn outside_leaf(mut dir: PathBuf) -> PathBuf {
    if dir.ends_with(LEAF) {
        dir.pop();
    }
    dir
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_each_hierarchy_of_a_hybrid_host() {
        let own = OwnCgroups::parse(
            b"6:freezer:/\n4:memory:/system.slice/a.service\n0::/system.slice/a.service\n",
            b"20 1 8:1 / /odd\xff rw - ext4 /dev/sda1 rw\n\
              30 24 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw\n\
              31 24 0:27 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
              32 24 0:28 / /sys/fs/cgroup/freezer rw - cgroup cgroup rw,freezer\n",
        );
        assert_eq!(
            own.unified.unwrap(),
            Path::new("/sys/fs/cgroup/unified/system.slice/a.service")
        );
        assert_eq!(
            own.memory_v1.unwrap(),
            Path::new("/sys/fs/cgroup/memory/system.slice/a.service")
        );
        assert_eq!(own.freezer_v1.unwrap(), Path::new("/sys/fs/cgroup/freezer"));
    }

    #[test]
    fn a_container_sees_its_own_cgroup_at_the_mount_point() {
        let mount = b"31 24 0:27 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let own = OwnCgroups::parse(b"4:memory:/docker/abc\n", mount);
        assert_eq!(own.memory_v1.unwrap(), Path::new("/sys/fs/cgroup/memory"));
    }

    #[test]
    fn a_cgroup_outside_the_mount_is_out_of_reach() {
        let mount = b"30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n";
        assert_eq!(OwnCgroups::parse(b"0::/../elsewhere\n", mount), OwnCgroups::default());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_mount_table_leads_nowhere_else(at: prop::sample::Index, noise in "[ :,=é0-9\n-]{0,3}") {
            let whole = "31 24 0:27 / /m rw - cgroup cgroup rw,memory\n";
            let (start, rest) = whole.split_at(at.index(whole.len()));
            let own = OwnCgroups::parse(b"4:memory:/own\n", [start, &noise, &rest[1..]].concat().as_bytes());
            prop_assert!(own.all.iter().all(|path| path.ends_with("own")));
            prop_assert_eq!(own.unified, None);
        }
    }
}
