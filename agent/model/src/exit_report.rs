//! An ending as a status and a signal, which tell a scheduler whether and how to retry.
//!
//! Every protocol, the log's footer and housekeeping are given the same pair.

use std::fmt;

use framewarden_supervisor::{Ending, Exit, Outcome};

use crate::{Cause, Launch, MemoryExit};

const FAILURE: i32 = 1;
/// As a status or a signal: retry with more memory.
const MEMORY: i32 = 33;
/// Retry, and do not count this attempt.
const FREE_RETRY: i32 = 286;
const LOG_LIMIT: i32 = 287;
/// For a Windows exit code that is wider than a scheduler's 16 bits, or is reserved.
const UNFIT_CODE: i32 = 303;
/// Statuses that a scheduler retries for ever, or keeps for itself.
const RESERVED: [i32; 9] = [-1, 256, FREE_RETRY, 299, 301, 302, 399, 500, 506];
const SIGKILL: i32 = 9;
/// What a shell returns for a child that got SIGKILL. Schedulers take it for a memory failure.
const SHELL_SIGKILL: i32 = 128 + SIGKILL;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExitReport {
    pub status: i32,
    pub signal: i32,
}

impl ExitReport {
    pub const FAILED_LAUNCH: Self = Self { status: 256, signal: 0 };
    pub const MEMORY_STATUS: Self = Self { status: MEMORY, signal: SIGKILL };
    pub const MEMORY_SIGNAL: Self = Self { status: FAILURE, signal: MEMORY };
    pub const LOST: Self = Self { status: FREE_RETRY, signal: 0 };

    pub fn of(outcome: &Outcome, launch: &Launch) -> Self {
        if launch.free_retry_within_reservation && died_for_the_host(outcome, launch) {
            return Self { status: FREE_RETRY, signal: SIGKILL };
        }
        if let Some(diagnosis) = &outcome.diagnosis {
            return Self { status: diagnosis.status, signal: 0 };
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
            Ending::Killed { kill, .. } => match Cause::of_kill(kill) {
                Cause::MemoryLimit | Cause::HostOutOfMemory => match memory_exit {
                    MemoryExit::Auto | MemoryExit::Status => return Self::MEMORY_STATUS,
                    MemoryExit::Signal => return Self::MEMORY_SIGNAL,
                },
                Cause::NotBooked
                | Cause::BookingWithdrawn
                | Cause::DesktopInUse
                | Cause::Shutdown => (FREE_RETRY, SIGKILL),
                Cause::LogTooLarge => (LOG_LIMIT, SIGKILL),
                // A free retry would keep a timed-out frame from ever being given up on.
                _ => (FAILURE, SIGKILL),
            },
            Ending::NotStarted(_) => return Self::FAILED_LAUNCH,
            Ending::Lost(_) => return Self::LOST,
        };
        Self { status, signal }
    }

    pub fn is_success(self) -> bool {
        self.status == 0
    }

    /// As a scheduler judges it, which also covers what another agent may send.
    pub fn is_memory_failure(self) -> bool {
        [MEMORY, SHELL_SIGKILL].contains(&self.status) || self.signal == MEMORY
    }

    pub fn is_failed_launch(self) -> bool {
        self.status == Self::FAILED_LAUNCH.status
    }

    pub fn is_free_retry(self) -> bool {
        self.status == FREE_RETRY
    }
}

/// Whether the frame was killed to protect the host while it was within its reservation.
fn died_for_the_host(outcome: &Outcome, launch: &Launch) -> bool {
    let Ending::Killed { kill, .. } = &outcome.ending else { return false };
    let used_then = outcome.memory_snapshot.as_ref().and_then(|snapshot| snapshot.victim_used);
    let used = used_then.unwrap_or(outcome.usage.peak_rss);
    Cause::of_kill(kill) == Cause::HostOutOfMemory
        && launch.reserved_memory.is_some_and(|reserved| used <= reserved)
}

impl fmt::Display for ExitReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal {
            0 => write!(f, "status {}", self.status),
            signal => write!(f, "status {}, signal {signal}", self.status),
        }
    }
}

/// What ended a command that nobody killed and that did not choose to exit, as in `SIGSEGV`.
pub fn crash_of(outcome: &Outcome) -> Option<&'static str> {
    match outcome.ending {
        Ending::Exited(exit) => exit.crash(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use framewarden_supervisor::{Kill, LaunchFailure, LaunchFault};

    use super::*;

    fn killed(cause: Cause) -> Ending {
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
            (killed(Cause::MemoryLimit), 33, 9),
            (killed(Cause::HostOutOfMemory), 33, 9),
            (killed(Cause::Timeout), 1, 9),
            (killed(Cause::LogTimeout), 1, 9),
            (killed(Cause::UserRequest), 1, 9),
            (killed(Cause::Hung), 1, 9),
            (killed(Cause::NotBooked), 286, 9),
            (killed(Cause::BookingWithdrawn), 286, 9),
            (killed(Cause::Shutdown), 286, 9),
            (killed(Cause::DesktopInUse), 286, 9),
            (killed(Cause::LogTooLarge), 287, 9),
            (killed(Cause::OutputIncomplete), 1, 9),
            (Ending::Lost(String::new()), 286, 0),
            (Ending::NotStarted(LaunchFailure::new(LaunchFault::LogUnusable, "")), 256, 0),
        ] {
            let report = ExitReport::of_ending(&ending, MemoryExit::Status);
            assert_eq!(report, ExitReport { status, signal }, "{ending:?}");
        }
        let report = ExitReport::of_ending(&killed(Cause::HostOutOfMemory), MemoryExit::Signal);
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
