//! Ways of holding a process tree together, behind one interface.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
mod strays;

use std::{fmt, time::Duration};

#[cfg(unix)]
pub(crate) use os::cgroup;
pub(crate) use os::{Home, Site};
pub(crate) use strays::{MARKER, Strays};

use crate::{Bytes, Error, Exit, Kill, process::Process};

/// Which containment to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preference {
    /// The best that this host gives.
    Auto,
    /// Cgroups with a memory controller, or on Windows job objects, or else an error.
    Cgroup,
    /// Neither of those.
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
    /// A Windows job object.
    JobObject,
    /// On Windows, the processes that descend from the command, ended by `taskkill`.
    Taskkill,
}

impl fmt::Display for Containment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CgroupV2 => "cgroup-v2",
            Self::CgroupV1 => "cgroup-v1",
            Self::CgroupHybrid => "cgroup-hybrid",
            Self::ProcessGroup => "process-group",
            Self::JobObject => "job-object",
            Self::Taskkill => "taskkill",
        })
    }
}

/// One tree's container, as its keeper sees it.
pub(crate) trait Container: Send + Sync {
    /// Files that a process joins the container through, by writing `0` to each.
    #[cfg(unix)]
    fn entrances(&self) -> Result<Vec<std::fs::File>, Error>;

    /// Takes in a process that has not run yet, and leads a process group of its own.
    #[cfg(windows)]
    fn admit(&self, process: Process) -> std::io::Result<()>;

    /// The live processes, parents first.
    fn members(&self) -> Vec<Process>;

    /// The kernel's own account of the tree's memory, if it keeps one.
    fn memory(&self) -> Option<Accounted>;

    /// Starts watching for the kernel's OOM killer.
    fn watch_oom(&self, limit: Option<Bytes>) -> Box<dyn OomWatch>;

    fn departed(&self) -> Departed;

    /// Gives every member the chance to save its work: SIGTERM, or CTRL_BREAK.
    fn ask_to_stop(&self);

    /// Kills every member. One that is forking may need another round.
    fn kill(&self);

    /// For when that was not enough: reaches what has left the container, too.
    fn kill_harder(&self);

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
    #[cfg(unix)]
    fn alarm(&self) -> Option<(std::os::fd::BorrowedFd<'_>, nix::poll::PollFlags)>;

    /// The kill, if there has been one.
    fn check(&mut self, seen: Seen<'_>) -> Option<Kill>;
}

/// What a container calls its keeper for, where no signal or descriptor can say it.
#[cfg_attr(unix, expect(dead_code, reason = "Linux has both"))]
pub(crate) enum Sign {
    MemberEnded,
    OomAlarm,
}

/// What prompted a check for an OOM kill.
#[derive(Clone, Copy)]
#[cfg_attr(windows, expect(dead_code, reason = "Windows leaves nothing to infer"))]
pub(crate) enum Seen<'a> {
    Nothing,
    Members(&'a [Process]),
    /// The command ended, and no reaped process had been larger than `largest`.
    Exit {
        exit: Exit,
        largest: Bytes,
    },
}

/// What the members that have ended used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Departed {
    pub(crate) user_time: Duration,
    pub(crate) system_time: Duration,
    /// The most that any one had resident, mapped files included.
    pub(crate) largest: Bytes,
}
