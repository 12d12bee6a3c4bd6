//! The supervisor's causes and endings, as the `KillCause` enum of the wire.

use framewarden_proto::v1;
use framewarden_supervisor::{Ending, Kill, KillCause, LaunchFault, Outcome};

use crate::{names, units::epoch_millis};

/// The causes that a caller may ask for.
pub(crate) const REQUESTABLE: [(v1::KillCause, KillCause); 11] = [
    (v1::KillCause::FrameOverboard, KillCause::FrameOverboard),
    (v1::KillCause::HostUnderOom, KillCause::HostUnderOom),
    (v1::KillCause::FrameTimedOut, KillCause::FrameTimedOut),
    (v1::KillCause::FrameLluTimedOut, KillCause::FrameLluTimedOut),
    (v1::KillCause::FrameVerificationFailure, KillCause::FrameVerificationFailure),
    (v1::KillCause::UserRequest, KillCause::UserRequest),
    (v1::KillCause::BookingWithdrawn, KillCause::BookingWithdrawn),
    (v1::KillCause::Shutdown, KillCause::Shutdown),
    (v1::KillCause::FrameHung, KillCause::FrameHung),
    (v1::KillCause::DesktopInUse, KillCause::DesktopInUse),
    (v1::KillCause::LogTooLarge, KillCause::LogTooLarge),
];

/// `None` if the number is unspecified, unknown, or no cause that can be asked for.
pub(crate) fn requested(number: i32) -> Option<KillCause> {
    REQUESTABLE.iter().find(|(wire, _)| *wire as i32 == number).map(|(_, cause)| *cause)
}

pub(crate) fn to_wire(cause: KillCause) -> v1::KillCause {
    let known = REQUESTABLE.iter().find(|(_, known)| *known == cause);
    known.map_or(v1::KillCause::UserRequest, |(wire, _)| *wire)
}

/// As in `frame_overboard`.
pub(crate) fn name(cause: v1::KillCause) -> String {
    names::shorten(cause.as_str_name(), "KILL_CAUSE_")
}

/// As in `prolog_failed`. `None` unless the launch failed.
pub(crate) fn launch_failure_name(cause: &v1::Cause) -> Option<String> {
    let failure =
        Some(cause.launch_failure()).filter(|kind| *kind != v1::LaunchFailure::Unspecified)?;
    Some(names::shorten(failure.as_str_name(), "LAUNCH_FAILURE_"))
}

pub(crate) fn of_kill(kill: &Kill) -> v1::Cause {
    v1::Cause {
        kind: to_wire(kill.cause).into(),
        by: kill.by.clone(),
        evidence: kill.evidence.clone(),
        time_ms: epoch_millis(kill.at),
        launch_failure: v1::LaunchFailure::Unspecified.into(),
    }
}

/// `None` for a command that ran to its own end.
pub(crate) fn of_outcome(outcome: &Outcome) -> Option<v1::Cause> {
    let mut cause = v1::Cause {
        by: "the agent".into(),
        time_ms: epoch_millis(outcome.ended),
        ..<_>::default()
    };
    match &outcome.ending {
        Ending::Exited(_) => return None,
        Ending::Killed { kill, .. } => return Some(of_kill(kill)),
        Ending::NotStarted(failure) => {
            cause.set_kind(v1::KillCause::LaunchFailed);
            cause.evidence = failure.detail.clone();
            cause.set_launch_failure(match failure.fault {
                LaunchFault::UnknownUser => v1::LaunchFailure::UnknownUser,
                LaunchFault::LogUnusable => v1::LaunchFailure::LogUnusable,
                LaunchFault::PrologFailed => v1::LaunchFailure::PrologFailed,
                LaunchFault::PrologTimedOut => v1::LaunchFailure::PrologTimedOut,
                _ => v1::LaunchFailure::SpawnFailed,
            });
        }
        Ending::Lost(why) => {
            cause.set_kind(v1::KillCause::Lost);
            cause.evidence = why.clone();
        }
    }
    Some(cause)
}
