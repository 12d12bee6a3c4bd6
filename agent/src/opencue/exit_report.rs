//! An ending, as the status and signal that make Cuebot do the right thing.

use std::fmt;

use framewarden_supervisor::{Ending, Exit, KillCause, Outcome};

use super::ExitRule;
use crate::{config::MemoryExit, frames::Launch};

const FAILURE: i32 = 1;
/// As a status or a signal: retry with more memory.
const MEMORY: i32 = 33;
/// Retry, and do not count this attempt.
const FREE_RETRY: i32 = 286;
const LOG_LIMIT: i32 = 287;
/// For a code of Windows' that Cuebot could not store, or would take for one of its own.
const UNFIT_CODE: i32 = 303;
/// Cuebot retries these for ever, or keeps them for itself.
const RESERVED: [i32; 9] = [-1, 256, FREE_RETRY, 299, 301, 302, 399, 500, 506];
const SIGKILL: i32 = 9;
/// What a shell returns for a child that got SIGKILL. Cuebot takes it for a memory failure.
const SHELL_SIGKILL: i32 = 128 + SIGKILL;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ExitReport {
    pub(crate) status: i32,
    pub(crate) signal: i32,
}

impl ExitReport {
    pub(crate) const FAILED_LAUNCH: Self = Self { status: 256, signal: 0 };
    pub(crate) const LOST: Self = Self { status: FREE_RETRY, signal: 0 };

    pub(crate) fn of(outcome: &Outcome, launch: &Launch) -> Self {
        let used = outcome
            .scene
            .as_ref()
            .and_then(|scene| scene.victim_used)
            .unwrap_or(outcome.usage.peak_rss);
        let is_innocent = launch.reserved_memory.is_some_and(|reserved| used <= reserved)
            && matches!(&outcome.ending, Ending::Killed { kill, .. } if kill.cause == KillCause::HostUnderOom);
        if is_innocent && launch.free_retry_within_reservation {
            return Self { status: FREE_RETRY, signal: SIGKILL };
        }
        if let Some((_, status)) = ExitRule::applied(outcome) {
            return Self { status: status.into(), signal: 0 };
        }
        Self::of_ending(&outcome.ending, launch.memory_exit)
    }

    fn of_ending(ending: &Ending, memory_exit: MemoryExit) -> Self {
        let (status, signal) = match ending {
            Ending::Exited(Exit::Code(SHELL_SIGKILL)) => (FAILURE, SIGKILL),
            Ending::Exited(Exit::Code(code))
                if i16::try_from(*code).is_err() || RESERVED.contains(code) =>
            {
                (UNFIT_CODE, 0)
            }
            Ending::Exited(Exit::Code(code)) => (*code, 0),
            // A real signal 33 would be read as a memory failure too.
            Ending::Exited(Exit::Signal(MEMORY)) => (FAILURE, 0),
            Ending::Exited(Exit::Signal(signal)) => (FAILURE, *signal),
            Ending::Killed { kill, .. } => match (kill.cause, memory_exit) {
                (cause, MemoryExit::Status) if cause.is_memory() => (MEMORY, SIGKILL),
                (cause, MemoryExit::Signal) if cause.is_memory() => (FAILURE, MEMORY),
                (
                    KillCause::FrameVerificationFailure
                    | KillCause::BookingWithdrawn
                    | KillCause::DesktopInUse
                    | KillCause::Shutdown,
                    _,
                ) => (FREE_RETRY, SIGKILL),
                (KillCause::LogTooLarge, _) => (LOG_LIMIT, SIGKILL),
                // A free retry would keep a timed-out frame from ever being given up on.
                _ => (FAILURE, SIGKILL),
            },
            Ending::NotStarted(_) => return Self::FAILED_LAUNCH,
            Ending::Lost(_) => return Self::LOST,
        };
        Self { status, signal }
    }

    pub(crate) fn is_success(self) -> bool {
        self.status == 0
    }

    /// As Cuebot judges it, which also covers what another agent may send.
    pub(crate) fn is_memory_failure(self) -> bool {
        [MEMORY, SHELL_SIGKILL].contains(&self.status) || self.signal == MEMORY
    }

    pub(crate) fn is_failed_launch(self) -> bool {
        self.status == Self::FAILED_LAUNCH.status
    }

    pub(crate) fn is_free_retry(self) -> bool {
        self.status == FREE_RETRY
    }
}

impl fmt::Display for ExitReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal {
            0 => write!(f, "status {}", self.status),
            signal => write!(f, "status {}, signal {signal}", self.status),
        }
    }
}

#[cfg(test)]
mod tests {
    use framewarden_supervisor::{Kill, LaunchFailure, LaunchFault};

    use super::*;

    fn killed(cause: KillCause) -> Ending {
        Ending::Killed { kill: Kill::new(cause, "a test", ""), exit: Some(Exit::Code(0)) }
    }

    #[test]
    fn each_ending_has_its_status_and_signal() {
        for (ending, status, signal) in [
            (Ending::Exited(Exit::Code(0)), 0, 0),
            (Ending::Exited(Exit::Code(137)), 1, 9),
            (Ending::Exited(Exit::Code(139)), 139, 0),
            (Ending::Exited(Exit::Code(161)), 161, 0),
            (Ending::Exited(Exit::Code(3010)), 3010, 0),
            (Ending::Exited(Exit::Code(65536)), 303, 0),
            (Ending::Exited(Exit::Code(-1_073_741_819)), 303, 0),
            (Ending::Exited(Exit::Code(-1)), 303, 0),
            (Ending::Exited(Exit::Code(286)), 303, 0),
            (Ending::Exited(Exit::Signal(11)), 1, 11),
            (killed(KillCause::FrameOverboard), 33, 9),
            (killed(KillCause::HostUnderOom), 33, 9),
            (killed(KillCause::FrameTimedOut), 1, 9),
            (killed(KillCause::FrameLluTimedOut), 1, 9),
            (killed(KillCause::UserRequest), 1, 9),
            (killed(KillCause::FrameHung), 1, 9),
            (killed(KillCause::FrameVerificationFailure), 286, 9),
            (killed(KillCause::BookingWithdrawn), 286, 9),
            (killed(KillCause::Shutdown), 286, 9),
            (killed(KillCause::DesktopInUse), 286, 9),
            (killed(KillCause::LogTooLarge), 287, 9),
            (Ending::Lost(String::new()), 286, 0),
            (Ending::NotStarted(LaunchFailure::new(LaunchFault::LogUnusable, "")), 256, 0),
        ] {
            let report = ExitReport::of_ending(&ending, MemoryExit::Status);
            assert_eq!(report, ExitReport { status, signal }, "{ending:?}");
        }
        let report = ExitReport::of_ending(&killed(KillCause::HostUnderOom), MemoryExit::Signal);
        assert_eq!(report, ExitReport { status: 1, signal: 33 });
    }

    #[test]
    fn exit_33_is_the_only_own_ending_that_reads_as_memory() {
        let exits = (0..=255).map(Exit::Code).chain((1..=64).map(Exit::Signal));
        let as_memory = |exit: &Exit| {
            ExitReport::of_ending(&Ending::Exited(*exit), MemoryExit::Status).is_memory_failure()
        };
        assert_eq!(exits.filter(as_memory).collect::<Vec<_>>(), [Exit::Code(33)]);
    }
}
