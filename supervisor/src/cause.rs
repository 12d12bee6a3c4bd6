//! Why a tree was killed, and who decided.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// Who a kill is attributed to when the keeper decides on it.
pub(crate) const KEEPER: &str = "the frame's keeper";

/// The evidence against a tree that holds more than its limit, if it does.
pub(crate) fn over_limit(held: Bytes, limit: Option<Bytes>) -> Option<String> {
    let limit = limit.filter(|limit| held > *limit)?;
    Some(format!("the frame held {held}, over its limit of {limit}"))
}

/// Why a tree was killed. The supervisor kills for the named causes by itself; a caller may use
/// them too, or bring its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum KillCause {
    /// It went over its own memory limit.
    #[serde(rename = "frame_overboard")]
    MemoryLimit,
    /// The host ran out of memory.
    #[serde(rename = "host_under_oom")]
    HostOutOfMemory,
    /// It ran for too long.
    #[serde(rename = "frame_timed_out")]
    Timeout,
    /// Its log was silent for too long.
    #[serde(rename = "frame_llu_timed_out")]
    Silent,
    /// It used no CPU, did no I/O and wrote no output for too long.
    #[serde(rename = "frame_hung")]
    Hung,
    /// Its log grew past the limit.
    #[serde(rename = "log_too_large")]
    LogTooLarge,
    /// The command succeeded, but a process that it left was still at work at the deadline.
    #[serde(rename = "output_incomplete")]
    OutputIncomplete,
    /// The host was stopping, or the supervisor of a tree that may not outlive it.
    #[serde(rename = "shutdown")]
    Shutdown,
    /// The caller's own cause, which is stored under this name and comes back in the outcome.
    /// Implement `From<YourCause>` to pass your type to [`Kill::new`].
    #[serde(untagged)]
    Custom(String),
}

impl KillCause {
    /// A memory kill gets no grace period: the tree would go on growing through it.
    pub fn is_memory(&self) -> bool {
        matches!(self, Self::MemoryLimit | Self::HostOutOfMemory)
    }
}

/// A decision to kill, with its grounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kill {
    /// Why.
    pub cause: KillCause,
    /// Who decided.
    pub by: String,
    /// What they saw or said.
    pub evidence: String,
    /// When they decided.
    pub at: SystemTime,
}

impl Kill {
    /// A decision taken now.
    pub fn new(
        cause: impl Into<KillCause>,
        by: impl Into<String>,
        evidence: impl Into<String>,
    ) -> Self {
        Self {
            cause: cause.into(),
            by: by.into(),
            evidence: evidence.into(),
            at: SystemTime::now(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_supervisor_does_not_know_is_kept() {
        let stored = r#""licence_expired""#;
        let cause: KillCause = serde_json::from_str(stored).unwrap();
        assert_eq!(cause, KillCause::Custom("licence_expired".into()));
        assert_eq!(serde_json::to_string(&cause).unwrap(), stored);
    }
}
