//! Single processes.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

#[cfg(unix)]
pub(crate) use os::own_descendants;
pub(crate) use os::{Process, boot_id};
use serde::{Deserialize, Serialize};

use crate::{Bytes, ProcessUsage};

/// How many processes a status names.
pub(crate) const LISTED: usize = 32;

/// Names a process within one boot, even after its pid has been given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub(crate) pid: u32,
    /// When it started: clock ticks since the boot, or on Windows a `FILETIME`.
    pub(crate) start_ticks: u64,
}

/// One process's memory, shared pages counted in full.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProcessMemory {
    /// Anonymous and shared memory.
    pub(crate) rss: Bytes,
    pub(crate) mapped_files: Bytes,
    /// The most that those two ever came to.
    pub(crate) high_water: Bytes,
    pub(crate) swap: Bytes,
}

/// The largest of some processes, without anything that could block.
pub(crate) fn describe(processes: &[Process]) -> Vec<ProcessUsage> {
    let mut described: Vec<_> = processes.iter().map(|p| p.describe(p.memory().rss)).collect();
    described.sort_by_key(|process| Reverse(process.rss));
    described.truncate(LISTED);
    described
}

/// Those of `all` that `is_root` picks, and everything below them, oldest first.
pub(crate) fn with_descendants(
    all: Vec<Process>,
    is_root: impl Fn(&Process) -> bool,
) -> Vec<Process> {
    let starts: HashMap<_, _> = all.iter().map(|p| (p.id.pid, p.id.start_ticks)).collect();
    let mut children = HashMap::<u32, Vec<u32>>::new();
    // On Windows an orphan keeps its parent's id, which a younger process may have by now.
    for process in all.iter().filter(|p| starts.get(&p.parent) <= Some(&p.id.start_ticks)) {
        children.entry(process.parent).or_default().push(process.id.pid);
    }
    let mut queue: Vec<u32> = all.iter().filter(|p| is_root(p)).map(|p| p.id.pid).collect();
    let mut chosen = HashSet::new();
    while let Some(pid) = queue.pop() {
        if chosen.insert(pid) {
            queue.extend(children.remove(&pid).unwrap_or_default());
        }
    }
    let mut found: Vec<_> = all.into_iter().filter(|p| chosen.contains(&p.id.pid)).collect();
    sort_oldest_first(&mut found);
    found
}

/// The order to kill in: a wrapper that dies before its child cannot start its next command.
pub(crate) fn sort_oldest_first(processes: &mut [Process]) {
    processes.sort_by_key(|process| (process.id.start_ticks, process.id.pid));
}
