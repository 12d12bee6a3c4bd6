//! Ways of holding a process tree together, behind one interface.

pub(crate) mod cgroup;
mod inferred_oom;
mod strays;
mod subreaper;

use std::{fmt, fs::File, os::fd::BorrowedFd, path::PathBuf};

use nix::poll::PollFlags;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
pub(crate) use strays::{MARKER, Strays};

use crate::{Bytes, Error, Exit, Kill, process::Process};

/// Which containment to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preference {
    /// The best that this host gives.
    Auto,
    /// Cgroups with a memory controller, or an error.
    Cgroup,
    /// No cgroups.
    ProcessGroup,
}

/// The containment in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Containment {
    /// A cgroup in the unified hierarchy.
    CgroupV2,
    /// Cgroups in the v1 memory and freezer hierarchies.
    CgroupV1,
    /// Memory from v1, killing from the unified hierarchy.
    CgroupHybrid,
    /// A session of its own, below a keeper that inherits every orphan.
    ProcessGroup,
}

impl fmt::Display for Containment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CgroupV2 => "cgroup-v2",
            Self::CgroupV1 => "cgroup-v1",
            Self::CgroupHybrid => "cgroup-hybrid",
            Self::ProcessGroup => "process-group",
        })
    }
}

/// Where one attempt's tree lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    /// The name of its cgroups, and the value of [`MARKER`] in its processes.
    pub(crate) name: String,
    pub(crate) cgroups: Option<cgroup::Parents>,
    /// Where its keeper moves to, out of the supervisor's cgroups.
    pub(crate) keeper_cgroups: Vec<PathBuf>,
}

impl Site {
    /// For the keeper: makes the container, with the kernel enforcing `limit` where it can.
    pub(crate) fn create(&self, limit: Option<Bytes>) -> Result<Box<dyn Container>, Error> {
        Ok(match &self.cgroups {
            Some(parents) => Box::new(parents.child(&self.name).create(limit)?),
            None => Box::new(subreaper::Subreaper),
        })
    }
}

/// One tree's container, as its keeper sees it.
pub(crate) trait Container: Send + Sync {
    /// Files that a process joins the container through, by writing `0` to each.
    fn entrances(&self) -> Result<Vec<File>, Error>;

    /// The live processes, parents first.
    fn members(&self) -> Vec<Process>;

    /// The kernel's own account of the tree's memory, if it keeps one.
    fn memory(&self) -> Option<Accounted>;

    /// Starts watching for the kernel's OOM killer.
    fn watch_oom(&self, limit: Option<Bytes>) -> Box<dyn OomWatch>;

    /// Sends SIGKILL to every member. One that is forking may need another round.
    fn kill(&self);

    /// Fails while members remain.
    fn remove(&self) -> Result<(), Error>;
}

/// A tree's memory, as a memory controller counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Accounted {
    /// Anonymous and shared memory.
    pub(crate) rss: Bytes,
    pub(crate) swap: Bytes,
    pub(crate) page_cache: Bytes,
    /// The most that was ever charged, page cache included.
    pub(crate) peak_charge: Option<Bytes>,
}

/// Notices the kernel killing a member for memory.
pub(crate) trait OomWatch {
    /// Becomes ready, for these events, when [`check`](Self::check) is worth calling.
    fn alarm(&self) -> Option<(BorrowedFd<'_>, PollFlags)>;

    /// The kill, if there has been one.
    fn check(&mut self, seen: Seen<'_>) -> Option<Kill>;
}

/// What prompted a check for an OOM kill.
#[derive(Clone, Copy)]
pub(crate) enum Seen<'a> {
    Nothing,
    Members(&'a [Process]),
    /// The command ended, and no reaped process had been larger than `largest`.
    Exit {
        exit: Exit,
        largest: Bytes,
    },
}

fn kill_each(processes: &[Process]) {
    for process in processes {
        process.id.signal(Signal::KILL);
    }
}

/// Kills whatever is below this process, in or out of its container.
pub(crate) fn kill_own_descendants() {
    subreaper::Subreaper.kill();
}
