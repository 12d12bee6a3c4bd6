//! The attempts that other supervisors run on this host.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

#[cfg(unix)]
use crate::{containment::KEEPER_PROCESS_NAME, process::Process};

/// The state directories, other than `own`, whose keepers may use a CPU that this process may,
/// each with its number of keepers. Reading a process can block. On Windows none is found.
pub fn other_state_dirs(own: &Path) -> BTreeMap<PathBuf, usize> {
    let own = own.canonicalize().ok();
    let mut counts = BTreeMap::new();
    for attempt_dir in attempt_dirs() {
        // A keeper's directory is `STATE/attempts/ID`.
        let state_dir = attempt_dir.ancestors().nth(2);
        if let Some(other) = state_dir.filter(|dir| Some(*dir) != own.as_deref()) {
            *counts.entry(other.to_owned()).or_default() += 1;
        }
    }
    counts
}

#[cfg(unix)]
fn attempt_dirs() -> Vec<PathBuf> {
    use nix::{
        sched::{CpuSet, sched_getaffinity},
        unistd::Pid,
    };

    let shares_a_cpu = |keeper: &Process| {
        let [own, its] = [0, keeper.id.pid.cast_signed()].map(Pid::from_raw).map(sched_getaffinity);
        let (Ok(own), Ok(its)) = (own, its) else { return false };
        (0..CpuSet::count()).any(|cpu| own.is_set(cpu) == Ok(true) && its.is_set(cpu) == Ok(true))
    };
    let keepers = Process::all().into_iter().filter(|found| found.name() == KEEPER_PROCESS_NAME);
    keepers.filter(shares_a_cpu).filter_map(|keeper| attempt_dir(&keeper)).collect()
}

/// The pid and the directory of each other keeper among `all`. Another user's is left out, since
/// anybody can give a process that name.
#[cfg(unix)]
pub(crate) fn own_users_keepers(all: &[Process]) -> Vec<(u32, PathBuf)> {
    let own_user = nix::unistd::geteuid().as_raw();
    let keepers = all.iter().filter(|found| {
        found.name() == KEEPER_PROCESS_NAME
            && found.id.pid != std::process::id()
            && found.real_user() == Some(own_user)
    });
    keepers.filter_map(|keeper| Some((keeper.id.pid, attempt_dir(keeper)?))).collect()
}

/// The third word of a keeper's command line. Anyone may read that, unlike its environment.
#[cfg(unix)]
fn attempt_dir(keeper: &Process) -> Option<PathBuf> {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let words = std::fs::read(format!("/proc/{}/cmdline", keeper.id.pid)).ok()?;
    Some(OsStr::from_bytes(words.split(|byte| *byte == 0).nth(2)?).into())
}

#[cfg(windows)]
fn attempt_dirs() -> Vec<PathBuf> {
    Vec::new()
}
