//! Boot, host and completion reports.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use framewarden_proto::{host::HardwareState, report::*};
use framewarden_supervisor::{Ending, Outcome, ProcessUsage, Usage};

use super::extension;
use super::kill_message;
use crate::{
    model::{Attempt, Cause, ExitReport, HostSnapshot, Launch, MemoryExit, Reason},
    text::local_time,
    units::{epoch_millis, signed_kib},
};

/// Two clocks that disagree by more than this about a log's last write show that one was set.
const CLOCK_STEP: Duration = Duration::from_secs(30);

pub(super) fn boot_report(host: &HostSnapshot) -> BootReport {
    BootReport { host: Some(render_host(host)), core_info: Some(core_detail(host)) }
}

pub(super) fn host_report<'a>(
    host: &HostSnapshot,
    live: impl Iterator<Item = &'a Attempt>,
) -> HostReport {
    HostReport {
        host: Some(render_host(host)),
        frames: live.map(running_frame).collect(),
        core_info: Some(core_detail(host)),
    }
}

pub(super) fn completion_report(
    host: &HostSnapshot,
    Attempt { launch, note, .. }: &Attempt,
    outcome: &Outcome,
) -> FrameCompleteReport {
    let mut frame = frame_info(launch, &outcome.usage, Reason::of_outcome(outcome));
    frame.max_used_gpu_memory = signed_kib(note.peak_gpu_memory);
    let facts = [
        (extension::RAW_EXIT, outcome.ending.exit().map(|exit| exit.to_string())),
        (extension::LOG_ERROR, outcome.log_error.clone()),
    ];
    frame.attributes.extend(facts.into_iter().filter_map(|(key, fact)| Some((key.into(), fact?))));
    let exit = ExitReport::of(outcome, launch);
    // Rounded up, or a frame that was killed just past its timeout would seem to be within it.
    let run_time = outcome.run_time.saturating_add(Duration::from_millis(999)).as_secs();
    FrameCompleteReport {
        host: Some(render_host(host)),
        frame: Some(frame),
        exit_status: exit.status,
        exit_signal: exit.signal,
        run_time: run_time.try_into().unwrap_or(i32::MAX),
    }
}

/// Whether a Cuebot is to be told signal 33 in place of status 33.
///
/// It never forgets a stored status 33, and takes each later ending of the frame for a lack of
/// memory too. For a kill that it asked for, it has stored that already.
pub(super) fn is_signal_for_cuebot(launch: &Launch, outcome: &Outcome) -> bool {
    let Ending::Killed { kill, .. } = &outcome.ending else { return false };
    let was_asked_for = kill_message::cause_of(&kill.evidence) == Cause::of_kill(kill);
    launch.memory_exit == MemoryExit::Auto
        && ExitReport::of(outcome, launch) == ExitReport::MEMORY_STATUS
        && !was_asked_for
}

pub(super) fn running_frame(frame: &Attempt) -> RunningFrameInfo {
    let cause = frame.status().and_then(|status| status.kill.as_ref()).map(Reason::of_kill);
    let mut info = frame_info(&frame.launch, frame.usage(), cause);
    info.used_gpu_memory = signed_kib(frame.gpu_memory);
    info.max_used_gpu_memory = signed_kib(frame.note.peak_gpu_memory);
    if let Some(silent_for) = frame.status().and_then(|status| status.silent_for()) {
        // Cuebot subtracts `llu_time` from the present, so it has to follow a step of the clock.
        let written = epoch_millis(SystemTime::now().checked_sub(silent_for)) / 1000;
        // Nor may a pause look like silence.
        let has_paused = frame.status().is_some_and(|status| !status.paused_time().is_zero());
        if has_paused || written.abs_diff(info.llu_time) > CLOCK_STEP.as_secs() {
            info.llu_time = written;
        }
    }
    info
}

/// Leaves what a caller who may only read status can see.
pub(super) fn hide_commands(frame: &mut RunningFrameInfo) {
    for process in frame.children.iter_mut().flat_map(|children| &mut children.children) {
        process.cmdline.clear();
    }
}

fn frame_info(launch: &Launch, usage: &Usage, reason: Option<Reason<'_>>) -> RunningFrameInfo {
    let mut attributes = BTreeMap::new();
    if let Some(Reason { cause, by, evidence, .. }) = reason {
        attributes.insert(extension::CAUSE.into(), cause.name().into());
        attributes.insert(extension::DECIDED_BY.into(), by.into());
        attributes.insert(extension::EVIDENCE.into(), evidence.into());
        if let Some(failure) = cause.launch_failure() {
            attributes.insert(extension::LAUNCH_FAILURE.into(), failure.into());
        }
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
    let rss = signed_kib(process.rss);
    let vsize = signed_kib(process.virtual_size);
    ProcStats {
        stat: Some(Stat {
            rss,
            vsize,
            name: process.name.clone(),
            state: process.state.into(),
            pid: process.pid.to_string(),
            ..Stat::default()
        }),
        statm: Some(Statm { rss, size: vsize }),
        status: None,
        cmdline: process.command.clone(),
        start_time: process
            .started
            .map(|at| local_time(at, "%Y-%m-%d %H:%M:%S"))
            .unwrap_or_default(),
    }
}

fn render_host(host: &HostSnapshot) -> RenderHost {
    let HostSnapshot { memory, scratch_space, .. } = host;
    let attributes = [
        ("SP_OS", host.os.clone()),
        (extension::PORT, host.port.to_string()),
        (extension::FENCE, host.fence.to_string()),
    ];
    let hold = host.holds.first().map(|hold| (extension::HOLD, hold.to_string()));
    let gpus = || host.gpus.iter().filter(|gpu| gpu.fault.is_none());
    RenderHost {
        name: host.name.clone(),
        facility: host.facility.clone(),
        tags: host.tags.clone(),
        nimby_enabled: host.is_desktop_watched,
        // Cuebot heeds no other lock of ours, never clears REPAIR, and kills frames on DOWN.
        nimby_locked: hold.is_some(),
        state: HardwareState::Up.into(),
        num_gpus: host.total.gpus.try_into().unwrap_or(i32::MAX),
        total_gpu_mem: signed_kib(gpus().map(|gpu| gpu.total_memory).sum()),
        free_gpu_mem: signed_kib(gpus().map(|gpu| gpu.free_memory).sum()),
        num_procs: 1,
        cores_per_proc: host.total.cores.hundredths(),
        load: host.load.hundredths(),
        boot_time: host.boot_time.try_into().unwrap_or(i32::MAX),
        total_mem: signed_kib(memory.total),
        free_mem: signed_kib(memory.available),
        total_swap: signed_kib(memory.total_swap),
        free_swap: signed_kib(memory.free_swap),
        total_mcp: signed_kib(scratch_space.total),
        free_mcp: signed_kib(scratch_space.free),
        attributes: attributes
            .into_iter()
            .chain(hold)
            .map(|(key, value)| (key.into(), value))
            .collect(),
    }
}

fn core_detail(host: &HostSnapshot) -> CoreDetail {
    CoreDetail {
        total_cores: host.total.cores.hundredths(),
        idle_cores: host.idle.cores.hundredths(),
        locked_cores: host.locked.hundredths(),
        booked_cores: host.booked.cores.hundredths(),
        ..CoreDetail::default()
    }
}
