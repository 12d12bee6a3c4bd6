//! A booking as a launch request, with the tokens and variables that a frame would have under Cuebot.

use std::collections::BTreeMap;

use framewarden_proto::v1::{self, launch_request::Command};

use super::{
    job::Job,
    range::describe,
    scheduler::Booking,
    tokens::{self, LAYER, frame_name},
};
use crate::{
    api::convert,
    model::{FORECAST_LABEL, FRAMES_LABEL, MAX_LABEL},
    opencue::environment::{self, MEMORY_VARIABLE, Names},
    units::millis,
};

pub(super) fn launch(job: &Job, booking: &Booking) -> v1::LaunchRequest {
    let number = booking.task.first();
    let frame_name = frame_name(number);
    let variable = |name| job.env.get(name).map_or("", String::as_str);
    let log = job.log_path(number);
    let names = Names {
        show: variable("CUE_SHOW"),
        shot: variable("CUE_SHOT"),
        job: &job.name,
        frame: &frame_name,
        host: booking.host.host(),
        log: &log,
    };
    let assigned = environment::assigned().into_iter();
    v1::LaunchRequest {
        key: booking.key.resource_id.clone(),
        frame_id: booking.key.frame_id.clone(),
        job_id: job.id.clone(),
        job_name: job.name.clone(),
        layer_name: LAYER.into(),
        command: Some(command(job, &booking.task.chunk)),
        env: variables(job, booking),
        default_env: environment::defaults(names),
        assigned_env: assigned
            .map(|(name, what)| (name, convert::write_assigned(what).into()))
            .collect(),
        directory: job.directory.clone(),
        user: job.user.clone(),
        reservation: Some(convert::write_resources(booking.needs)),
        pin: job.is_threadable,
        image: job.image.clone().unwrap_or_default(),
        limits: Some(v1::Limits {
            memory_kib: limit_kib(job, booking),
            timeout_ms: millis(job.timeout),
            log_timeout_ms: millis(job.llu_timeout),
            ..v1::Limits::default()
        }),
        log: Some(v1::Log { path: log.to_string_lossy().into(), ..v1::Log::default() }),
        labels: labels(job, &booking.task.chunk),
        frame_name,
        ..v1::LaunchRequest::default()
    }
}

/// A forecast is no limit, and a program that sized its caches by it would make it shrink.
fn limit_kib(job: &Job, booking: &Booking) -> u64 {
    if job.is_forecast() { 0 } else { booking.needs.memory.kib() }
}

/// A chunk that is too irregular for a label goes without, and is found by its first frame.
fn labels(job: &Job, chunk: &[i32]) -> BTreeMap<String, String> {
    let fits = |range: &String| FRAMES_LABEL.len() + range.len() <= MAX_LABEL;
    let frames = (chunk.len() > 1).then(|| describe(chunk)).filter(fits);
    let forecast = job.is_forecast().then(|| "1".into());
    let labels = [(FRAMES_LABEL, frames), (FORECAST_LABEL, forecast)].into_iter();
    labels.filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// The job's own, and over them those that Cuebot would send.
fn variables(job: &Job, booking: &Booking) -> BTreeMap<String, String> {
    let number = booking.task.first();
    let cue = [
        ("CUE3", "1".into()),
        ("CUE_THREADS", (booking.needs.cores.hundredths() / 100).max(1).to_string()),
        ("CUE_THREADABLE", u8::from(job.is_threadable).to_string()),
        (MEMORY_VARIABLE, limit_kib(job, booking).to_string()),
        ("CUE_GPUS", booking.needs.gpus.to_string()),
        ("CUE_GPU_MEMORY", "0".into()),
        ("CUE_LOG_PATH", job.log_dir.clone()),
        ("CUE_RANGE", job.frames.text.clone()),
        ("CUE_CHUNK", booking.task.chunk.len().to_string()),
        ("CUE_IFRAME", number.to_string()),
        ("CUE_FRAME", frame_name(number)),
        ("CUE_LAYER", LAYER.into()),
        ("CUE_JOB", job.name.clone()),
        ("CUE_USER", job.user.clone()),
        ("CUE_JOB_ID", job.id.clone()),
        ("CUE_LAYER_ID", job.id.clone()),
        ("CUE_FRAME_ID", booking.key.frame_id.clone()),
    ];
    let mut variables = job.env.clone();
    variables.extend(cue.map(|(name, value)| (name.to_owned(), value)));
    variables
}

/// One word is shell text. Several reach the program as they are.
fn command(job: &Job, chunk: &[i32]) -> Command {
    let expand = |word: &String| tokens::expand(word, &job.name, chunk);
    match &job.command[..] {
        [shell_text] => Command::ShellText(expand(shell_text)),
        words => Command::Arguments(v1::Arguments { words: words.iter().map(expand).collect() }),
    }
}
