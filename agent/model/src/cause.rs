//! Why an attempt did not run to its own end.

use std::{fmt, time::SystemTime};

use framewarden_supervisor::{Ending, Kill, KillCause, LaunchFault, Outcome};

/// Who decides when no caller does.
pub const THE_AGENT: &str = "the agent";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The frame went over its own memory limit or reservation.
    MemoryLimit,
    HostOutOfMemory,
    Timeout,
    /// Its log was silent for too long.
    LogTimeout,
    /// The scheduler has no booking for it.
    NotBooked,
    UserRequest,
    /// The scheduler gave up on the launch or the host.
    BookingWithdrawn,
    Shutdown,
    /// It used no CPU, did no I/O and wrote no output for too long.
    Hung,
    DesktopInUse,
    LogTooLarge,
    /// A process that the command left was still writing files at the deadline.
    OutputIncomplete,
    LaunchFailed(LaunchFault),
    /// Nobody saw it end: its keeper died, or the host rebooted.
    Lost,
}

impl Cause {
    /// The causes of a kill. A caller may ask for any of them.
    pub const KILLS: [Self; 12] = [
        Self::MemoryLimit,
        Self::HostOutOfMemory,
        Self::Timeout,
        Self::LogTimeout,
        Self::NotBooked,
        Self::UserRequest,
        Self::BookingWithdrawn,
        Self::Shutdown,
        Self::Hung,
        Self::DesktopInUse,
        Self::LogTooLarge,
        Self::OutputIncomplete,
    ];

    /// The name in logs, JSON, metrics and the state directory, so none may change.
    pub fn name(self) -> &'static str {
        match self {
            Self::MemoryLimit => "frame_overboard",
            Self::HostOutOfMemory => "host_under_oom",
            Self::Timeout => "frame_timed_out",
            Self::LogTimeout => "frame_llu_timed_out",
            Self::NotBooked => "frame_verification_failure",
            Self::UserRequest => "user_request",
            Self::BookingWithdrawn => "booking_withdrawn",
            Self::Shutdown => "shutdown",
            Self::Hung => "frame_hung",
            Self::DesktopInUse => "desktop_in_use",
            Self::LogTooLarge => "log_too_large",
            Self::OutputIncomplete => "output_incomplete",
            Self::LaunchFailed(_) => "launch_failed",
            Self::Lost => "lost",
        }
    }

    /// The name of a failed launch's kind, as in `prolog_failed`. It may not change either.
    pub fn launch_failure(self) -> Option<&'static str> {
        let Self::LaunchFailed(fault) = self else { return None };
        Some(match fault {
            LaunchFault::UnknownUser => "unknown_user",
            LaunchFault::LogUnusable => "log_unusable",
            LaunchFault::PrologFailed => "prolog_failed",
            LaunchFault::PrologTimedOut => "prolog_timed_out",
            LaunchFault::ImageUnusable => "image_unusable",
            _ => "spawn_failed",
        })
    }

    /// The reverse of [`name`](Self::name) and [`launch_failure`](Self::launch_failure).
    pub fn from_names(name: &str, launch_failure: Option<&str>) -> Option<Self> {
        use LaunchFault::{
            ImageUnusable, LogUnusable, PrologFailed, PrologTimedOut, SpawnFailed, UnknownUser,
        };
        let failures =
            [UnknownUser, LogUnusable, SpawnFailed, PrologFailed, PrologTimedOut, ImageUnusable];
        let mut all =
            Self::KILLS.into_iter().chain(failures.map(Self::LaunchFailed)).chain([Self::Lost]);
        all.find(|cause| cause.name() == name && cause.launch_failure() == launch_failure)
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::MemoryLimit | Self::HostOutOfMemory)
    }

    pub fn of_kill(kill: &Kill) -> Self {
        let known = Self::KILLS.into_iter().find(|cause| KillCause::from(*cause) == kill.cause);
        // An unknown cause is one that a later version stored.
        known.unwrap_or(Self::UserRequest)
    }
}

impl From<Cause> for KillCause {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::MemoryLimit => Self::MemoryLimit,
            Cause::HostOutOfMemory => Self::HostOutOfMemory,
            Cause::Timeout => Self::Timeout,
            Cause::LogTimeout => Self::Silent,
            Cause::Hung => Self::Hung,
            Cause::LogTooLarge => Self::LogTooLarge,
            Cause::OutputIncomplete => Self::OutputIncomplete,
            Cause::Shutdown => Self::Shutdown,
            ours => Self::Custom(ours.name().into()),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A cause, with who decided, on what evidence, and when.
#[derive(Clone, Copy, Debug)]
pub struct Reason<'a> {
    pub cause: Cause,
    pub by: &'a str,
    pub evidence: &'a str,
    pub at: SystemTime,
}

impl<'a> Reason<'a> {
    pub fn of_kill(kill: &'a Kill) -> Self {
        Self { cause: Cause::of_kill(kill), by: &kill.by, evidence: &kill.evidence, at: kill.at }
    }

    /// `None` for a command that ran to its own end.
    pub fn of_outcome(outcome: &'a Outcome) -> Option<Self> {
        let (cause, evidence) = match &outcome.ending {
            Ending::Exited(_) => return None,
            Ending::Killed { kill, .. } => return Some(Self::of_kill(kill)),
            Ending::NotStarted(failure) => (Cause::LaunchFailed(failure.fault), &failure.detail),
            Ending::Lost(why) => (Cause::Lost, why),
        };
        Some(Self { cause, by: THE_AGENT, evidence, at: outcome.ended })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_of_a_kill_is_stored_under_its_name_and_reads_back() {
        for cause in Cause::KILLS {
            let stored = serde_json::to_value(Kill::new(cause, "", "")).unwrap();
            assert_eq!(stored["cause"], cause.name());
            assert_eq!(Cause::of_kill(&serde_json::from_value(stored).unwrap()), cause);
        }
    }
}
