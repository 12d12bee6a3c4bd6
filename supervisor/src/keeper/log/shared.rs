//! What the log's thread and the keeper's first thread share and tell each other.

use std::{
    io::{self, PipeWriter},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use super::os::Waker;
use crate::{Account, Bytes, Diagnosis, LaunchFailure, Outcome};

/// What the log's thread reports, in this order.
pub(in crate::keeper) enum LogEvent {
    Opened(Opened),
    /// Instead of all else but [`Finished`](Self::Finished).
    Failed(LaunchFailure),
    /// The log was written in a later second than before.
    Output,
    /// It says that this share of the work is done, or no longer tells.
    Progress(Option<f64>),
    /// It has grown past this limit.
    OverLimit(Bytes),
    Diagnosed(Diagnosis),
    /// The footer is out. The text says why the log is incomplete, if it is.
    Closed(Option<String>),
    /// The thread ends. That is later than `Closed` for a sink that is still trying to deliver.
    Finished,
}

/// What the command needs from an open log.
pub(in crate::keeper) struct Opened {
    /// Whose log it is.
    pub(in crate::keeper) account: Account,
    pub(in crate::keeper) output: PipeWriter,
    pub(in crate::keeper) inode: u64,
    pub(in crate::keeper) created: Option<SystemTime>,
}

pub(in crate::keeper) struct Log {
    pub(super) outcome: OnceLock<Outcome>,
    pub(super) has_outcome: Waker,
    /// In milliseconds since 1970.
    last_output: AtomicU64,
    is_abandoned: AtomicBool,
}

impl Log {
    pub(in crate::keeper) fn new() -> io::Result<Self> {
        Ok(Self {
            outcome: OnceLock::new(),
            has_outcome: Waker::new()?,
            last_output: AtomicU64::new(0),
            is_abandoned: AtomicBool::new(false),
        })
    }

    /// Has the remaining output and then the footer written.
    pub(in crate::keeper) fn close(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
        self.has_outcome.set();
    }

    /// A log that opens after this must not rotate that of a retry out of the way.
    pub(in crate::keeper) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    pub(in crate::keeper) fn last_output(&self) -> Option<SystemTime> {
        let millis = self.last_output.load(Relaxed);
        (millis > 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
    }

    /// Returns whether `at` is in another second than the output before it.
    pub(super) fn note_output(&self, at: SystemTime) -> bool {
        let since_1970 = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let millis = since_1970.as_millis().try_into().unwrap_or(0);
        let before = self.last_output.swap(millis, Relaxed);
        before / 1000 != millis / 1000
    }
}
