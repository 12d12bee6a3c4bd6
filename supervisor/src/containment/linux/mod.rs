//! Cgroups where they can be had, and a subreaper's descendants where not.

pub(super) mod backend;
mod cgroup;
mod cgroup_oom;
mod cgroup_root;
mod earlyoom;
mod inferred_oom;
pub(super) mod root;
mod subreaper;
