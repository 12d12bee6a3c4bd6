//! What a supervisor and a keeper say to each other: one JSON value a line.
//!
//! Each side sends its whole state rather than changes to it. So a new connection needs no replay,
//! a slow reader costs no queue, and fields that a peer of another version lacks do no harm.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

#[cfg(unix)]
pub(crate) use os::close_after_fork;
pub(crate) use os::{ADDRESS, Listener, Stream, connect, establish, into_async, retry_after};
use serde::{Deserialize, Serialize};

use crate::{Kill, Outcome, Status, pressure::Scene};

/// Everything that the supervisor wants of a keeper.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Wishes {
    pub(crate) kill: Option<Kill>,
    /// That kill is the one in `kill.json`.
    pub(crate) is_kill_recorded: bool,
    /// Cut short the grace period of that kill.
    pub(crate) hurry: bool,
    /// Each new number asks for a measurement now.
    pub(crate) measurement: u64,
    /// The least `oom_score_adj` for the tree's processes.
    pub(crate) oom_score_adj: i32,
    /// For the log, should the tree end by a memory kill.
    pub(crate) scene: Option<Scene>,
}

/// Everything that a keeper knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct News {
    pub(crate) status: Status,
    /// The latest [`Wishes::measurement`] that `status` answers.
    pub(crate) measurement: u64,
    pub(crate) outcome: Option<Outcome>,
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    // Only a time before 1970 fails to encode, and an empty line is skipped.
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
