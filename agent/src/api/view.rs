//! The agent's state as `framewarden.v1` messages.

use framewarden_proto::v1::{self, FrameState, outcome::RawExit};
use framewarden_supervisor::{Bytes, Exit, Outcome, ProcessUsage, Stage, Usage};

use crate::{
    agent::Agent,
    cause, explain,
    frames::{Frame, Gpu, Hold, Launch, Phase, Report, Table},
    net::Caller,
    opencue::{ExitReport, ExitRule},
    units::epoch_millis,
};

pub(super) fn host(agent: &Agent) -> v1::Host {
    let (reading, _) = agent.look_at_memory();
    let (memory, table) = (agent.memory(), agent.table());
    v1::Host {
        name: agent.name(),
        version: env!("CARGO_PKG_VERSION").into(),
        containment: agent.supervisor.containment().to_string(),
        containment_caveat: agent.supervisor.caveat().unwrap_or_default(),
        total_cores: table.ledger.total().cores.as_f64(),
        idle_cores: table.ledger.idle().cores.as_f64(),
        locked_cores: table.ledger.locked().as_f64(),
        total_memory_kib: memory.total.kib(),
        available_memory_kib: memory.available.kib(),
        undelivered_reports: table.undelivered().try_into().unwrap_or(u32::MAX),
        holds: table.holds().map(hold).collect(),
        pressure: Some(explain::pressure(&reading)),
        total_gpus: table.ledger.total().gpus,
        idle_gpus: table.ledger.idle().gpus,
        in_housekeeping: Some(table.ledger.in_housekeeping().into()),
        fence: table.fence(),
        refusals: agent.gate.refusals(),
        gpus: table.gpus.iter().map(gpu).collect(),
        scheduler_epoch: table.host.scheduler_epoch,
    }
}

fn gpu(gpu: &Gpu) -> v1::Gpu {
    v1::Gpu {
        index: gpu.index,
        name: gpu.name.clone(),
        uuid: gpu.uuid.clone(),
        total_memory_kib: gpu.total_memory.kib(),
        free_memory_kib: gpu.free_memory.kib(),
    }
}

fn hold(hold: Hold<'_>) -> v1::Hold {
    let kind = match hold {
        Hold::Leaving(_) => v1::HoldKind::Leaving,
        Hold::Drained(_) => v1::HoldKind::Drained,
        Hold::Pressure(_) => v1::HoldKind::MemoryPressure,
        Hold::Stuck(_) => v1::HoldKind::StuckFrame,
        Hold::DesktopInUse(_) | Hold::DesktopInDoubt(_) => v1::HoldKind::DesktopInUse,
    };
    v1::Hold { kind: kind.into(), reason: hold.to_string() }
}

/// With its processes, its history and the scene of a memory kill.
pub(super) fn frame(table: &Table, of: &Frame, caller: &Caller) -> v1::Frame {
    let mut view = summary(table, of, caller);
    if let Some(usage) = &mut view.usage {
        usage.processes = processes(&of.usage().processes, caller);
        usage.history_kib = of.usage().history.peaks.iter().map(|peak| peak.kib()).collect();
    }
    if let (Some(outcome), Some(ended)) = (&mut view.outcome, of.outcome()) {
        outcome.scene = ended.scene.as_ref().map(explain::scene);
    }
    view
}

