use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Why a tree was killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KillCause {
    /// It went over its own memory limit or reservation.
    FrameOverboard,
    /// The host ran out of memory.
    HostUnderOom,
    /// It ran for too long.
    FrameTimedOut,
    /// Its log was silent for too long.
    FrameLluTimedOut,
    /// The scheduler has no booking for it.
    FrameVerificationFailure,
    /// Somebody asked.
    UserRequest,
    /// The scheduler gave up on the launch or the host.
    BookingWithdrawn,
    /// The host, or the supervisor that the tree was tethered to, was stopping.
    Shutdown,
    /// It used no CPU, did no I/O and wrote no output for too long.
    FrameHung,
    /// Somebody began to use the workstation.
    DesktopInUse,
    /// Its log grew past the limit.
    LogTooLarge,
    /// A cause from a later version, as an older keeper reads it.
    #[serde(other)]
    Unknown,
}

impl KillCause {
    /// A memory kill gets no grace period: the tree would go on growing through it.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::FrameOverboard | Self::HostUnderOom)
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
    pub fn new(cause: KillCause, by: impl Into<String>, evidence: impl Into<String>) -> Self {
        Self { cause, by: by.into(), evidence: evidence.into(), at: SystemTime::now() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_from_a_later_version_still_kills() {
        let cause: KillCause = serde_json::from_str(r#""not_invented_yet""#).unwrap();
        assert_eq!(cause, KillCause::Unknown);
    }
}
