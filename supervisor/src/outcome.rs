use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Exit, Kill, ProcessUsage, Usage, pressure::Scene};

/// How an attempt ended. It exists only once no process of the tree is left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The verdict.
    pub ending: Ending,
    /// When the command started, if it did.
    pub started: Option<SystemTime>,
    /// When the tree was found empty.
    pub ended: SystemTime,
    /// The time between those, by a clock that is never set.
    pub run_time: Duration,
    /// Totals and peaks, with the processes as they were at the peak.
    pub usage: Usage,
    /// Processes that outlived the command's first one, and were killed for it.
    pub leftovers: Vec<ProcessUsage>,
    /// For a memory kill, the host as the supervisor saw it.
    pub scene: Option<Scene>,
    /// Why the log is incomplete, if it is.
    pub log_error: Option<String>,
    /// What [`Label::diagnose`](crate::Label::diagnose) made of a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<String>,
}

impl Outcome {
    /// An attempt that ends now without having been seen to run.
    pub fn new(ending: Ending) -> Self {
        Self {
            ending,
            started: None,
            ended: SystemTime::now(),
            run_time: Duration::ZERO,
            usage: Usage::default(),
            leftovers: Vec::new(),
            scene: None,
            log_error: None,
            diagnosis: None,
        }
    }
}

/// The verdict on an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The command ended before any kill.
    Exited(Exit),
    /// A kill came first. However the command then ended, it was no success.
    Killed {
        /// The first kill.
        kill: Kill,
        /// How the command ended, unless it never started or nobody saw.
        exit: Option<Exit>,
    },
    /// The command could not be started.
    NotStarted(LaunchFailure),
    /// Nobody saw the end, for the reason given.
    Lost(String),
}

impl Ending {
    /// Whether a kill for memory came first.
    pub fn is_memory_kill(&self) -> bool {
        matches!(self, Self::Killed { kill, .. } if kill.cause.is_memory())
    }

    /// How the command's first process ended, where that is known.
    pub fn exit(&self) -> Option<Exit> {
        match self {
            Self::Exited(exit) => Some(*exit),
            Self::Killed { exit, .. } => *exit,
            Self::NotStarted(_) | Self::Lost(_) => None,
        }
    }
}

/// Why a command could not be started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LaunchFailure {
    /// Its kind.
    pub fault: LaunchFault,
    /// The thing, the cause and the remedy.
    pub detail: String,
}

impl LaunchFailure {
    /// A failure of that kind.
    pub fn new(fault: LaunchFault, detail: impl ToString) -> Self {
        Self { fault, detail: detail.to_string() }
    }
}

/// The ways in which a launch can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LaunchFault {
    /// There is no account that may run the command.
    UnknownUser,
    /// The log could not be created.
    LogUnusable,
    /// A process could not be contained or started.
    SpawnFailed,
    /// The prolog did not exit 0, or its exports could not be read.
    PrologFailed,
    /// The prolog ran for too long.
    PrologTimedOut,
}
