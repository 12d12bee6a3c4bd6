//! The agent's state as `framewarden.v1` messages.

use std::{io, time::SystemTime};

use framewarden_proto::v1::{self, outcome::RawExit};
use framewarden_supervisor::{
    Bytes, Ending, Exit, Outcome, Pause, Paused, ProcessUsage, Progress, Usage, pressure::Reading,
};

use super::convert;
use crate::{
    model::{
        Attempt, Delivery, ExitReport, FORECAST_LABEL, Gpu, Hold, HostSnapshot, Launch, Phase,
        Reason, Record, Table, crash_of,
    },
    net::Caller,
    units::{epoch_millis, from_epoch_millis},
};

pub(super) fn host(host: &HostSnapshot, reading: &Reading) -> v1::Host {
    v1::Host {
        name: host.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        containment: host.containment.to_string(),
        containment_caveat: host.containment_caveat.clone().unwrap_or_default(),
        total_cores: host.total.cores.as_f64(),
        idle_cores: host.idle.cores.as_f64(),
        locked_cores: host.locked.as_f64(),
        total_memory_kib: host.memory.total.kib(),
        available_memory_kib: host.memory.available.kib(),
        undelivered_reports: host.undelivered.try_into().unwrap_or(u32::MAX),
        holds: host.holds.iter().map(hold).collect(),
        pressure: Some(convert::write_reading(reading)),
        total_gpus: host.total.gpus,
        idle_gpus: host.idle.gpus,
        in_housekeeping: Some(convert::write_resources(host.in_housekeeping)),
        fence: host.fence,
        refusals: Vec::new(),
        gpus: host.gpus.iter().map(gpu).collect(),
        scheduler_epoch: host.scheduler_epoch,
    }
}

fn gpu(gpu: &Gpu) -> v1::Gpu {
    v1::Gpu {
        index: gpu.index,
        name: gpu.name.clone(),
        uuid: gpu.uuid.clone(),
        total_memory_kib: gpu.total_memory.kib(),
        free_memory_kib: gpu.free_memory.kib(),
        fault: gpu.fault.unwrap_or_default().into(),
    }
}

fn hold(hold: &Hold) -> v1::Hold {
    v1::Hold {
        kind: convert::write_hold_kind(hold.kind).into(),
        reason: hold.to_string(),
        is_fault: hold.kind.is_fault(),
    }
}

/// With its processes, its history and the snapshot of a memory kill.
pub(super) fn frame(table: &Table, of: &Attempt, caller: &Caller) -> v1::Frame {
    let mut view = summary(table, of, caller);
    if let Some(usage) = &mut view.usage {
        usage.processes = processes(&of.usage().processes, caller);
        usage.history_kib = of.usage().history.peaks.iter().map(|peak| peak.kib()).collect();
    }
    if let (Some(outcome), Some(ended)) = (&mut view.outcome, of.outcome()) {
        outcome.scene = ended.memory_snapshot.as_ref().map(convert::write_snapshot);
    }
    view
}

/// Without the details, so that a list of thousands fits in one message.
pub(super) fn summary(table: &Table, frame: &Attempt, caller: &Caller) -> v1::Frame {
    let Attempt { id, launch, phase, note, gpu_memory, .. } = frame;
    let with_gpus = |measured| v1::Usage {
        gpu_memory_kib: gpu_memory.kib(),
        max_gpu_memory_kib: note.peak_gpu_memory.kib(),
        ..usage(measured)
    };
    let common = v1::Frame {
        attempt_id: id.to_string(),
        state: convert::write_state(table.state_of(frame)).into(),
        frame_id: launch.key.frame_id.clone(),
        resource_id: launch.key.resource_id.clone(),
        dispatch_time_ms: launch.key.start_time,
        job_name: launch.job_name.clone(),
        key: if launch.is_watched() { launch.key.resource_id.clone() } else { String::new() },
        job_id: launch.job_id.clone(),
        layer_name: launch.layer_name.clone(),
        labels: launch.labels.clone(),
        image: launch.image.clone().unwrap_or_default(),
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
        held: Some(convert::write_resources(table.ledger.held_by(*id))),
        reserved_memory_kib: launch.reserved_memory.map_or(0, Bytes::kib),
        memory_limit_kib: launch.enforced_limit.map_or(0, Bytes::kib),
        ..v1::Frame::default()
    };
    match phase {
        Phase::Waiting => common,
        Phase::Supervised(status) => v1::Frame {
            pid: status.pid.unwrap_or(0),
            start_time_ms: epoch_millis(status.started),
            run_seconds: status.run_time().unwrap_or_default().as_secs_f64(),
            usage: Some(with_gpus(&status.usage)),
            progress: status.progress.map(progress),
            pause: frame.paused().map(pause),
            cause: status.kill.as_ref().map(Reason::of_kill).map(convert::write_cause),
            ..common
        },
        Phase::Housekeeping(ended) | Phase::Finished(ended) => v1::Frame {
            start_time_ms: epoch_millis(ended.started),
            run_seconds: ended.run_time.as_secs_f64(),
            usage: Some(with_gpus(&ended.usage)),
            cause: Reason::of_outcome(ended).map(convert::write_cause),
            outcome: Some(v1::Outcome {
                awaits_acknowledgement: table.awaits_acknowledgement(frame),
                ..outcome(launch, ended, note.delivery, caller)
            }),
            ..common
        },
    }
}

