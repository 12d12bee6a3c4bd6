//! Why a host takes no new frames. Other schedulers call such a host cordoned or unavailable.

use std::fmt;

use framewarden_supervisor::{Status, host::Holder, pressure::Reading};

use crate::{
    Attempt, Desktop, Launch, PendingShutdown, explain,
    text::{self, printable},
};

/// How many of a stuck frame's processes are named.
const MAX_PROCESSES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HoldKind {
    ShuttingDown,
    Drained,
    MemoryPressure,
    StuckFrame,
    DesktopInUse,
    FramesUnitLost,
    StateDisk,
    NoPids,
    MemoryUnreadable,
    ReportBacklog,
    HealthCheck,
    FailedLaunches,
    Drives,
}

impl HoldKind {
    /// Whether the host cannot work. The other kinds are of a sound host that is busy or set aside.
    pub fn is_fault(self) -> bool {
        match self {
            Self::ShuttingDown
            | Self::Drained
            | Self::MemoryPressure
            | Self::StuckFrame
            | Self::DesktopInUse => false,
            Self::FramesUnitLost
            | Self::StateDisk
            | Self::NoPids
            | Self::MemoryUnreadable
            | Self::ReportBacklog
            | Self::HealthCheck
            | Self::FailedLaunches
            | Self::Drives => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub kind: HoldKind,
    /// For people.
    reason: String,
}

impl Hold {
    pub(crate) fn shutting_down(shutdown: PendingShutdown) -> Self {
        Self { kind: HoldKind::ShuttingDown, reason: shutdown.to_string() }
    }

    pub(crate) fn drained(reason: &str) -> Self {
        Self { kind: HoldKind::Drained, reason: format!("drained: {}", printable(reason)) }
    }

    /// `holders` are what has the memory, where no frame does.
    pub fn memory_pressure(reading: &Reading, holders: &[Holder]) -> Self {
        let mut reason = format!("memory is short: {}", explain::reading(reading));
        if !holders.is_empty() {
            reason += &format!("; {}", explain::holders(holders));
        }
        Self { kind: HoldKind::MemoryPressure, reason }
    }

    pub fn stuck(frame: &Attempt) -> Self {
        let forced = frame.status().and_then(Status::since_forced);
        let waited = text::duration(forced.unwrap_or_default());
        let mut reason = format!("{} has survived SIGKILL for {waited}", frame.launch.title());
        for process in frame.usage().processes.iter().take(MAX_PROCESSES) {
            let name = printable(&process.name);
            reason += &format!("; {name} (pid {}) is in state {}", process.pid, process.state);
        }
        Self { kind: HoldKind::StuckFrame, reason }
    }

    pub fn desktop(desktop: &Desktop) -> Option<Self> {
        let reason = match desktop {
            Desktop::InUse(how) => format!("the desktop is in use: {}", printable(how)),
            Desktop::InDoubt(why) => format!("the desktop may be in use: {}", printable(why)),
            Desktop::Unwatched | Desktop::Unseen | Desktop::Free => return None,
        };
        Some(Self { kind: HoldKind::DesktopInUse, reason })
    }

    pub fn fault(kind: HoldKind, reason: &str) -> Self {
        Self { kind, reason: printable(reason) }
    }

    pub(crate) fn report_backlog(open: usize, undelivered: usize) -> Self {
        let reason = format!(
            "it has {open} frames that are unfinished or unreported ({undelivered} unreported), \
             which is the most; below 10000 it is the agent's hard limit on open files that has \
             to be raised"
        );
        Self { kind: HoldKind::ReportBacklog, reason }
    }

    pub(crate) fn keeps_out(&self, launch: &Launch) -> bool {
        !(launch.ignore_nimby && self.kind == HoldKind::DesktopInUse)
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}
