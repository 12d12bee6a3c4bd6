//! What `--json` prints. Scripts depend on these keys: add to them, and change none.

use framewarden_proto::v1::{self, outcome::RawExit};
use framewarden_supervisor::Bytes;
use serde_json::{Value, json};

use super::rates;
use crate::{
    api::{
        names,
        usage::{Advice, peak_at},
    },
    units::Cores,
};

pub(super) fn host(host: &v1::Host) -> Value {
    json!({
        "name": host.name,
        "version": host.version,
        "containment": host.containment,
        "containment_caveat": set(&host.containment_caveat),
        "total_cores": host.total_cores,
        "idle_cores": host.idle_cores,
        "locked_cores": host.locked_cores,
        "total_memory_kib": host.total_memory_kib,
        "available_memory_kib": host.available_memory_kib,
        "undelivered_reports": host.undelivered_reports,
        "total_gpus": host.total_gpus,
        "idle_gpus": host.idle_gpus,
        "gpus": host.gpus.iter().map(gpu).collect::<Value>(),
        "in_housekeeping": resources(host.in_housekeeping),
        "scheduler_epoch": host.scheduler_epoch,
        "refusals": host.refusals,
        "holds": host.holds.iter().map(hold).collect::<Value>(),
        "pressure": host.pressure.as_ref().map(pressure),
    })
}

pub(super) fn frame(frame: &v1::Frame) -> Value {
    let parts = [launch(frame), usage(&frame.usage.clone().unwrap_or_default()), ending(frame)];
    parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
}

/// With the address of the agent that has it.
pub(super) fn listed_frame(&(host, listed): &(&str, &v1::Frame)) -> Value {
    let mut listed = frame(listed);
    listed["host"] = host.into();
    listed
}

fn launch(frame: &v1::Frame) -> Value {
    json!({
        "attempt_id": frame.attempt_id,
        "frame_id": frame.frame_id,
        "resource_id": frame.resource_id,
        "dispatch_time_ms": frame.dispatch_time_ms,
        "job_name": frame.job_name,
        "frame_name": frame.frame_name,
        "user_name": frame.user_name,
        "command": set(&frame.command),
        "log": frame.log_path,
        "state": names::state(frame.state()),
        "cores": frame.cores,
        "gpus": frame.gpus,
        "cpus": frame.cpus,
        "gpu_indices": frame.gpu_indices,
        "held": resources(frame.held),
        "reserved_memory_kib": set(&frame.reserved_memory_kib),
        "memory_limit_kib": set(&frame.memory_limit_kib),
        "pid": set(&frame.pid),
        "start_time_ms": set(&frame.start_time_ms),
        "seconds": frame.run_seconds,
        "key": set(&frame.key),
        "layer_name": set(&frame.layer_name),
        "labels": frame.labels,
        "image": set(&frame.image),
        "cores_used": rates::cores_used(frame),
        "progress": frame.progress.map(|progress| progress.done),
        "seconds_left": frame.progress.and_then(|progress| progress.seconds_left),
        "compact": frame.is_compact,
        "pause": frame.pause.as_ref().map(|pause| json!({
            "cause": pause.cause,
            "by": pause.by,
            "evidence": pause.evidence,
            "time_ms": pause.time_ms,
            "seconds_left": pause.seconds_left,
        })),
    })
}

