//! Frames and the host, laid out for people.

use comfy_table::{Table, presets};
use framewarden_proto::v1::{self, FrameState, outcome::RawExit};
use framewarden_supervisor::{Bytes, Exit};

use crate::{
    cause, explain,
    frames::Resources,
    opencue::ExitReport,
    text::{self, printable},
    units::from_epoch_millis,
};

const FINISHED_SHOWN: usize = 10;

pub(super) fn state_name(state: FrameState) -> String {
    state.as_str_name().trim_start_matches("FRAME_STATE_").to_lowercase()
}

/// Finished frames first, so that the running ones end up nearest the prompt.
pub(super) fn frames(frames: &[v1::Frame], all: bool) -> String {
    let (mut finished, live): (Vec<_>, Vec<_>) =
        frames.iter().partition(|f| f.state() == FrameState::Finished);
    finished.sort_by_key(|frame| frame.outcome.as_ref().map(|outcome| outcome.end_time_ms));
    let hidden = if all { 0 } else { finished.len().saturating_sub(FINISHED_SHOWN) };

    let header =
        ["ID", "FRAME", "STATE", "CORES", "RSS", "PEAK", "RESERVED", "TIME", "EXIT", "CAUSE"];
    let rows = finished.into_iter().skip(hidden).chain(live).map(|frame| {
        let usage = frame.usage.clone().unwrap_or_default();
        [
            short_id(frame),
            title(frame),
            state_name(frame.state()),
            frame.cores.to_string(),
            size(usage.rss_kib),
            size(usage.max_rss_kib),
            size(frame.reserved_memory_kib),
            text::seconds(frame.run_seconds),
            frame.outcome.as_ref().map_or("-".into(), |outcome| outcome.exit_status.to_string()),
            frame.cause.as_ref().map_or("-".into(), |cause| cause::name(cause.kind())),
        ]
    });
    let table = columns([header.map(String::from)].into_iter().chain(rows));
    match hidden {
        0 => table,
        _ => format!("{table}\n--all shows {} more.", text::count(hidden, "finished frame")),
    }
}

pub(super) fn housekeeping(frames: &[v1::Frame]) -> String {
    let rows = frames.iter().map(|frame| {
        let ended =
            frame.outcome.as_ref().and_then(|outcome| from_epoch_millis(outcome.end_time_ms));
        let time = ended.and_then(|at| at.elapsed().ok()).unwrap_or_default();
        [short_id(frame), title(frame), text::duration(time), resources(frame.held)]
    });
    columns([["ID", "AFTER", "TIME", "HOLDING"].map(String::from)].into_iter().chain(rows))
}

pub(super) fn resources(resources: Option<v1::Resources>) -> String {
    Resources::try_from(resources.unwrap_or_default()).unwrap_or_default().to_string()
}

pub(super) fn headline(frame: &v1::Frame) -> String {
    let within = if frame.state() == FrameState::Housekeeping { "in " } else { "" };
    let mut line = format!("{} is {within}{}", title(frame), state_name(frame.state()));
    if let Some(outcome) = &frame.outcome {
        line += &format!(
            " with {}",
            ExitReport { status: outcome.exit_status, signal: outcome.exit_signal }
        );
    }
    if let Some(cause) = &frame.cause {
        line += &format!(" ({})", cause::name(cause.kind()));
    }
    printable(&line)
}

