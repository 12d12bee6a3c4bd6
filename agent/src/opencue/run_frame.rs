//! Between OpenCue's `RunFrame` and the model's launch request.

use std::path::{Path, PathBuf};

use framewarden_proto::rqd::{RunFrame, run_frame::UidOptional};
use framewarden_supervisor::Spec;

use super::environment;
use crate::{
    config::LogRoot,
    model::{Command, Key, Launch, LaunchRequest, RequestedEnvironment},
    platform,
    text::excerpt,
    units::{Cores, positive_kib, signed_kib},
};

const MAX_LOG_DIR: usize = 4096;
/// Cuebot gives a frame its `log_dir` in this variable too.
const LOG_DIR_VARIABLE: &str = "CUE_LOG_PATH";

/// What is wrong with a `RunFrame`, beyond what can be wrong with any request.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidRunFrame {
    #[error("{field} {name:?} has a slash, so its log would leave log_dir")]
    Slash { field: &'static str, name: String },
    #[error("{field} {name:?} has {character:?}, which Windows allows in no file's name")]
    NotForWindows { field: &'static str, name: String, character: char },
    #[error("log_dir has a NUL character in it")]
    NulInLogDir,
    #[error("log_dir {0:?} is not an absolute path on this host; `log-root-map` can make it one")]
    LogDir(String),
    #[error("num_cores is {0}; the least is 1, a hundredth of a core")]
    Cores(i32),
    #[error("uid is {0}, and frames are not run for root")]
    Root(i32),
}

pub(super) fn read(
    mut frame: RunFrame,
    host_name: &str,
    log_roots: &[LogRoot],
) -> Result<LaunchRequest, InvalidRunFrame> {
    localize_log_dir(&mut frame, log_roots);
    check(&frame)?;
    let log_path = log_path(&frame.log_dir, &frame.job_name, &frame.frame_name);
    let defaults = environment::defaults(environment::Names {
        show: &frame.show,
        shot: &frame.shot,
        job: &frame.job_name,
        frame: &frame.frame_name,
        host: host_name,
        log: &log_path,
    });
    Ok(LaunchRequest {
        command: Command::Text(command(&frame)),
        layer_name: layer_name(&frame.frame_name).into(),
        cores: Cores::from_hundredths(frame.num_cores).unwrap_or_default(),
        wants_pinning: environment::is_threadable(&frame),
        image: environment::image(&frame),
        os: frame.os.clone(),
        gpus: frame.num_gpus.max(0).unsigned_abs(),
        reserved_memory: environment::reserved_memory(&frame),
        soft_limit: positive_kib(frame.soft_memory_limit),
        hard_limit: positive_kib(frame.hard_memory_limit),
        ignore_nimby: frame.ignore_nimby,
        key: Key {
            resource_id: frame.resource_id,
            frame_id: frame.frame_id,
            start_time: frame.start_time,
        },
        job_id: frame.job_id,
        job_name: frame.job_name,
        layer_id: frame.layer_id,
        frame_name: frame.frame_name,
        user_name: frame.user_name,
        show: frame.show,
        shot: frame.shot,
        environment: RequestedEnvironment {
            defaults,
            overrides: frame.environment,
            appends_path: true,
            assigned: environment::assigned(),
        },
        log_path,
        loki_url: Some(frame.loki_url).filter(|url| !url.is_empty()),
        ..LaunchRequest::default()
    })
}

/// Cuebot chooses the log root by the job's system, which need not be this host's.
fn localize_log_dir(frame: &mut RunFrame, log_roots: &[LogRoot]) {
    let dir = LogRoot::translate(log_roots, &frame.log_dir);
    let Some(dir) = dir.or_else(|| platform::on_system_drive(Path::new(&frame.log_dir))) else {
        return;
    };
    let dir = dir.to_string_lossy().into_owned();
    let variable = frame.environment.get_mut(LOG_DIR_VARIABLE);
    if let Some(variable) = variable.filter(|value| **value == frame.log_dir) {
        variable.clone_from(&dir);
    }
    frame.log_dir = dir;
}

/// Cuebot names a frame by its number, which may be negative, a dash, and its layer.
fn layer_name(frame_name: &str) -> &str {
    frame_name.trim_start_matches('-').split_once('-').map_or("", |(_, layer)| layer)
}

/// The Python RQD fills in `%{frame}` on Windows alone.
fn command(frame: &RunFrame) -> String {
    match frame.environment.get("CUE_IFRAME") {
        Some(number) if cfg!(windows) => frame.command.replace("%{frame}", number),
        _ => frame.command.clone(),
    }
}

/// The request again, with the environment that the frame really got.
pub(super) fn write(launch: &Launch, spec: Spec, pid: Option<u32>) -> RunFrame {
    RunFrame {
        resource_id: launch.key.resource_id.clone(),
        frame_id: launch.key.frame_id.clone(),
        start_time: launch.key.start_time,
        job_id: launch.job_id.clone(),
        job_name: launch.job_name.clone(),
        layer_id: launch.layer_id.clone(),
        frame_name: launch.frame_name.clone(),
        user_name: launch.user_name.clone(),
        show: launch.show.clone(),
        shot: launch.shot.clone(),
        command: launch.whole_command(&spec),
        log_dir: launch.log_path.parent().unwrap_or(Path::new("")).to_string_lossy().into(),
        frame_temp_dir: spec.directory.to_string_lossy().into(),
        num_cores: launch.cores.hundredths(),
        num_gpus: launch.gpus.cast_signed(),
        ignore_nimby: launch.ignore_nimby,
        soft_memory_limit: launch.soft_limit.map_or(0, signed_kib),
        hard_memory_limit: launch.hard_limit.map_or(0, signed_kib),
        pid: pid.unwrap_or(0).cast_signed(),
        environment: spec.env,
        loki_url: launch.loki_url.clone().unwrap_or_default(),
        ..RunFrame::default()
    }
}

/// Clients work this out for themselves, so it cannot change.
pub(crate) fn log_path(log_dir: &str, job_name: &str, frame_name: &str) -> PathBuf {
    Path::new(log_dir).join(format!("{job_name}.{frame_name}.rqlog"))
}

fn check(frame: &RunFrame) -> Result<(), InvalidRunFrame> {
    check_file_name("job_name", &frame.job_name)?;
    check_file_name("frame_name", &frame.frame_name)?;
    if frame.log_dir.contains('\0') {
        return Err(InvalidRunFrame::NulInLogDir);
    }
    if !Path::new(&frame.log_dir).is_absolute() || frame.log_dir.len() > MAX_LOG_DIR {
        return Err(InvalidRunFrame::LogDir(excerpt(&frame.log_dir, 200)));
    }
    if frame.num_cores <= 0 {
        return Err(InvalidRunFrame::Cores(frame.num_cores));
    }
    match frame.uid_optional {
        Some(UidOptional::Uid(uid @ ..=0)) => Err(InvalidRunFrame::Root(uid)),
        _ => Ok(()),
    }
}

fn check_file_name(field: &'static str, name: &str) -> Result<(), InvalidRunFrame> {
    if name.contains(['/', '\\']) {
        return Err(InvalidRunFrame::Slash { field, name: excerpt(name, 200) });
    }
    match name.chars().find(|c| cfg!(windows) && r#":*?"<>|"#.contains(*c)) {
        Some(character) => {
            Err(InvalidRunFrame::NotForWindows { field, name: excerpt(name, 200), character })
        }
        None => Ok(()),
    }
}
