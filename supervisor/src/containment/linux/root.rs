//! Where a supervisor puts its trees.

use std::path::PathBuf;

use rustix::thread::{CapabilitySet, capabilities};

use super::{backend::Backend, cgroup::CgroupDirs, cgroup_root::CgroupRoot};
use crate::{
    Error,
    cgroup::OwnCgroups,
    containment::{Containment, Placement},
    kernel_file::checked,
};

pub(crate) struct EnclosureRoot {
    /// `None` if no cgroups are wanted.
    cgroups: Option<CgroupRoot>,
    keeper_cgroups: Vec<PathBuf>,
}

impl EnclosureRoot {
    /// `probe_name` names a cgroup to make and remove again. Without it, no cgroups are used.
    pub(crate) fn probe(probe_name: Option<&str>, anchor: Option<u32>) -> Result<Self, Error> {
        let cgroups = checked(|| probe_name.map(|name| CgroupRoot::probe(name, anchor)))?;
        // Only now, since the probe may have moved the anchor. A keeper that did not join it would
        // be killed with this process's unit.
        let anchors = checked(|| anchor.map(|pid| OwnCgroups::of(Some(pid))))?;
        Ok(Self { cgroups, keeper_cgroups: anchors.unwrap_or_default().all })
    }

    pub(crate) fn containment(&self) -> Containment {
        self.cgroups.as_ref().map_or(Containment::ProcessGroup, CgroupRoot::containment)
    }

    /// Why the containment that was tried for could not be had.
    pub(crate) fn probe_error(&self) -> Option<&str> {
        self.cgroups.as_ref()?.probe_error()
    }

    /// What this containment cannot promise, for people.
    pub(crate) fn caveat(&self) -> Option<String> {
        let parents = self.cgroups.as_ref().and_then(CgroupRoot::parents);
        let lacks = |controller: fn(&CgroupDirs) -> bool| !parents.is_some_and(controller);
        let why = self.probe_error().map(|why| format!("There is no memory cgroup: {why}."));
        let caveats = [
            (
                lacks(|parents| parents.memory.is_some()),
                "Memory is sampled, so a limit acts late and a kernel OOM kill is inferred.",
            ),
            (
                parents.is_none(),
                "If a keeper is killed, a daemon that has cleared its environment escapes.",
            ),
            (
                lacks(|parents| parents.cpu.is_some()),
                "Without a cpu cgroup, CPU time is not shared by booked cores.",
            ),
            (
                lacks(|parents| parents.pids.is_some()),
                "Without a pids cgroup, tasks are capped only for each user, and not for root.",
            ),
            (
                !may_make_namespaces(),
                "Without CAP_SYS_ADMIN, shared memory can outlive a frame, and any GPU can be opened.",
            ),
        ];
        let holding = caveats.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text);
        let sentences: Vec<_> = why.as_deref().into_iter().chain(holding).collect();
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    pub(crate) fn placement(&self, name: String) -> Placement {
        let backend = match self.cgroups.as_ref().and_then(CgroupRoot::parents) {
            Some(parents) => Backend::Cgroups(parents.clone()),
            None => Backend::ProcessGroup,
        };
        Placement {
            name,
            backend,
            keeper_cgroups: self.keeper_cgroups.clone(),
            temp_parent: None,
            temp_name: None,
            engine: None,
        }
    }

    /// The names of the enclosures that exist.
    pub(crate) fn enclosure_names(&self) -> Vec<String> {
        self.cgroups.iter().flat_map(CgroupRoot::child_names).collect()
    }
}

fn may_make_namespaces() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}
