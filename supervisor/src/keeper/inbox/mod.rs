//! Everything that can wake a keeper's first thread, behind one wait.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use crate::{
    Kill, KillCause, LaunchFailure,
    cause::KEEPER,
    image,
    keeper::{log::LogEvent, machine::Event, measure::Sample, spawn::Child},
    link::DesiredState,
};

pub(super) use os::{Inbox, Mailbox};

/// What wakes a keeper's first thread.
pub(in crate::keeper) enum Input {
    /// Something that the state machine can be told as it is.
    Event(Event),
    Log(LogEvent),
    ImageStarted(Result<image::Started, LaunchFailure>),
    Spawned(Result<Child, LaunchFailure>),
    ChildEnded,
    Sampled(Box<Sample>),
}

impl Input {
    /// A line from the supervisor.
    fn from_line(line: &[u8]) -> Option<Self> {
        DesiredState::decode(line).map(|desired| Self::Event(Event::Desired(desired.into())))
    }

    /// The system wants the keeper to end, and so its tree must.
    fn shutdown(evidence: String, skip_grace: bool) -> Self {
        let kill = Kill::new(KillCause::Shutdown, KEEPER, evidence);
        Self::Event(Event::Kill { kill, skip_grace })
    }
}