pub(super) fn compact(record: &Record<'_>) -> v1::Frame {
    let usage = v1::Usage {
        max_rss_kib: record.peak_memory.kib(),
        user_seconds: record.user_time.as_secs_f64(),
        system_seconds: record.system_time.as_secs_f64(),
        needed_memory_kib: record.needed_memory.map_or(0, Bytes::kib),
        read_bytes: record.io.map(|[read, _]| read.0),
        written_bytes: record.io.map(|[_, written]| written.0),
        waits: record.waits.map(convert::write_waits),
        max_scratch_kib: record.peak_scratch.map(Bytes::kib),
        busy_threads: record.circumstances.busy_threads,
        measured_seconds: record.run_time.as_secs_f64(),
        ..v1::Usage::default()
    };
    let outcome = v1::Outcome {
        exit_status: record.exit_status,
        exit_signal: record.exit_signal,
        end_time_ms: record.ended,
        exit_rule: record.exit_rule.unwrap_or_default().into(),
        crash: record.crash.unwrap_or_default().into(),
        settled: true,
        was_paused: record.circumstances.was_paused,
        ..v1::Outcome::default()
    };
    let forecast = record.circumstances.is_forecast.then(|| (FORECAST_LABEL.into(), "1".into()));
    let at = from_epoch_millis(record.ended).unwrap_or(SystemTime::UNIX_EPOCH);
    v1::Frame {
        attempt_id: record.attempt_id.into(),
        job_name: record.job_name.into(),
        layer_name: record.layer_name.into(),
        frame_name: record.frame_name.into(),
        user_name: record.user_name.into(),
        state: v1::FrameState::Finished.into(),
        cores: record.cores.as_f64(),
        reserved_memory_kib: record.reserved_memory.map_or(0, Bytes::kib),
        start_time_ms: record.started,
        run_seconds: record.run_time.as_secs_f64(),
        usage: Some(usage),
        cause: record
            .cause()
            .map(|cause| convert::write_cause(Reason { cause, by: "", evidence: "", at })),
        outcome: Some(outcome),
        labels: forecast.into_iter().collect(),
        is_compact: true,
        ..v1::Frame::default()
    }
}

fn pause(paused: &Paused) -> v1::Pause {
    let Pause { cause, by, evidence, limit } = paused.pause.clone();
    let seconds_left = limit.map(|limit| limit.saturating_sub(paused.length()).as_secs_f64());
    v1::Pause { cause, by, evidence, time_ms: epoch_millis(paused.at), seconds_left }
}

fn progress(progress: Progress) -> v1::Progress {
    v1::Progress {
        done: progress.done(),
        seconds_left: progress.time_left().map(|left| left.as_secs_f64()),
    }
}

fn outcome(launch: &Launch, outcome: &Outcome, report: Delivery, caller: &Caller) -> v1::Outcome {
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
        notes: outcome.notes.clone(),
        log_error: outcome.log_error.clone().unwrap_or_default(),
        settled: report == Delivery::Settled,
        exit_rule: outcome.diagnosis.as_ref().map(|found| found.name.clone()).unwrap_or_default(),
        crash: crash_of(outcome).unwrap_or_default().into(),
        was_paused: !outcome.pauses.is_empty(),
        may_start_later: may_start_later(&outcome.ending),
        ..v1::Outcome::default()
    }
}

fn may_start_later(ending: &Ending) -> bool {
    let Ending::NotStarted(failure) = ending else { return false };
    // A full disk may be one job's share, and so is no fault of the host's.
    let disk_full = io::Error::from_raw_os_error(if cfg!(windows) { 112 } else { 28 });
    failure.is_hosts_fault || failure.detail.contains(&disk_full.to_string())
}

fn usage(usage: &Usage) -> v1::Usage {
    v1::Usage {
        rss_kib: usage.rss.kib(),
        max_rss_kib: usage.peak_rss.kib(),
        swap_kib: usage.swap.kib(),
        kernel_kib: usage.kernel.kib(),
        reached_task_limit: usage.reached_task_limit.unwrap_or(0),
        reread_kib: usage.thrashing.map_or(0, |thrashing| thrashing.reread.kib()),
        needed_memory_kib: usage.needed().map_or(0, Bytes::kib),
        busy_threads: usage.busy_threads,
        user_seconds: usage.user_time.as_secs_f64(),
        system_seconds: usage.system_time.as_secs_f64(),
        last_output_time_ms: epoch_millis(usage.last_output),
        process_count: usage.process_count,
        history_step_seconds: usage.history.step.as_secs_f64(),
        read_bytes: usage.io.map(|io| io.read.0),
        written_bytes: usage.io.map(|io| io.written.0),
        waits: usage.waits.map(|waits| convert::write_waits([waits.cpu, waits.io, waits.memory])),
        scratch_kib: usage.temp_files.map(Bytes::kib),
        max_scratch_kib: usage.peak_temp_files.map(Bytes::kib),
        measured_seconds: usage.measured_over.as_secs_f64(),
        growth_kib: usage.history.recent_growth(usage.rss).kib(),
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
