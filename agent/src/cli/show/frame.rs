//! One frame in full.

use framewarden_proto::v1::{self, FrameState, KillResult, outcome::RawExit};
use framewarden_supervisor::{Bytes, Exit, Thrashing};

use super::parts::{
    columns, command_or_name, facts, io, is_forecast, progress, reason, resources, size, state,
    title, waits,
};
use crate::{
    api::{convert, names},
    cli::rates,
    model::{ExitReport, explain},
    text::{self, printable},
    units::from_epoch_millis,
};

pub(in crate::cli) fn headline(frame: &v1::Frame) -> String {
    let within = if frame.state() == FrameState::Housekeeping { "in " } else { "" };
    let mut line = format!("{} is {within}{}", title(frame), state(frame));
    if let Some(outcome) = &frame.outcome {
        line += &format!(
            " with {}",
            ExitReport { status: outcome.exit_status, signal: outcome.exit_signal }
        );
    }
    if let Some(reason) = reason(frame) {
        line += &format!(" ({reason})");
    }
    printable(&line)
}

pub(in crate::cli) fn kill_verdict(result: KillResult, frame: Option<&v1::Frame>) -> String {
    let verdict = match result {
        KillResult::Killed => "Killed",
        KillResult::AlreadyFinished => "Already finished",
        KillResult::Stuck => "Stuck, having survived SIGKILL",
        KillResult::Pending => "Not gone yet",
        KillResult::Unknown | KillResult::Unspecified => "Unknown here; its launch will be refused",
    };
    frame.map_or(verdict.into(), |frame| format!("{verdict}: {}", headline(frame)))
}

pub(in crate::cli) fn frame(frame: &v1::Frame) -> String {
    let usage = frame.usage.clone().unwrap_or_default();
    let cause = frame.cause.clone().unwrap_or_default();
    let outcome = frame.outcome.clone().unwrap_or_default();
    let failure = names::launch_failure(&cause).unwrap_or_default();
    let is_finished = frame.outcome.is_some();
    let raw_exit = outcome.raw_exit.map(|raw| match raw {
        RawExit::RawExitCode(code) => Exit::Code(code.try_into().unwrap_or(i32::MAX)).to_string(),
        RawExit::RawSignal(signal) => Exit::Signal(signal).to_string(),
    });
    let memory = sizes([
        (usage.rss_kib, "now"),
        (usage.max_rss_kib, "at its peak"),
        (usage.needed_memory_kib, "with its files"),
        (usage.swap_kib, "in swap"),
        (frame.reserved_memory_kib, if is_forecast(frame) { "forecast" } else { "reserved" }),
        (frame.memory_limit_kib, "limit"),
    ]);
    let gpu_memory =
        sizes([(usage.gpu_memory_kib, "now"), (usage.max_gpu_memory_kib, "at its peak")]);
    let thrashing = (usage.reread_kib > 0).then(|| Thrashing {
        reread: Bytes::from_kib(usage.reread_kib),
        needed: Bytes::from_kib(usage.needed_memory_kib),
    });
    let task_limit = Some(usage.reached_task_limit).filter(|limit| *limit > 0);
    let user = text::seconds(usage.user_seconds);
    let system = text::seconds(usage.system_seconds);
    let cores_used =
        rates::cores_used(frame).map(|used| format!("; {used:.1} of {} cores used", frame.cores));
    let scratch = sizes([
        (usage.scratch_kib.unwrap_or(0), "now"),
        (usage.max_scratch_kib.unwrap_or(0), "at its peak"),
    ]);
    let labels: Vec<_> =
        frame.labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let report = if outcome.settled { "settled" } else { "waiting for the scheduler" };

    let facts = facts([
        ("Decided by", cause.by),
        ("Failure", failure),
        ("Evidence", cause.evidence),
        ("Paused", frame.pause.as_ref().map(pause).unwrap_or_default()),
        ("Raw exit", raw_exit.unwrap_or_default()),
        ("Attempt", frame.attempt_id.clone()),
        ("Frame id", frame.frame_id.clone()),
        ("Key", frame.key.clone()),
        ("Labels", labels.join(" ")),
        ("User", frame.user_name.clone()),
        ("Image", frame.image.clone()),
        ("Command", frame.command.clone()),
        ("Log", frame.log_path.clone()),
        ("Log error", outcome.log_error),
        ("Notes", outcome.notes.join("; ")),
        ("Started", time(frame.start_time_ms)),
        ("Last output", time(usage.last_output_time_ms)),
        ("Run time", text::seconds(frame.run_seconds)),
        ("Progress", progress(frame)),
        ("CPU", format!("{user} user, {system} system{}", cores_used.unwrap_or_default())),
        ("Waiting", waits(rates::waits(frame))),
        ("I/O", io(usage.read_bytes, usage.written_bytes)),
        ("Scratch", scratch),
        ("Holding", resources(frame.held)),
        ("Pinned to", text::ranges(&frame.cpus)),
        ("GPU indices", text::ranges(&frame.gpu_indices)),
        ("GPU memory", gpu_memory),
        ("Memory", memory),
        ("Thrashing", thrashing.map(explain::thrashing).unwrap_or_default()),
        ("Task limit", task_limit.map(explain::task_limit).unwrap_or_default()),
        ("Graph", explain::graph(&usage.history_kib, usage.history_step_seconds)),
        ("Report", if is_finished { report.into() } else { String::new() }),
    ]);
    let sections = [
        Some(format!("{}\n\n{facts}", headline(frame))),
        outcome.scene.as_ref().map(|scene| {
            let rows = explain::snapshot(&convert::read_snapshot(scene))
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

fn pause(v1::Pause { by, evidence, time_ms, seconds_left, .. }: &v1::Pause) -> String {
    let end = seconds_left.map(|left| format!(" for at most {} more,", text::seconds(left)));
    format!("since {},{} by {by}: {evidence}", time(*time_ms), end.unwrap_or_default())
}

/// Those that are not zero, each with its meaning.
fn sizes<const N: usize>(sizes: [(u64, &str); N]) -> String {
    let known = sizes.into_iter().filter(|(kib, _)| *kib > 0);
    known.map(|(kib, what)| format!("{} {what}", size(kib))).collect::<Vec<_>>().join(", ")
}

fn processes(heading: &str, processes: &[v1::Process]) -> Option<String> {
    let rows = processes.iter().map(|process| {
        let command = command_or_name(process).into();
        [process.pid.to_string(), process.state.clone(), size(process.rss_kib), command]
    });
    let header = ["PID", "STATE", "RSS", "COMMAND"].map(String::from);
    (!processes.is_empty())
        .then(|| format!("{heading}:\n{}", columns([header].into_iter().chain(rows))))
}

fn time(epoch_millis: i64) -> String {
    from_epoch_millis(epoch_millis)
        .map(|at| text::local_time(at, "%Y-%m-%d %H:%M:%S"))
        .unwrap_or_default()
}
