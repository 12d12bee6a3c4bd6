//! What goes into the state machine, and what comes out.

use std::time::{Duration, Instant, SystemTime};

use crate::{
    Bytes, CrashReport, Diagnosis, Ending, Exit, Kill, LaunchFailure, Outcome, ProcessUsage,
    Uptime, Usage,
    link::DesiredState,
    process::{ProcessId, Streams, Writes},
};

/// One moment, by each clock.
#[derive(Clone, Copy, Debug)]
pub(in crate::keeper) struct Now {
    /// For timers and durations.
    pub(in crate::keeper) monotonic: Instant,
    /// For the times that are reported.
    pub(in crate::keeper) wall: SystemTime,
    /// For the durations that the supervisor works out.
    pub(in crate::keeper) uptime: Uptime,
}

impl Now {
    /// For the driver. The machine never calls this.
    pub(in crate::keeper) fn read() -> Self {
        Self { monotonic: Instant::now(), wall: SystemTime::now(), uptime: Uptime::now() }
    }
}

/// What a keeper starts, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::keeper) enum Step {
    /// The container, which is no process of the tree.
    Image,
    Prolog,
    Command,
}

/// Something that has happened.
#[derive(Debug)]
pub(in crate::keeper) enum Event {
    /// A message from the supervisor, which is therefore connected.
    Desired(Box<DesiredState>),
    Disconnected,
    /// A kill by a signal to the keeper, or by the kernel.
    Kill {
        kill: Kill,
        skip_grace: bool,
    },
    /// The answer to [`Action::ReadStoredKill`], if there is one.
    StoredKill(Kill),
    /// The answer to [`Action::StoreKill`], whether or not the disk took it.
    KillStored,
    /// The user, the log, the enclosure or a process could not be had.
    LaunchFailed(LaunchFailure),
    ImageStarted,
    /// The step's first process runs, with this pid.
    Spawned(u32),
    /// That process has ended.
    LeaderExited {
        exit: Exit,
        remaining: Vec<ProcessUsage>,
    },
    /// The answer to [`TreeAction::ReadExports`], if they cannot be used.
    BadExports(String),
    Sampled {
        usage: Box<Usage>,
        /// The latest [`TreeAction::Measure`] that this answers.
        measurement: u64,
    },
    /// The kernel may be about to kill for memory.
    OomAlarm,
    /// The answer to [`TreeAction::CheckActivity`].
    Activity(Activity),
    /// The answer to [`TreeAction::CheckLeftovers`].
    Leftovers(Vec<Leftover>),
    /// The answer to [`TreeAction::KillHarder`].
    Survivors(Vec<ProcessUsage>),
    /// No process is left. These are their totals.
    TreeEmpty(Box<Usage>),
    /// The log is open, and the temporary directory is being made.
    LogOpened,
    /// That is done too, and the first step can start.
    Prepared,
    /// A sentence for [`Outcome::notes`].
    Note(String),
    /// The answer to [`Action::Tidy`].
    Tidied(Vec<CrashReport>),
    /// The answer to [`Action::CheckDaemons`].
    Daemons(Daemons),
    /// When the log was last written.
    Output(Option<SystemTime>),
    /// The log says that this share of the work is done, or no longer tells.
    Progress(Option<f64>),
    LogOverLimit(Bytes),
    Diagnosed(Diagnosis),
    /// The footer is out. The text says why the log is incomplete, if it is.
    LogClosed(Option<String>),
    /// The log's thread has ended. A sink may keep it long after the log has closed.
    LogFinished,
    /// The answer to [`Action::StoreOutcome`], unless that must be tried again.
    OutcomeStored,
}

impl Event {
    /// Whether it can bring a kill from outside. An exit that has already happened must be
    /// reported before such an event.
    pub(in crate::keeper) fn may_kill(&self) -> bool {
        match self {
            Self::Desired(desired) => desired.kill.is_some(),
            Self::Disconnected | Self::Kill { .. } => true,
            _ => false,
        }
    }
}

/// What the tree's processes are doing.
#[derive(Debug, Default)]
pub(in crate::keeper) struct Activity {
    /// Each one's CPU time, and the bytes that it has read and written.
    pub(in crate::keeper) counters: Vec<(ProcessId, Duration, u64)>,
    /// Where the first few are waiting, for people.
    pub(in crate::keeper) waits: Vec<String>,
}

/// A process that has outlived the command.
#[derive(Clone, Debug, Default)]
pub(in crate::keeper) struct Leftover {
    pub(in crate::keeper) id: ProcessId,
    pub(in crate::keeper) usage: ProcessUsage,
    pub(in crate::keeper) cpu_time: Duration,
    /// It is running, or waiting for a CPU or a disk.
    pub(in crate::keeper) is_active: bool,
    pub(in crate::keeper) writes: Writes,
    pub(in crate::keeper) streams: Streams,
    /// It has not left the command's session, as a daemon does.
    pub(in crate::keeper) is_in_session: bool,
    /// It has a socket that takes connections.
    pub(in crate::keeper) listens: bool,
}

/// What has become of the shared daemons that a tree has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::keeper) enum Daemons {
    /// Another tree could use them.
    Wanted,
    Unwanted,
    Gone,
}

/// Something to do. An answer that takes no waiting is given before the next action is asked for.
#[derive(Debug, PartialEq)]
pub(in crate::keeper) enum Action {
    /// Look for a kill that a supervisor has recorded, and perhaps not yet sent.
    ReadStoredKill,
    StoreKill(Kill),
    /// With the `oom_score_adj` that it has from its first instruction.
    Start(Step, i32),
    Tree(TreeAction),
    KillLeftovers(Vec<ProcessId>),
    /// Keep the keeper's own code and memory from being paged out.
    LockMemory,
    /// Remove the shared memory that the tree has left, and look for its crash reports.
    Tidy(Box<Ending>),
    /// Have the rest of the output and the footer written.
    CloseLog(Box<Outcome>),
    /// End what no listing showed, leave the tree's namespaces, and begin to remove the image's container.
    CloseEnclosure,
    /// A log that opens after this must not rotate a retry's log out of the way.
    AbandonLog,
    StoreOutcome(Box<Outcome>),
    /// Send the last state, and take no more connections.
    Disconnect,
    /// That takes a while, so the outcome goes first.
    RemoveEnclosure,
    CheckDaemons,
    /// Ask the shared daemons to stop, or force them to.
    StopDaemons {
        force: bool,
    },
    /// Remove the temporary directory, however long that takes.
    RemoveFiles,
}

/// Something to do to the tree's processes, if there are any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::keeper) enum TreeAction {
    Pause,
    Resume,
    /// Continue what has stopped again since the resume.
    ResumeAgain,
    AskToStop,
    Kill,
    /// Also kill what has left the enclosure, and list what is still there.
    KillHarder,
    /// Read the variables that the prolog has left for the command.
    ReadExports,
    Measure(u64),
    SetOomScore(i32),
    CheckOom,
    CheckActivity,
    CheckLeftovers,
}
