//! What a keeper needs of an enclosure, whatever holds the tree together.

use std::time::Duration;

use crate::{Bytes, Exit, Io, Kill, Limits, Waits, memory::MemoryCharge, process::Process};

/// The environment variable that names its attempt in a keeper and in every process below it.
pub(crate) const MARKER: &str = "FRAMEWARDEN_ATTEMPT";

/// One tree's enclosure.
pub(crate) trait Enclosure: Send + Sync {
    /// The `cgroup.procs` and `tasks` files that a process joins through, by writing `0` to each.
    #[cfg(unix)]
    fn procs_files(&self) -> Result<Vec<std::fs::File>, crate::Error>;

    /// Whether it enforces [`Limits::tasks`].
    #[cfg(unix)]
    fn limits_tasks(&self) -> bool {
        false
    }

    /// That limit, once it has kept a process or a thread from starting.
    fn reached_task_limit(&self) -> Option<u32> {
        None
    }

    /// Whether [`Limits::memory`] has ever cost the tree some of its page cache.
    fn has_reached_memory_limit(&self) -> bool {
        false
    }

    /// Takes in a process that has not run yet, and leads a process group of its own.
    #[cfg(windows)]
    fn admit(&self, process: Process) -> std::io::Result<()>;

    /// Whether a process can leave it, and is then to be left alone.
    #[cfg(windows)]
    fn allows_breakaway(&self) -> bool {
        false
    }

    /// The live processes, parents first.
    fn members(&self) -> Vec<Process>;

    /// The keeper's descendants that are not among `members`, having moved out.
    fn strays(&self, _members: &[Process]) -> Vec<Process> {
        Vec::new()
    }

    /// Moves one of those back, and says whether it did.
    fn bring_back(&self, _stray: &Process) -> bool {
        false
    }

    /// Moves a member out, and says whether it could.
    fn let_go(&self, _member: &Process) -> bool {
        false
    }

    /// Whether the kernel keeps a count of the tree's memory.
    fn counts_memory(&self) -> bool {
        false
    }

    /// That count.
    fn memory(&self) -> Option<MemoryCharge> {
        None
    }

    /// How long the tree has been held up, if the kernel counts that.
    fn waits(&self) -> Option<Waits> {
        None
    }

    /// Starts watching for the kernel's OOM killer.
    fn watch_oom(&self, limits: &Limits, oom_score_adj: i32) -> Box<dyn OomWatch>;

    /// An OOM kill that happened while nobody was watching, if the kernel keeps a record.
    fn past_oom_kill(&self, _limits: &Limits) -> Option<Kill> {
        None
    }

    /// What the members that have ended used.
    fn reaped_usage(&self) -> ReapedUsage;

    /// Freezes or thaws all members at once, and says whether it could.
    fn set_frozen(&self, _is_frozen: bool) -> bool {
        false
    }

    /// Gives these members the chance to save their work: SIGTERM, or CTRL_BREAK to all.
    fn ask_to_stop(&self, members: &[Process]);

    /// Kills every member. One that is forking may need another round.
    fn kill(&self);

    /// Called once no member is listed any more, to end any that could not be listed.
    fn close(&self) {}
}

/// Notices the kernel killing a member for memory.
pub(crate) trait OomWatch {
    /// A descriptor and the events for which it is ready when [`check`](Self::check) is worth calling.
    #[cfg(unix)]
    fn alarm(&self) -> Option<(std::os::fd::BorrowedFd<'_>, nix::poll::PollFlags)>;

    /// The kill, if there has been one.
    fn check(&mut self, seen: Seen<'_>) -> Option<Kill>;
}

/// What an enclosure tells its keeper through a callback.
#[cfg_attr(unix, expect(dead_code, reason = "Linux has SIGCHLD and `OomWatch::alarm` for these"))]
pub(crate) enum EnclosureEvent {
    MemberEnded,
    OomAlarm,
}

/// What prompted a check for an OOM kill.
#[derive(Clone, Copy)]
#[cfg_attr(windows, expect(dead_code, reason = "only Linux infers kills from these"))]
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
pub(crate) struct ReapedUsage {
    pub(crate) user_time: Duration,
    pub(crate) system_time: Duration,
    /// The most that any one had resident, mapped files included. On Linux, one that stayed
    /// smaller than its keeper does not count.
    pub(crate) largest: Bytes,
    /// What they read from disks and wrote to them.
    pub(crate) io: Io,
}
