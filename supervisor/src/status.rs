use std::{
    ops::{Add, Not},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{Bytes, History, Kill, Paused, Progress, Uptime, uptime::time_since};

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
    /// The same moment, for [`run_time`](Self::run_time).
    pub started_uptime: Option<Uptime>,
    /// The command has ended by itself, and its leftovers are finishing. They cannot be paused.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_exited: bool,
    /// The kill under way.
    pub kill: Option<Kill>,
    /// When the tree was first *forced* to end, by SIGKILL. Long after that, what is left of it is stuck.
    pub forced: Option<SystemTime>,
    /// The same moment, for [`since_forced`](Self::since_forced).
    pub forced_uptime: Option<Uptime>,
    /// [`Usage::last_output`] to within a second, for [`silent_for`](Self::silent_for).
    pub last_output_uptime: Option<Uptime>,
    /// What the command's output says of its work.
    pub progress: Option<Progress>,
    /// Set while the tree is paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<Paused>,
    /// The length of the pauses that are over.
    #[serde(skip_serializing_if = "Duration::is_zero")]
    pub paused_before: Duration,
    /// The latest measurement.
    pub usage: Usage,
}

/// Setting the wall clock changes none of these durations.
impl Status {
    /// How long the command has run, once it has started. Pauses do not count.
    pub fn run_time(&self) -> Option<Duration> {
        Some(time_since(self.started_uptime, self.started?).saturating_sub(self.paused_time()))
    }

    /// All its pauses together, up to now.
    pub fn paused_time(&self) -> Duration {
        self.paused_before
            .saturating_add(self.paused.as_ref().map(Paused::length).unwrap_or_default())
    }

    /// How long the tree has survived SIGKILL, once it has had one.
    pub fn since_forced(&self) -> Option<Duration> {
        Some(time_since(self.forced_uptime, self.forced?))
    }

    /// How long the log has been silent, once it is open. It may be up to a second too long.
    /// It counts from the end of a pause at the earliest.
    pub fn silent_for(&self) -> Option<Duration> {
        let silent_for = time_since(self.last_output_uptime, self.usage.last_output?);
        Some(if self.paused.is_some() { Duration::ZERO } else { silent_for })
    }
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

/// What a tree uses. Memory is what the kernel could not take back without swapping: anonymous and
/// shared memory, locked pages and its own. Each page counts once, and page cache is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Resident now.
    pub rss: Bytes,
    /// The part of that which the kernel holds for the tree, such as page tables and pipes.
    pub kernel: Bytes,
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
    /// The limit on its tasks, once that has kept a process or a thread from starting.
    pub reached_task_limit: Option<u32>,
    /// Set once its memory limit has made it read the same files over and over.
    pub thrashing: Option<Thrashing>,
    /// Its peak together with the files that it maps or reads repeatedly, where those are large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed_memory: Option<Bytes>,
    /// The most threads that were seen at once running, or waiting for a CPU or a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_threads: Option<u32>,
    /// `None` where the kernel does not count it.
    pub io: Option<Io>,
    /// `None` without a cgroup that has pressure stall counters.
    pub waits: Option<Waits>,
    /// What its own temporary directory holds, if it has one.
    pub temp_files: Option<Bytes>,
    /// The most that it was seen to hold.
    pub peak_temp_files: Option<Bytes>,
    /// The time that the totals here cover. A steady tree is seldom measured, so rates go by this.
    pub measured_over: Duration,
}

impl Usage {
    /// [`needed_memory`](Self::needed_memory), or what a tree that thrashes would need.
    pub fn needed(&self) -> Option<Bytes> {
        self.needed_memory.max(self.thrashing.map(|thrashing| thrashing.needed))
    }
}

/// What went to and from disks and shares. On Linux a read from the page cache does not count; on
/// Windows every read and write does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Io {
    /// Into the tree.
    pub read: Bytes,
    /// Out of it.
    pub written: Bytes,
}

impl Add for Io {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { read: self.read + other.read, written: self.written + other.written }
    }
}

/// For how long at least one of a tree's threads could not go on, for want of each of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// A turn on a CPU.
    pub cpu: Duration,
    /// A disk.
    pub io: Duration,
    /// Memory that had to be reclaimed, or read in again.
    pub memory: Duration,
}

/// The cost of a memory limit that leaves too little room for page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thrashing {
    /// How much had to be read from the disk again.
    pub reread: Bytes,
    /// A limit that would hold the tree's memory and all its files.
    pub needed: Bytes,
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
