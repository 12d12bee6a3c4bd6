//! The cells and layouts that several commands share.

use comfy_table::{ColumnConstraint, Table, presets};
use framewarden_proto::v1;
use framewarden_supervisor::Bytes;

use crate::{
    api::{convert, names},
    model::FORECAST_LABEL,
    text::{self, printable},
    units::from_epoch_millis,
};

pub(in crate::cli) fn resources(resources: Option<v1::Resources>) -> String {
    convert::read_resources(resources.unwrap_or_default()).unwrap_or_default().to_string()
}

pub(in crate::cli) fn state(frame: &v1::Frame) -> String {
    if frame.pause.is_some() { "paused".into() } else { names::state(frame.state()) }
}

/// What chose the frame's status, if its command did not: a cause, a rule or a crash. Or why it is paused.
pub(in crate::cli) fn reason(frame: &v1::Frame) -> Option<String> {
    let rule = frame.outcome.as_ref().map(|outcome| &outcome.exit_rule);
    let rule = rule.filter(|rule| !rule.is_empty()).map(|rule| format!("rule:{rule}"));
    let crash =
        frame.outcome.as_ref().map(|outcome| outcome.crash.clone()).filter(|name| !name.is_empty());
    frame
        .cause
        .as_ref()
        .map(|cause| names::cause(cause.kind()))
        .or(rule)
        .or(crash)
        .or(frame.pause.as_ref().map(|pause| pause.cause.clone()))
}

/// `2 (#0-1, 3 GiB)`, with the peak once the frame has ended. Empty for a frame that has none.
pub(in crate::cli) fn gpus(frame: &v1::Frame) -> String {
    let memory = frame.usage.as_ref().map_or(0, |usage| match frame.outcome {
        Some(_) => usage.max_gpu_memory_kib,
        None => usage.gpu_memory_kib,
    });
    match (frame.gpus, text::ranges(&frame.gpu_indices)) {
        (0, _) => String::new(),
        (count, indices) if indices.is_empty() => count.to_string(),
        (count, indices) => format!("{count} (#{indices}, {})", Bytes::from_kib(memory)),
    }
}

/// Whether it has a memory reservation that its scheduler has forecast.
pub(super) fn is_forecast(frame: &v1::Frame) -> bool {
    frame.reserved_memory_kib > 0 && frame.labels.contains_key(FORECAST_LABEL)
}

/// A line for each fact that has a value.
pub(super) fn facts(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    columns(
        facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| [name.into(), value]),
    )
}

pub(in crate::cli) fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    let widths = table.column_max_content_widths();
    for (column, width) in table.column_iter_mut().zip(widths) {
        column.set_padding((0, 2));
        if width == 0 {
            column.set_constraint(ColumnConstraint::Hidden);
        }
    }
    table.trim_fmt()
}

pub(in crate::cli) fn short_id(frame: &v1::Frame) -> String {
    frame.attempt_id.chars().take(8).collect()
}

pub(in crate::cli) fn title(frame: &v1::Frame) -> String {
    format!("{}.{}", frame.job_name, frame.frame_name)
}

/// A caller without full rights is shown no commands.
pub(in crate::cli) fn command_or_name(process: &v1::Process) -> &str {
    if process.command.is_empty() { &process.name } else { &process.command }
}

pub(in crate::cli) fn time_since_end(frame: &v1::Frame) -> String {
    let ended = frame.outcome.as_ref().and_then(|outcome| from_epoch_millis(outcome.end_time_ms));
    text::duration(ended.and_then(|at| at.elapsed().ok()).unwrap_or_default())
}

pub(in crate::cli) fn size(kib: u64) -> String {
    if kib == 0 { "-".into() } else { Bytes::from_kib(kib).to_string() }
}

/// `45%, 12m05s left`. Empty if its log has not told.
pub(in crate::cli) fn progress(frame: &v1::Frame) -> String {
    let Some(v1::Progress { done, seconds_left }) = frame.progress else { return String::new() };
    let left = seconds_left.map(|left| format!(", {} left", text::seconds(left)));
    format!("{:.0}%{}", (done * 100.0).floor(), left.unwrap_or_default())
}

/// Empty if they were not measured.
pub(in crate::cli) fn waits(shares: Option<[f64; 3]>) -> String {
    let Some([cpu, io, memory]) = shares.map(|shares| shares.map(text::percent)) else {
        return String::new();
    };
    format!("{cpu} for CPU, {io} for I/O, {memory} for memory")
}

/// Likewise.
pub(in crate::cli) fn io(read_bytes: Option<u64>, written_bytes: Option<u64>) -> String {
    let Some((read, written)) = read_bytes.zip(written_bytes) else { return String::new() };
    format!("{} read, {} written", Bytes(read), Bytes(written))
}
