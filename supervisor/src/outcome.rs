use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{
    Exit, Kill, Paused, ProcessUsage, Uptime, Usage, memory::MemorySnapshot, uptime::time_since,
};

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
    /// The same moment, for [`since_end`](Self::since_end).
    #[serde(default)]
    pub ended_uptime: Option<Uptime>,
    /// The time between those, by a clock that is never set, less its pauses.
    pub run_time: Duration,
    /// The latest of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Paused>,
    /// Totals and peaks, with the processes as they were at the peak.
    pub usage: Usage,
    /// Processes that outlived the command's first one, and were killed for it.
    pub leftovers: Vec<ProcessUsage>,
    /// What else was done to the tree or for it, a sentence each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What a failed command left in its temporary directory. Only
    /// [`Metadata::log_footer`](crate::Metadata::log_footer) is given these, and they are not stored.
    #[serde(skip)]
    pub crash_reports: Vec<CrashReport>,
    /// For a memory kill, the host as the supervisor saw it.
    #[serde(rename = "scene")]
    pub memory_snapshot: Option<MemorySnapshot>,
    /// Why the log is incomplete, if it is.
    pub log_error: Option<String>,
    /// What [`Metadata::diagnose`](crate::Metadata::diagnose) made of a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
}

impl Outcome {
    /// An attempt that ends now without having been seen to run.
    pub fn new(ending: Ending) -> Self {
        Self {
            ending,
            started: None,
            ended: SystemTime::now(),
            ended_uptime: Some(Uptime::now()),
            run_time: Duration::ZERO,
            pauses: Vec::new(),
            usage: Usage::default(),
            leftovers: Vec::new(),
            notes: Vec::new(),
            crash_reports: Vec::new(),
            memory_snapshot: None,
            log_error: None,
            diagnosis: None,
        }
    }

    /// How long ago the tree was found empty.
    pub fn since_end(&self) -> Duration {
        time_since(self.ended_uptime, self.ended)
    }
}

/// A file in which a program may have described its own failure.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CrashReport {
    /// Its path within the temporary directory.
    pub name: String,
    /// Its text. The middle of a long one is left out.
    pub text: String,
}

/// What the end of a failed command's output says of the failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Diagnosis {
    /// Of the failure, for people.
    pub name: String,
    /// The exit status to report in place of the command's own.
    pub status: i32,
}

/// The stored form is `NAME=STATUS`.
impl From<Diagnosis> for String {
    fn from(Diagnosis { name, status }: Diagnosis) -> Self {
        format!("{name}={status}")
    }
}

impl TryFrom<String> for Diagnosis {
    type Error = &'static str;
    fn try_from(stored: String) -> Result<Self, Self::Error> {
        let (name, status) = stored.rsplit_once('=').ok_or("expected NAME=STATUS")?;
        let status = status.parse().map_err(|_| "expected a number after NAME=")?;
        Ok(Self { name: name.into(), status })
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
    /// Any command would have failed so. Otherwise it may be this one's own fault, or the host's.
    #[serde(default)]
    pub is_hosts_fault: bool,
}

impl LaunchFailure {
    /// A failure of that kind.
    pub fn new(fault: LaunchFault, detail: impl ToString) -> Self {
        Self { fault, detail: detail.to_string(), is_hosts_fault: false }
    }

    /// A failure to provide a keeper, an enclosure or whatever else every command needs.
    pub fn of_host(detail: impl ToString) -> Self {
        Self { is_hosts_fault: true, ..Self::new(LaunchFault::SpawnFailed, detail) }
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
    /// The image could not be pulled or started in time.
    ImageUnusable,
}
