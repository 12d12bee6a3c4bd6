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
    runtime::LaunchError,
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

pub(crate) fn no_match(error: NoMatch) -> tonic::Status {
    match error {
        NoMatch::Unknown(_) => tonic::Status::not_found(error.to_string()),
        NoMatch::Ambiguous { .. } => tonic::Status::invalid_argument(error.to_string()),
    }
}

pub(crate) fn refusal(error: LaunchError) -> tonic::Status {
    let code = match &error {
        LaunchError::Invalid(_) | LaunchError::Refused(Refusal::Duplicate(_)) => {
            Code::InvalidArgument
        }
        LaunchError::Refused(Refusal::KeyTaken(_)) => Code::AlreadyExists,
        LaunchError::Refused(Refusal::Cancelled) | LaunchError::Unrecorded(_) => {
            Code::FailedPrecondition
        }
        LaunchError::Refused(Refusal::Held(_) | Refusal::NoRoom { .. } | Refusal::NoMemory(_)) => {
            Code::Aborted
        }
        LaunchError::Refused(Refusal::TooLarge { .. }) => Code::OutOfRange,
        LaunchError::Stalled => Code::Unavailable,
    };
    tonic::Status::new(code, error.to_string())
}

pub(crate) fn impossible(error: impl ToString) -> tonic::Status {
    tonic::Status::failed_precondition(error.to_string())
}

pub(crate) fn read_filter(v1::Filter { since_ms, job, layer, user, failed }: v1::Filter) -> Filter {
    Filter { since: since_ms, job, layer, user, only_failed: failed }
}

pub(crate) fn write_assigned(assigned: Assigned) -> v1::Assigned {
    match assigned {
        Assigned::Threads => v1::Assigned::Threads,
        Assigned::HasSmt => v1::Assigned::HasSmt,
        Assigned::GpuIndices => v1::Assigned::GpuIndices,
    }
}

pub(crate) fn write_key(Key { resource_id, frame_id, start_time }: Key) -> v1::AttemptKey {
    v1::AttemptKey { resource_id, frame_id, dispatch_time_ms: start_time }
}

pub(crate) fn read_key(key: v1::AttemptKey) -> Result<Key, Invalid> {
    let v1::AttemptKey { resource_id, frame_id, dispatch_time_ms } = key;
    if frame_id.is_empty() || frame_id.len().max(resource_id.len()) > MAX_NAME {
        return Err(Invalid::Key);
    }
    Ok(Key { resource_id, frame_id, start_time: dispatch_time_ms })
}

pub(crate) fn write_resources(Resources { cores, gpus, memory }: Resources) -> v1::Resources {
    v1::Resources { cores: cores.as_f64(), gpus, memory_kib: memory.kib() }
}

pub(crate) fn read_resources(
    v1::Resources { cores, gpus, memory_kib }: v1::Resources,
) -> Result<Resources, Invalid> {
    let cores = Cores::from_f64(cores).ok_or(Invalid::Cores(cores))?;
    Ok(Resources { cores, gpus, memory: Bytes::from_kib(memory_kib) })
}

pub(crate) fn write_hold_kind(kind: HoldKind) -> v1::HoldKind {
    match kind {
        HoldKind::ShuttingDown => v1::HoldKind::Leaving,
        HoldKind::Drained => v1::HoldKind::Drained,
        HoldKind::MemoryPressure => v1::HoldKind::MemoryPressure,
        HoldKind::StuckFrame => v1::HoldKind::StuckFrame,
        HoldKind::DesktopInUse => v1::HoldKind::DesktopInUse,
        HoldKind::FramesUnitLost => v1::HoldKind::FramesUnitLost,
        HoldKind::StateDisk => v1::HoldKind::StateDisk,
        HoldKind::NoPids => v1::HoldKind::NoPids,
        HoldKind::MemoryUnreadable => v1::HoldKind::MemoryUnreadable,
        HoldKind::ReportBacklog => v1::HoldKind::ReportBacklog,
        HoldKind::HealthCheck => v1::HoldKind::HealthCheck,
        HoldKind::Drives => v1::HoldKind::Drives,
        HoldKind::FailedLaunches => v1::HoldKind::FailedLaunches,
    }
}

pub(crate) fn write_state(state: FrameState) -> v1::FrameState {
    match state {
        FrameState::Waiting => v1::FrameState::Waiting,
        FrameState::Preparing => v1::FrameState::Preparing,
        FrameState::Running => v1::FrameState::Running,
        FrameState::Ending => v1::FrameState::Ending,
        FrameState::Stuck => v1::FrameState::Stuck,
        FrameState::Housekeeping => v1::FrameState::Housekeeping,
        FrameState::Finished => v1::FrameState::Finished,
    }
}

pub(crate) fn write_kill_cause(cause: Cause) -> v1::KillCause {
    match cause {
        Cause::MemoryLimit => v1::KillCause::FrameOverboard,
        Cause::HostOutOfMemory => v1::KillCause::HostUnderOom,
        Cause::Timeout => v1::KillCause::FrameTimedOut,
        Cause::LogTimeout => v1::KillCause::FrameLluTimedOut,
        Cause::NotBooked => v1::KillCause::FrameVerificationFailure,
        Cause::UserRequest => v1::KillCause::UserRequest,
        Cause::BookingWithdrawn => v1::KillCause::BookingWithdrawn,
        Cause::Shutdown => v1::KillCause::Shutdown,
        Cause::Hung => v1::KillCause::FrameHung,
        Cause::DesktopInUse => v1::KillCause::DesktopInUse,
        Cause::LogTooLarge => v1::KillCause::LogTooLarge,
        Cause::OutputIncomplete => v1::KillCause::OutputIncomplete,
        Cause::LaunchFailed(_) => v1::KillCause::LaunchFailed,
        Cause::Lost => v1::KillCause::Lost,
    }
}

/// `None` if the number is unspecified, unknown, or no cause that can be asked for.
pub(crate) fn requested_cause(number: i32) -> Option<Cause> {
    Cause::KILLS.into_iter().find(|cause| write_kill_cause(*cause) as i32 == number)
}

pub(crate) fn write_cause(Reason { cause, by, evidence, at }: Reason<'_>) -> v1::Cause {
    let launch_failure = match cause {
        Cause::LaunchFailed(LaunchFault::UnknownUser) => v1::LaunchFailure::UnknownUser,
        Cause::LaunchFailed(LaunchFault::LogUnusable) => v1::LaunchFailure::LogUnusable,
        Cause::LaunchFailed(LaunchFault::PrologFailed) => v1::LaunchFailure::PrologFailed,
        Cause::LaunchFailed(LaunchFault::PrologTimedOut) => v1::LaunchFailure::PrologTimedOut,
        Cause::LaunchFailed(LaunchFault::ImageUnusable) => v1::LaunchFailure::ImageUnusable,
        Cause::LaunchFailed(_) => v1::LaunchFailure::SpawnFailed,
        _ => v1::LaunchFailure::Unspecified,
    };
    v1::Cause {
        kind: write_kill_cause(cause).into(),
        by: by.into(),
        evidence: evidence.into(),
        time_ms: epoch_millis(at),
        launch_failure: launch_failure.into(),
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
            let wire = write_cause(Reason { cause, by: "", evidence: "", at });
            assert_eq!(names::cause(wire.kind()), cause.name());
            assert_eq!(names::launch_failure(&wire).as_deref(), cause.launch_failure());
        }
    }
}