pub(super) fn frame(frame: &v1::Frame) -> String {
    let usage = frame.usage.clone().unwrap_or_default();
    let (cause, outcome) =
        (frame.cause.clone().unwrap_or_default(), frame.outcome.clone().unwrap_or_default());
    let failure = cause::launch_failure_name(&cause).unwrap_or_default();
    let is_finished = frame.outcome.is_some();
    let raw_exit = outcome.raw_exit.map(|raw| match raw {
        RawExit::RawExitCode(code) => format!("exit code {code}"),
        RawExit::RawSignal(signal) => Exit::Signal(signal).to_string(),
    });
    let memory = [
        (usage.rss_kib, "now"),
        (usage.max_rss_kib, "at its peak"),
        (usage.swap_kib, "in swap"),
        (frame.reserved_memory_kib, "reserved"),
        (frame.memory_limit_kib, "limit"),
    ];
    let memory = memory
        .iter()
        .filter(|(kib, _)| *kib > 0)
        .map(|(kib, what)| format!("{} {what}", size(*kib)));
    let (user, system) = (text::seconds(usage.user_seconds), text::seconds(usage.system_seconds));
    let report = if outcome.settled { "settled" } else { "waiting for the scheduler" };

    let facts = facts([
        ("Decided by", cause.by),
        ("Failure", failure),
        ("Evidence", cause.evidence),
        ("Raw exit", raw_exit.unwrap_or_default()),
        ("Attempt", frame.attempt_id.clone()),
        ("Frame id", frame.frame_id.clone()),
        ("User", frame.user_name.clone()),
        ("Command", frame.command.clone()),
        ("Log", frame.log_path.clone()),
        ("Log error", outcome.log_error),
        ("Started", time(frame.start_time_ms)),
        ("Last output", time(usage.last_output_time_ms)),
        ("Run time", text::seconds(frame.run_seconds)),
        ("CPU", format!("{user} user, {system} system")),
        ("Holding", resources(frame.held)),
        ("Memory", memory.collect::<Vec<_>>().join(", ")),
        ("Graph", explain::graph(&usage.history_kib, usage.history_step_seconds)),
        ("Report", if is_finished { report.into() } else { String::new() }),
    ]);
    let sections = [
        Some(format!("{}\n\n{facts}", headline(frame))),
        outcome.scene.as_ref().map(|scene| {
            let rows = explain::describe_scene(scene)
                .into_iter()
                .map(|(subject, fact)| [subject.into(), fact]);
            format!("When it was killed:\n{}", columns(rows))
        }),
        processes(
            if is_finished { "Processes at its peak" } else { "Processes" },
            &usage.processes,
        ),
        processes("Left behind, and killed", &outcome.leftovers),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub(super) fn host(host: &v1::Host) -> String {
    let (total, idle, locked) = (host.total_cores, host.idle_cores, host.locked_cores);
    let (memory, available) = (size(host.total_memory_kib), size(host.available_memory_kib));
    facts([
        ("Host", host.name.clone()),
        ("Version", host.version.clone()),
        ("Containment", host.containment.clone()),
        ("Caveat", host.containment_caveat.clone()),
        ("Cores", format!("{total}: {idle} idle, {locked} locked")),
        ("Memory", format!("{memory}: {available} available")),
        (
            "GPUs",
            if host.total_gpus > 0 {
                format!("{}: {} idle", host.total_gpus, host.idle_gpus)
            } else {
                String::new()
            },
        ),
        ("Housekeeping", format!("holds {}", resources(host.in_housekeeping))),
        ("Pressure", host.pressure.as_ref().map(explain::describe_pressure).unwrap_or_default()),
        ("On hold", host.holds.iter().map(|hold| &*hold.reason).collect::<Vec<_>>().join("; ")),
        ("Undelivered", text::count(host.undelivered_reports as usize, "report")),
    ])
}

fn processes(heading: &str, processes: &[v1::Process]) -> Option<String> {
    let rows = processes.iter().map(|process| {
        let command = if process.command.is_empty() { &process.name } else { &process.command };
        [process.pid.to_string(), process.state.clone(), size(process.rss_kib), command.clone()]
    });
    let header = ["PID", "STATE", "RSS", "COMMAND"].map(String::from);
    (!processes.is_empty())
        .then(|| format!("{heading}:\n{}", columns([header].into_iter().chain(rows))))
}

/// A line for each fact that has a value.
fn facts<const N: usize>(facts: [(&str, String); N]) -> String {
    columns(
        facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| [name.into(), value]),
    )
}

pub(super) fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn short_id(frame: &v1::Frame) -> String {
    frame.attempt_id.chars().take(8).collect()
}

fn title(frame: &v1::Frame) -> String {
    format!("{}.{}", frame.job_name, frame.frame_name)
}

fn size(kib: u64) -> String {
    if kib == 0 { "-".into() } else { Bytes::from_kib(kib).to_string() }
}

fn time(epoch_millis: i64) -> String {
    from_epoch_millis(epoch_millis)
        .map(|at| text::local_time(at, "%Y-%m-%d %H:%M:%S"))
        .unwrap_or_default()
}
