//! Frames as a table.

use std::time::SystemTime;

use framewarden_proto::v1::{self, FrameState};

use super::parts::{
    columns, gpus, is_forecast, progress, reason, resources, short_id, size, state, time_since_end,
    title,
};
use crate::{cli::rates, model::FRAMES_LABEL, text, units::from_epoch_millis};

const FINISHED_SHOWN: usize = 10;

/// Each frame comes with its host. Finished ones go first, so that the running ones end up nearest
/// the prompt.
pub(in crate::cli) fn frames(frames: &[(&str, &v1::Frame)], all: bool, has_hosts: bool) -> String {
    let (mut finished, live): (Vec<_>, Vec<_>) =
        frames.iter().copied().partition(|(_, frame)| frame.state() == FrameState::Finished);
    finished.sort_by_key(|(_, frame)| frame.outcome.as_ref().map(|outcome| outcome.end_time_ms));
    let hidden = if all { 0 } else { finished.len().saturating_sub(FINISHED_SHOWN) };
    let shown: Vec<_> = finished.into_iter().skip(hidden).chain(live).collect();
    // Last and only where needed, so that the other columns stay where they are.
    let heading_if = |heading, cell: fn(&v1::Frame) -> String| {
        if shown.iter().any(|(_, frame)| !cell(frame).is_empty()) { heading } else { "" }
    };
    let header = [
        "ID",
        "FRAME",
        "STATE",
        "CORES",
        "USED",
        "RSS",
        "PEAK",
        "RESERVED",
        "STARTED",
        "ENDED",
        "TIME",
        "EXIT",
        "CAUSE",
        if has_hosts { "HOST" } else { "" },
        heading_if("CHUNK", chunk),
        heading_if("GPUS", gpus),
        heading_if("PROGRESS", progress),
    ];
    let rows = shown.iter().map(|(host, frame)| row(frame, if has_hosts { host } else { "" }));
    let table = columns([header.map(String::from)].into_iter().chain(rows));
    match hidden {
        0 => table,
        _ => format!("{table}\n--all shows {} more.", text::count(hidden, "finished frame")),
    }
}

fn row(frame: &v1::Frame, host: &str) -> [String; 17] {
    let usage = frame.usage.clone().unwrap_or_default();
    let outcome = frame.outcome.as_ref();
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    [
        short_id(frame),
        title(frame),
        state(frame),
        frame.cores.to_string(),
        or_dash(rates::cores_used(frame).map(|cores| format!("{cores:.1}"))),
        size(usage.rss_kib),
        size(usage.max_rss_kib),
        size(frame.reserved_memory_kib) + if is_forecast(frame) { " (forecast)" } else { "" },
        or_dash(clock_time(frame.start_time_ms)),
        or_dash(outcome.and_then(|outcome| clock_time(outcome.end_time_ms))),
        text::seconds(frame.run_seconds),
        or_dash(outcome.map(|outcome| outcome.exit_status.to_string())),
        or_dash(reason(frame)),
        host.into(),
        chunk(frame),
        gpus(frame),
        progress(frame),
    ]
}

fn chunk(frame: &v1::Frame) -> String {
    frame.labels.get(FRAMES_LABEL).cloned().unwrap_or_default()
}

/// With the day in place of the seconds, unless it is today.
fn clock_time(epoch_millis: i64) -> Option<String> {
    let time = from_epoch_millis(epoch_millis)?;
    let is_today = text::local_time(time, "%F") == text::local_time(SystemTime::now(), "%F");
    Some(text::local_time(time, if is_today { "%H:%M:%S" } else { "%b%d %H:%M" }))
}

pub(in crate::cli) fn housekeeping(frames: &[v1::Frame]) -> String {
    let rows = frames
        .iter()
        .map(|frame| [short_id(frame), title(frame), time_since_end(frame), resources(frame.held)]);
    columns([["ID", "AFTER", "TIME", "HOLDING"].map(String::from)].into_iter().chain(rows))
}

pub(in crate::cli) fn jobs(jobs: &[v1::JobSummary]) -> String {
    let header = ["ID", "JOB", "USER", "STATE", "FRAMES", "RUNNING", "SUCCEEDED", "FAILED"];
    let row = |job: &v1::JobSummary| {
        let tally = job.tally.unwrap_or_default();
        let state = match tally.running {
            _ if job.is_cancelled && job.has_ended => "cancelled",
            _ if job.has_ended => "ended",
            0 => "waiting",
            _ => "running",
        };
        let [total, running, succeeded, failed] =
            [tally.total, tally.running, tally.succeeded, tally.failed].map(|n| n.to_string());
        [
            job.id.clone(),
            job.name.clone(),
            job.user.clone(),
            state.into(),
            total,
            running,
            succeeded,
            failed,
        ]
    };
    let waiting = jobs.iter().filter(|job| !job.waiting.is_empty());
    let waiting = waiting
        .map(|job| format!("\n{}", text::printable(&format!("{}: {}", job.name, job.waiting))));
    columns([header.map(String::from)].into_iter().chain(jobs.iter().map(row)))
        + &waiting.collect::<String>()
}