/// Without the details, so that a list of thousands fits in one message.
pub(super) fn summary(
    table: &Table,
    Frame { id, launch, phase, note, gpu_memory, .. }: &Frame,
    caller: &Caller,
) -> v1::Frame {
    let with_gpus = |measured| v1::Usage {
        gpu_memory_kib: gpu_memory.kib(),
        max_gpu_memory_kib: note.peak_gpu_memory.kib(),
        ..usage(measured)
    };
    let common = v1::Frame {
        attempt_id: id.to_string(),
        frame_id: launch.key.frame_id.clone(),
        resource_id: launch.key.resource_id.clone(),
        dispatch_time_ms: launch.key.start_time,
        job_name: launch.job_name.clone(),
        frame_name: launch.frame_name.clone(),
        user_name: launch.user_name.clone(),
        command: command(&launch.command, caller),
        log_path: if launch.loki_url.is_some() {
            String::new()
        } else {
            launch.log_path.to_string_lossy().into()
        },
        cores: launch.cores.as_f64(),
        gpus: launch.gpus,
        cpus: launch.assignment.cpus(),
        gpu_indices: launch.assignment.gpus.clone(),
        held: Some(table.ledger.held_by(*id).into()),
        reserved_memory_kib: launch.reserved_memory.map_or(0, Bytes::kib),
        memory_limit_kib: launch.enforced_limit.map_or(0, Bytes::kib),
        ..v1::Frame::default()
    };
    match phase {
        Phase::Waiting => v1::Frame { state: FrameState::Waiting.into(), ..common },
        Phase::Supervised(status) => v1::Frame {
            state: if table.is_stuck(*id) { FrameState::Stuck } else { state(status.stage) }.into(),
            pid: status.pid.unwrap_or(0),
            start_time_ms: epoch_millis(status.started),
            run_seconds: status
                .started
                .and_then(|at| at.elapsed().ok())
                .unwrap_or_default()
                .as_secs_f64(),
            usage: Some(with_gpus(&status.usage)),
            cause: status.kill.as_ref().map(cause::of_kill),
            ..common
        },
        Phase::Housekeeping(ended) | Phase::Finished(ended) => v1::Frame {
            state: match phase {
                Phase::Housekeeping(_) => FrameState::Housekeeping,
                _ => FrameState::Finished,
            }
            .into(),
            start_time_ms: epoch_millis(ended.started),
            run_seconds: ended.run_time.as_secs_f64(),
            usage: Some(with_gpus(&ended.usage)),
            cause: cause::of_outcome(ended),
            outcome: Some(outcome(launch, ended, note.report, caller)),
            ..common
        },
    }
}

fn state(stage: Stage) -> FrameState {
    match stage {
        Stage::Preparing => FrameState::Preparing,
        Stage::Running => FrameState::Running,
        Stage::Ending => FrameState::Ending,
        _ => FrameState::Unspecified,
    }
}

fn outcome(launch: &Launch, outcome: &Outcome, report: Report, caller: &Caller) -> v1::Outcome {
    let exit = ExitReport::of(outcome, launch);
    v1::Outcome {
        exit_status: exit.status,
        exit_signal: exit.signal,
        raw_exit: outcome.ending.exit().map(|exit| match exit {
            Exit::Code(code) => RawExit::RawExitCode(code.into()),
            Exit::Signal(signal) => RawExit::RawSignal(signal),
        }),
        end_time_ms: epoch_millis(outcome.ended),
        leftovers: processes(&outcome.leftovers, caller),
        log_error: outcome.log_error.clone().unwrap_or_default(),
        settled: report == Report::Settled,
        exit_rule: ExitRule::applied(outcome).map(|(name, _)| name.into()).unwrap_or_default(),
        scene: None,
    }
}

fn usage(usage: &Usage) -> v1::Usage {
    v1::Usage {
        rss_kib: usage.rss.kib(),
        max_rss_kib: usage.peak_rss.kib(),
        swap_kib: usage.swap.kib(),
        user_seconds: usage.user_time.as_secs_f64(),
        system_seconds: usage.system_time.as_secs_f64(),
        last_output_time_ms: epoch_millis(usage.last_output),
        process_count: usage.process_count,
        history_step_seconds: usage.history.step.as_secs_f64(),
        ..v1::Usage::default()
    }
}

fn processes(processes: &[ProcessUsage], caller: &Caller) -> Vec<v1::Process> {
    let view = |process: &ProcessUsage| v1::Process {
        pid: process.pid,
        parent_pid: process.parent,
        name: process.name.clone(),
        command: command(&process.command, caller),
        state: process.state.into(),
        rss_kib: process.rss.kib(),
    };
    processes.iter().map(view).collect()
}

fn command(text: &str, caller: &Caller) -> String {
    if caller.has_full_rights() { text.into() } else { String::new() }
}