fn usage(usage: &v1::Usage) -> Value {
    json!({
        "rss_kib": usage.rss_kib,
        "max_rss_kib": usage.max_rss_kib,
        "swap_kib": usage.swap_kib,
        "kernel_kib": usage.kernel_kib,
        "reached_task_limit": set(&usage.reached_task_limit),
        "reread_kib": set(&usage.reread_kib),
        "needed_memory_kib": set(&usage.needed_memory_kib),
        "busy_threads": usage.busy_threads,
        "gpu_memory_kib": usage.gpu_memory_kib,
        "max_gpu_memory_kib": usage.max_gpu_memory_kib,
        "user_seconds": usage.user_seconds,
        "system_seconds": usage.system_seconds,
        "last_output_time_ms": set(&usage.last_output_time_ms),
        "process_count": usage.process_count,
        "processes": processes(&usage.processes),
        "history_kib": usage.history_kib,
        "history_step_seconds": usage.history_step_seconds,
        "read_bytes": usage.read_bytes,
        "written_bytes": usage.written_bytes,
        "cpu_wait_seconds": usage.waits.map(|waits| waits.cpu_seconds),
        "io_wait_seconds": usage.waits.map(|waits| waits.io_seconds),
        "memory_wait_seconds": usage.waits.map(|waits| waits.memory_seconds),
        "scratch_kib": usage.scratch_kib,
        "max_scratch_kib": usage.max_scratch_kib,
        "measured_seconds": set(&usage.measured_seconds),
    })
}

fn ending(frame: &v1::Frame) -> Value {
    let cause = frame.cause.as_ref();
    let outcome = frame.outcome.as_ref();
    let (raw_exit_code, raw_signal) = match outcome.and_then(|outcome| outcome.raw_exit) {
        Some(RawExit::RawExitCode(code)) => (Some(code), None),
        Some(RawExit::RawSignal(signal)) => (None, Some(signal)),
        None => (None, None),
    };
    json!({
        "scene": outcome.and_then(|outcome| outcome.scene.as_ref()).map(scene),
        "cause": cause.map(|cause| names::cause(cause.kind())),
        "launch_failure": cause.and_then(names::launch_failure),
        "decided_by": cause.map(|cause| &cause.by),
        "evidence": cause.map(|cause| &cause.evidence),
        "exit_status": outcome.map(|outcome| outcome.exit_status),
        "exit_signal": outcome.map(|outcome| outcome.exit_signal),
        "exit_rule": outcome.and_then(|outcome| set(&outcome.exit_rule)),
        "raw_exit_code": raw_exit_code,
        "raw_signal": raw_signal,
        "crash": outcome.and_then(|outcome| set(&outcome.crash)),
        "end_time_ms": outcome.map(|outcome| outcome.end_time_ms),
        "leftovers": processes(outcome.map_or(&[], |outcome| &outcome.leftovers)),
        "notes": outcome.map_or(&[][..], |outcome| &outcome.notes),
        "log_error": outcome.and_then(|outcome| set(&outcome.log_error)),
        "settled": outcome.is_some_and(|outcome| outcome.settled),
    })
}

pub(super) fn layer(layer: &v1::LayerUsage) -> Value {
    let totals = layer.totals.unwrap_or_default();
    let advice = Advice::new(&totals);
    let peak = |percent| peak_at(layer, percent).map(Bytes::kib);
    let waits = rates::wait_shares(totals.waits, totals.waits_run_seconds);
    json!({
        "job_name": layer.job_name,
        "layer_name": set(&layer.layer_name),
        "attempts": totals.attempts,
        "successes": totals.successes,
        "failures": layer.failures,
        "seconds": totals.run_seconds,
        "median_peak_kib": peak(50),
        "p95_peak_kib": peak(95),
        "max_peak_kib": peak(100),
        "max_killed_peak_kib": set(&totals.max_killed_peak_kib),
        "needed_memory_kib": set(&totals.needed_memory_kib),
        "is_forecast": totals.is_forecast,
        "min_reserved_kib": totals.min_reserved_kib,
        "max_reserved_kib": totals.max_reserved_kib,
        "cores_used": advice.cores_used,
        "cores_booked": advice.cores_booked,
        "cpu_wait_share": waits.map(|[cpu, _, _]| cpu),
        "io_wait_share": waits.map(|[_, io, _]| io),
        "memory_wait_share": waits.map(|[_, _, memory]| memory),
        "read_bytes": totals.read_bytes,
        "written_bytes": totals.written_bytes,
        "max_scratch_kib": totals.max_scratch_kib,
        "core_hours": totals.booked_core_seconds / 3600.0,
        "core_hours_lost": totals.lost_core_seconds / 3600.0,
        "advised_memory_kib": advice.memory.map(Bytes::kib),
        "advice_is_a_guess": advice.is_memory_a_guess,
        "advised_cores": advice.cores.map(Cores::as_f64),
        "last_end_time_ms": totals.last_end_time_ms,
    })
}

