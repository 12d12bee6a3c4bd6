//! Between the model's types and those of `framewarden.v1`, for servers and clients alike.

use std::time::Duration;

use framewarden_proto::v1;
use framewarden_supervisor::{
    Bytes, LaunchFault,
    pressure::{MemorySnapshot, Neighbour, Reading, Scope},
};
use tonic::Code;

use crate::{
    model::{
        Assigned, Cause, Filter, FrameState, HoldKind, Key, MAX_NAME, NoMatch, Reason, Refusal,
        Resources, explain,
    },
    runtime::{LaunchError, Unacknowledgeable, Unreadable},
    units::{Cores, epoch_millis},
};

/// A message that no value of the model matches.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("an attempt needs a frame id, and ids of at most {MAX_NAME} bytes")]
    Key,
    #[error("{0} is no possible number of cores")]
    Cores(f64),
}

impl From<Invalid> for tonic::Status {
    fn from(error: Invalid) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

impl From<NoMatch> for tonic::Status {
    fn from(error: NoMatch) -> Self {
        match error {
            NoMatch::Unknown(_) => Self::not_found(error.to_string()),
            NoMatch::Ambiguous { .. } => Self::invalid_argument(error.to_string()),
        }
    }
}

impl From<LaunchError> for tonic::Status {
    fn from(error: LaunchError) -> Self {
        let code = match &error {
            LaunchError::Invalid(_) | LaunchError::Refused(Refusal::Duplicate(_)) => {
                Code::InvalidArgument
            }
            LaunchError::Refused(Refusal::KeyTaken(_)) => Code::AlreadyExists,
            LaunchError::Refused(Refusal::Cancelled) | LaunchError::Unrecorded(_) => {
                Code::FailedPrecondition
            }
            LaunchError::Refused(Refusal::Held(_) | Refusal::NoRoom { .. }) => Code::Aborted,
            LaunchError::Stalled => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Unreadable> for tonic::Status {
    fn from(error: Unreadable) -> Self {
        Self::failed_precondition(error.to_string())
    }
}

impl From<Unacknowledgeable> for tonic::Status {
    fn from(error: Unacknowledgeable) -> Self {
        Self::failed_precondition(error.to_string())
    }
}

impl From<v1::Filter> for Filter {
    fn from(v1::Filter { since_ms, job, layer, user, failed }: v1::Filter) -> Self {
        Self { since: since_ms, job, layer, user, only_failed: failed }
    }
}

impl From<Assigned> for v1::Assigned {
    fn from(assigned: Assigned) -> Self {
        match assigned {
            Assigned::Threads => Self::Threads,
            Assigned::HasSmt => Self::HasSmt,
            Assigned::GpuIndices => Self::GpuIndices,
        }
    }
}

impl From<Key> for v1::AttemptKey {
    fn from(Key { resource_id, frame_id, start_time }: Key) -> Self {
        Self { resource_id, frame_id, dispatch_time_ms: start_time }
    }
}

impl TryFrom<v1::AttemptKey> for Key {
    type Error = Invalid;
    fn try_from(key: v1::AttemptKey) -> Result<Self, Invalid> {
        let v1::AttemptKey { resource_id, frame_id, dispatch_time_ms } = key;
        if frame_id.is_empty() || frame_id.len().max(resource_id.len()) > MAX_NAME {
            return Err(Invalid::Key);
        }
        Ok(Self { resource_id, frame_id, start_time: dispatch_time_ms })
    }
}

impl From<Resources> for v1::Resources {
    fn from(Resources { cores, gpus, memory }: Resources) -> Self {
        Self { cores: cores.as_f64(), gpus, memory_kib: memory.kib() }
    }
}

impl TryFrom<v1::Resources> for Resources {
    type Error = Invalid;
    fn try_from(v1::Resources { cores, gpus, memory_kib }: v1::Resources) -> Result<Self, Invalid> {
        let cores = Cores::from_f64(cores).ok_or(Invalid::Cores(cores))?;
        Ok(Self { cores, gpus, memory: Bytes::from_kib(memory_kib) })
    }
}

impl From<HoldKind> for v1::HoldKind {
    fn from(kind: HoldKind) -> Self {
        match kind {
            HoldKind::ShuttingDown => Self::Leaving,
            HoldKind::Drained => Self::Drained,
            HoldKind::MemoryPressure => Self::MemoryPressure,
            HoldKind::StuckFrame => Self::StuckFrame,
            HoldKind::DesktopInUse => Self::DesktopInUse,
            HoldKind::FramesUnitLost => Self::FramesUnitLost,
            HoldKind::StateDisk => Self::StateDisk,
            HoldKind::NoPids => Self::NoPids,
            HoldKind::MemoryUnreadable => Self::MemoryUnreadable,
            HoldKind::ReportBacklog => Self::ReportBacklog,
            HoldKind::HealthCheck => Self::HealthCheck,
            HoldKind::Drives => Self::Drives,
            HoldKind::FailedLaunches => Self::FailedLaunches,
        }
    }
}

impl From<FrameState> for v1::FrameState {
    fn from(state: FrameState) -> Self {
        match state {
            FrameState::Waiting => Self::Waiting,
            FrameState::Preparing => Self::Preparing,
            FrameState::Running => Self::Running,
            FrameState::Ending => Self::Ending,
            FrameState::Stuck => Self::Stuck,
            FrameState::Housekeeping => Self::Housekeeping,
            FrameState::Finished => Self::Finished,
        }
    }
}

impl From<Cause> for v1::KillCause {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::MemoryLimit => Self::FrameOverboard,
            Cause::HostOutOfMemory => Self::HostUnderOom,
            Cause::Timeout => Self::FrameTimedOut,
            Cause::LogTimeout => Self::FrameLluTimedOut,
            Cause::NotBooked => Self::FrameVerificationFailure,
            Cause::UserRequest => Self::UserRequest,
            Cause::BookingWithdrawn => Self::BookingWithdrawn,
            Cause::Shutdown => Self::Shutdown,
            Cause::Hung => Self::FrameHung,
            Cause::DesktopInUse => Self::DesktopInUse,
            Cause::LogTooLarge => Self::LogTooLarge,
            Cause::OutputIncomplete => Self::OutputIncomplete,
            Cause::LaunchFailed(_) => Self::LaunchFailed,
            Cause::Lost => Self::Lost,
        }
    }
}

/// `None` if the number is unspecified, unknown, or no cause that can be asked for.
pub(crate) fn requested_cause(number: i32) -> Option<Cause> {
    Cause::KILLS.into_iter().find(|cause| v1::KillCause::from(*cause) as i32 == number)
}

impl From<Reason<'_>> for v1::Cause {
    fn from(Reason { cause, by, evidence, at }: Reason<'_>) -> Self {
        let launch_failure = match cause {
            Cause::LaunchFailed(LaunchFault::UnknownUser) => v1::LaunchFailure::UnknownUser,
            Cause::LaunchFailed(LaunchFault::LogUnusable) => v1::LaunchFailure::LogUnusable,
            Cause::LaunchFailed(LaunchFault::PrologFailed) => v1::LaunchFailure::PrologFailed,
            Cause::LaunchFailed(LaunchFault::PrologTimedOut) => v1::LaunchFailure::PrologTimedOut,
            Cause::LaunchFailed(LaunchFault::ImageUnusable) => v1::LaunchFailure::ImageUnusable,
            Cause::LaunchFailed(_) => v1::LaunchFailure::SpawnFailed,
            _ => v1::LaunchFailure::Unspecified,
        };
        Self {
            kind: v1::KillCause::from(cause).into(),
            by: by.into(),
            evidence: evidence.into(),
            time_ms: epoch_millis(at),
            launch_failure: launch_failure.into(),
        }
    }
}

pub(super) fn write_waits(waits: [Duration; 3]) -> v1::Waits {
    let [cpu_seconds, io_seconds, memory_seconds] = waits.map(|wait| wait.as_secs_f64());
    v1::Waits { cpu_seconds, io_seconds, memory_seconds }
}

pub(super) fn write_reading(reading: &Reading) -> v1::Pressure {
    v1::Pressure {
        scope: explain::scope_name(reading.scope).into(),
        total_kib: reading.total.kib(),
        available_kib: reading.available.kib(),
        headroom_kib: reading.headroom.kib(),
        frames_kib: reading.trees.kib(),
        free_swap_kib: reading.free_swap.kib(),
        stall: (f64::from(reading.stall) * 1000.0).round() / 1000.0,
    }
}

#[allow(clippy::cast_possible_truncation, reason = "the stall is a share from 0 to 1")]
pub(crate) fn read_reading(pressure: &v1::Pressure) -> Reading {
    let mut scopes = [Scope::Cgroup, Scope::Budget, Scope::Commit].into_iter();
    let scope = scopes.find(|scope| explain::scope_name(*scope) == pressure.scope);
    Reading {
        scope: scope.unwrap_or(Scope::Machine),
        total: Bytes::from_kib(pressure.total_kib),
        available: Bytes::from_kib(pressure.available_kib),
        headroom: Bytes::from_kib(pressure.headroom_kib),
        trees: Bytes::from_kib(pressure.frames_kib),
        free_swap: Bytes::from_kib(pressure.free_swap_kib),
        stall: pressure.stall as f32,
        ..Reading::default()
    }
}

pub(super) fn write_snapshot(snapshot: &MemorySnapshot) -> v1::Scene {
    let neighbours = snapshot.neighbours.iter().map(|neighbour| v1::Neighbour {
        name: neighbour.name.clone(),
        used_kib: neighbour.used.kib(),
        reserved_kib: neighbour.reserved.map_or(0, Bytes::kib),
    });
    v1::Scene { host: Some(write_reading(&snapshot.host)), neighbours: neighbours.collect() }
}

pub(crate) fn read_snapshot(scene: &v1::Scene) -> MemorySnapshot {
    let read_neighbour = |wire: &v1::Neighbour| {
        let mut neighbour = Neighbour::default();
        neighbour.name.clone_from(&wire.name);
        neighbour.used = Bytes::from_kib(wire.used_kib);
        neighbour.reserved = (wire.reserved_kib > 0).then(|| Bytes::from_kib(wire.reserved_kib));
        neighbour
    };
    let mut snapshot = MemorySnapshot::default();
    snapshot.host = scene.host.as_ref().map(read_reading).unwrap_or_default();
    snapshot.neighbours = scene.neighbours.iter().map(read_neighbour).collect();
    snapshot
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names;

    #[test]
    fn clients_and_the_agent_give_each_cause_the_same_name() {
        let faults = [
            LaunchFault::UnknownUser,
            LaunchFault::LogUnusable,
            LaunchFault::SpawnFailed,
            LaunchFault::PrologFailed,
            LaunchFault::PrologTimedOut,
        ];
        let others = faults.map(Cause::LaunchFailed).into_iter().chain([Cause::Lost]);
        for cause in Cause::KILLS.into_iter().chain(others) {
            let at = std::time::SystemTime::now();
            let wire = v1::Cause::from(Reason { cause, by: "", evidence: "", at });
            assert_eq!(names::cause(wire.kind()), cause.name());
            assert_eq!(names::launch_failure(&wire).as_deref(), cause.launch_failure());
        }
    }
}
