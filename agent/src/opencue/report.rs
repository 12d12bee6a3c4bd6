//! Boot, host and completion reports.

use std::{collections::BTreeMap, time::Duration};

use framewarden_proto::{host::HardwareState, report::*, v1};
use framewarden_supervisor::{AttemptId, Outcome, ProcessUsage, Usage};

use super::{ExitReport, extension};
use crate::{
    agent::Agent,
    cause,
    frames::{Frame, Launch},
    text::local_time,
    units::{epoch_millis, signed_kib},
};

pub(crate) fn boot_report(agent: &Agent) -> BootReport {
    BootReport { host: Some(render_host(agent)), core_info: Some(core_detail(agent)) }
}

pub(crate) fn host_report(agent: &Agent) -> HostReport {
    let frames = agent.table().live().map(running_frame).collect();
    HostReport { host: Some(render_host(agent)), frames, core_info: Some(core_detail(agent)) }
}

pub(crate) fn completion_report(
    agent: &Agent,
    id: AttemptId,
    launch: &Launch,
    outcome: &Outcome,
) -> FrameCompleteReport {
    let mut frame = frame_info(id, launch, &outcome.usage, cause::of_outcome(outcome));
    let peak = agent.table().get(id).map(|frame| frame.note.peak_gpu_memory);
    frame.max_used_gpu_memory = signed_kib(peak.unwrap_or_default());
    let facts = [
        (extension::RUN_SECONDS, Some(format!("{:.3}", outcome.run_time.as_secs_f64()))),
        (extension::RAW_EXIT, outcome.ending.exit().map(|exit| exit.to_string())),
        (extension::LOG_ERROR, outcome.log_error.clone()),
    ];
    frame.attributes.extend(facts.into_iter().filter_map(|(key, fact)| Some((key.into(), fact?))));
    let exit = ExitReport::of(outcome, launch);
    // Rounded up, or a frame that was killed just past its timeout would seem to be within it.
    let run_time = outcome.run_time.saturating_add(Duration::from_millis(999)).as_secs();
    FrameCompleteReport {
        host: Some(render_host(agent)),
        frame: Some(frame),
        exit_status: exit.status,
        exit_signal: exit.signal,
        run_time: run_time.try_into().unwrap_or(i32::MAX),
    }
}

pub(super) fn running_frame(frame: &Frame) -> RunningFrameInfo {
    let cause = frame.status().and_then(|status| status.kill.as_ref()).map(cause::of_kill);
    let mut info = frame_info(frame.id, &frame.launch, frame.usage(), cause);
    info.used_gpu_memory = signed_kib(frame.gpu_memory);
    info.max_used_gpu_memory = signed_kib(frame.note.peak_gpu_memory);
    let running_for =
        frame.status().and_then(|status| status.started?.elapsed().ok()).unwrap_or_default();
    info.attributes
        .insert(extension::RUN_SECONDS.into(), format!("{:.3}", running_for.as_secs_f64()));
    if frame.reservation() != frame.launch.resources() {
        info.attributes
            .insert(extension::HELD.into(), extension::write_resources(frame.reservation()));
    }
    info
}

/// Leaves what a caller who may only read status can see.
pub(super) fn hide_commands(frame: &mut RunningFrameInfo) {
    for process in frame.children.iter_mut().flat_map(|children| &mut children.children) {
        process.cmdline.clear();
    }
}

