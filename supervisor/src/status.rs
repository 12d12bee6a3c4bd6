use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Bytes, History, Kill};

/// An attempt that has no outcome yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// How far it has come.
    pub stage: Stage,
    /// The command's first process, once there is one.
    pub pid: Option<u32>,
    /// When the command started.
    pub started: Option<SystemTime>,
    /// The kill under way.
    pub kill: Option<Kill>,
    /// When the tree first got SIGKILL. Long after that, what is left of it is stuck.
    pub forced: Option<SystemTime>,
    /// The latest measurement.
    pub usage: Usage,
}

/// The steps of an attempt, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// The command has not started.
    #[default]
    Preparing,
    /// The command is running.
    Running,
    /// It was killed or has ended, but processes may remain.
    Ending,
}

/// What a tree uses. Memory is anonymous and shared memory, each page counted once; page cache
/// and mapped files are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Resident now.
    pub rss: Bytes,
    /// The most that was ever resident, spikes between measurements included.
    pub peak_rss: Bytes,
    /// Resident memory over time.
    pub history: History,
    /// Swapped out now.
    pub swap: Bytes,
    /// The sum of the address spaces.
    pub virtual_size: Bytes,
    /// The largest such sum seen.
    pub peak_virtual_size: Bytes,
    /// CPU time in user mode, that of ended processes included.
    pub user_time: Duration,
    /// CPU time in the kernel, likewise.
    pub system_time: Duration,
    /// When the log was last written, not counting anything after a kill or the footer.
    pub last_output: Option<SystemTime>,
    /// How many processes there are.
    pub process_count: u32,
    /// The largest of them, largest first.
    pub processes: Vec<ProcessUsage>,
}

/// One process of a tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ProcessUsage {
    /// Its id.
    pub pid: u32,
    /// Its parent's.
    pub parent: u32,
    /// The kernel's short name for it.
    pub name: String,
    /// The start of its command line.
    pub command: String,
    /// The kernel's letter for its state, as in `ps`.
    pub state: char,
    /// Its anonymous and shared memory, pages shared with its relatives included.
    pub rss: Bytes,
    /// Its address space.
    pub virtual_size: Bytes,
    /// When it started.
    pub started: Option<SystemTime>,
}