pub(super) fn resources(resources: Option<v1::Resources>) -> Value {
    let v1::Resources { cores, gpus, memory_kib } = resources.unwrap_or_default();
    json!({ "cores": cores, "gpus": gpus, "memory_kib": memory_kib })
}

fn hold(hold: &v1::Hold) -> Value {
    json!({ "kind": names::hold(hold.kind()), "reason": hold.reason })
}

fn gpu(gpu: &v1::Gpu) -> Value {
    json!({
        "index": gpu.index,
        "name": gpu.name,
        "uuid": gpu.uuid,
        "total_memory_kib": gpu.total_memory_kib,
        "free_memory_kib": gpu.free_memory_kib,
        "fault": Some(&gpu.fault).filter(|fault| !fault.is_empty()),
    })
}

fn pressure(pressure: &v1::Pressure) -> Value {
    json!({
        "scope": pressure.scope,
        "total_kib": pressure.total_kib,
        "available_kib": pressure.available_kib,
        "headroom_kib": pressure.headroom_kib,
        "frames_kib": pressure.frames_kib,
        "free_swap_kib": pressure.free_swap_kib,
        "stall": pressure.stall,
    })
}

fn scene(scene: &v1::Scene) -> Value {
    let neighbour = |other: &v1::Neighbour| json!({ "name": other.name, "used_kib": other.used_kib, "reserved_kib": set(&other.reserved_kib) });
    let neighbours: Value = scene.neighbours.iter().map(neighbour).collect();
    json!({ "host": scene.host.as_ref().map(pressure), "neighbours": neighbours })
}

fn processes(processes: &[v1::Process]) -> Value {
    let process = |process: &v1::Process| {
        json!({
            "pid": process.pid,
            "parent_pid": process.parent_pid,
            "name": process.name,
            "command": set(&process.command),
            "state": process.state,
            "rss_kib": process.rss_kib,
        })
    };
    processes.iter().map(process).collect()
}

/// Where protobuf has only zero or the empty string for "none", JSON has null.
fn set<T: Default + PartialEq>(value: &T) -> Option<&T> {
    Some(value).filter(|value| **value != T::default())
}

pub(super) fn attempt(end: &v1::AttemptEnded) -> Value {
    json!({
        "frame": end.frame,
        "attempt": end.attempt,
        "exit_status": end.exit_status,
        "exit_signal": end.exit_signal,
        "cause": set(&end.cause),
        "max_rss_kib": end.max_rss_kib,
        "seconds": end.seconds,
        "log": end.log_path,
        "launch_failure": set(&end.launch_failure),
        "agent": end.agent,
        "crash": set(&end.crash),
        "frames": end.frames,
        "log_error": set(&end.log_error),
        "leftovers": processes(&end.leftovers),
        "notes": end.notes,
        "frames_passed": set(&end.frames_passed),
        "at_frame": end.at_frame,
    })
}

pub(super) fn job(job: &v1::JobSummary) -> Value {
    let tally = job.tally.unwrap_or_default();
    json!({
        "id": job.id,
        "name": job.name,
        "user": job.user,
        "has_ended": job.has_ended,
        "frames": tally.total,
        "running": tally.running,
        "succeeded": tally.succeeded,
        "failed": tally.failed,
        "is_cancelled": job.is_cancelled,
        "waiting": set(&job.waiting),
    })
}
