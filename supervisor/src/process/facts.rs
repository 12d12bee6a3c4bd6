//! What is known of a process on either system.

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// Names a process within one boot, even after its pid has been given to another.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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
    /// The part of `mapped_files` that is locked.
    pub(crate) locked_files: Bytes,
    /// Its page tables, and its threads' kernel stacks.
    pub(crate) kernel: Bytes,
}

/// What a process and the children that it has reaped have written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Writes {
    /// Through any kind of file, pipes included.
    pub(crate) bytes: u64,
    pub(crate) calls: u64,
    /// The pages of files that it has made dirty.
    pub(crate) to_disk: u64,
}

/// What a process has open, apart from the log.
#[derive(Clone, Debug, Default)]
pub(crate) struct Streams {
    /// It can write to a file other than its standard error.
    pub(crate) writes_file: bool,
    /// Its standard error is a file.
    pub(crate) has_own_log: bool,
    /// It can write to a socket, a pipe or a device.
    pub(crate) writes_other: bool,
    /// The pipes that are its standard input and its standard output, by inode.
    pub(crate) input: Option<u64>,
    pub(crate) output: Option<u64>,
    /// Every pipe that it can write to.
    pub(crate) written_pipes: Vec<u64>,
    pub(crate) has_unread_input: bool,
    #[cfg(unix)]
    pub(crate) sockets: Vec<u64>,
}

/// A file that a process has open for reading alone.
#[derive(Clone, Debug)]
#[cfg_attr(windows, expect(dead_code, reason = "Windows does not say what a process has open"))]
pub(crate) struct InputFile {
    pub(crate) path: String,
    pub(crate) position: Bytes,
    /// The descriptor's link in `/proc`.
    pub(super) link: String,
}