fn frame_info(
    id: AttemptId,
    launch: &Launch,
    usage: &Usage,
    cause: Option<v1::Cause>,
) -> RunningFrameInfo {
    let mut attributes = BTreeMap::from([(extension::ATTEMPT.into(), id.to_string())]);
    if let Some(cause) = cause {
        attributes.extend(
            cause::launch_failure_name(&cause).map(|name| (extension::LAUNCH_FAILURE.into(), name)),
        );
        attributes.insert(extension::CAUSE.into(), cause::name(cause.kind()));
        attributes.insert(extension::DECIDED_BY.into(), cause.by);
        attributes.insert(extension::EVIDENCE.into(), cause.evidence);
    }
    RunningFrameInfo {
        resource_id: launch.key.resource_id.clone(),
        frame_id: launch.key.frame_id.clone(),
        start_time: launch.key.start_time,
        job_id: launch.job_id.clone(),
        job_name: launch.job_name.clone(),
        layer_id: launch.layer_id.clone(),
        frame_name: launch.frame_name.clone(),
        num_cores: launch.cores.hundredths(),
        num_gpus: launch.gpus.cast_signed(),
        rss: signed_kib(usage.rss),
        max_rss: signed_kib(usage.peak_rss),
        // Shared pages already count once.
        pss: signed_kib(usage.rss),
        max_pss: signed_kib(usage.peak_rss),
        vsize: signed_kib(usage.virtual_size),
        max_vsize: signed_kib(usage.peak_virtual_size),
        used_swap_memory: signed_kib(usage.swap),
        llu_time: epoch_millis(usage.last_output) / 1000,
        children: Some(ChildrenProcStats { children: usage.processes.iter().map(child).collect() }),
        attributes,
        ..RunningFrameInfo::default()
    }
}

fn child(process: &ProcessUsage) -> ProcStats {
    let (rss, vsize) = (signed_kib(process.rss), signed_kib(process.virtual_size));
    let (name, state, pid) = (process.name.clone(), process.state.into(), process.pid.to_string());
    ProcStats {
        stat: Some(Stat { rss, vsize, name, state, pid, ..Stat::default() }),
        statm: Some(Statm { rss, size: vsize }),
        status: None,
        cmdline: process.command.clone(),
        start_time: process
            .started
            .map(|at| local_time(at, "%Y-%m-%d %H:%M:%S"))
            .unwrap_or_default(),
    }
}

fn render_host(agent: &Agent) -> RenderHost {
    let settings = agent.settings();
    let (machine, identity) = (&agent.machine, &settings.identity);
    let (memory, scratch) = (agent.memory(), machine.scratch_space());
    let table = agent.table();
    let attributes = [
        ("SP_OS", identity.os.clone()),
        (extension::PORT, agent.listening.port().to_string()),
        (extension::CONTAINMENT, agent.supervisor.containment().to_string()),
        (extension::REVISION, format!("{}:{}", agent.run_id, table.revision())),
        (extension::FENCE, table.fence().to_string()),
        (extension::IN_HOUSEKEEPING, extension::write_resources(table.ledger.in_housekeeping())),
    ];
    let hold = table.holds().next().map(|hold| (extension::HOLD, hold.to_string()));
    RenderHost {
        name: agent.name(),
        facility: identity.facility.clone(),
        tags: settings.reported_tags(),
        nimby_enabled: table.desktop.is_watched(),
        // Cuebot heeds no other lock of ours, never clears REPAIR, and kills frames on DOWN.
        nimby_locked: hold.is_some(),
        state: HardwareState::Up.into(),
        num_gpus: table.ledger.total().gpus.try_into().unwrap_or(i32::MAX),
        total_gpu_mem: signed_kib(table.gpus.iter().map(|gpu| gpu.total_memory).sum()),
        free_gpu_mem: signed_kib(table.gpus.iter().map(|gpu| gpu.free_memory).sum()),
        num_procs: 1,
        cores_per_proc: machine.cores.hundredths(),
        load: machine.load().hundredths(),
        boot_time: machine.boot_time.try_into().unwrap_or(i32::MAX),
        total_mem: signed_kib(memory.total),
        free_mem: signed_kib(memory.available),
        total_swap: signed_kib(memory.total_swap),
        free_swap: signed_kib(memory.free_swap),
        total_mcp: signed_kib(scratch.total),
        free_mcp: signed_kib(scratch.free),
        attributes: attributes
            .into_iter()
            .chain(hold)
            .map(|(key, value)| (key.into(), value))
            .collect(),
    }
}

fn core_detail(agent: &Agent) -> CoreDetail {
    let ledger = &agent.table().ledger;
    CoreDetail {
        total_cores: ledger.total().cores.hundredths(),
        idle_cores: ledger.idle().cores.hundredths(),
        locked_cores: ledger.locked().hundredths(),
        booked_cores: ledger.booked().cores.hundredths(),
        ..CoreDetail::default()
    }
}
