//! A typed launch, as the model's request.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use framewarden_proto::v1::{self, launch_request};
use framewarden_supervisor::Bytes;
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use super::convert;
use crate::{
    model::{
        Assigned, Command, Key, LaunchRequest, MAX_LABEL, MAX_NAME, Reporting,
        RequestedEnvironment, Resources,
    },
    net::Caller,
    text::excerpt,
    units::Cores,
};

const MAX_PATH: usize = 4096;
const MAX_LABELS: usize = 32;

/// What is wrong with a request, beyond what can be wrong with one of any protocol.
#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidLaunch {
    #[error("key must have 1 to {MAX_NAME} bytes, so that a repeat can be told")]
    Key,
    #[error("there is no command; give arguments or shell_text")]
    Command,
    #[error("reservation.cores must be at least 0.01")]
    Cores,
    #[error(transparent)]
    Reservation(#[from] convert::Invalid),
    #[error("limits.memory_kib is {limit}, below the reservation of {reserved}; raise it")]
    Limit { limit: Bytes, reserved: Bytes },
    #[error("{field} is {path:?}; give an absolute path of up to {MAX_PATH} bytes, without NUL")]
    Path { field: &'static str, path: String },
    #[error("log.path names a folder; give the file")]
    LogFolder,
    #[error("user is empty, and the caller has no account here; name the user")]
    User,
    #[error("there may be {MAX_LABELS} labels, each of up to {MAX_LABEL} bytes with its name")]
    Labels,
    #[error("assigned_env asks for something that this agent does not know, for {0:?}")]
    Assigned(String),
}

impl From<InvalidLaunch> for Status {
    fn from(error: InvalidLaunch) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub(super) fn read(
    request: v1::LaunchRequest,
    caller: &Caller,
) -> Result<LaunchRequest, InvalidLaunch> {
    if !(1..=MAX_NAME).contains(&request.key.len()) {
        return Err(InvalidLaunch::Key);
    }
    let request_digest = Uuid::new_v5(&Uuid::nil(), &request.encode_to_vec()).to_string();
    let limits = request.limits.unwrap_or_default();
    let (reservation, memory_limit) = reservation_and_limit(request.reservation, &limits)?;
    let log = request.log.unwrap_or_default();
    let user_name = given(request.user).or_else(|| caller.user_name().map(String::from));
    Ok(LaunchRequest {
        key: Key {
            frame_id: given(request.frame_id).unwrap_or_else(|| request.key.clone()),
            resource_id: request.key.clone(),
            start_time: 0,
        },
        reporting: Reporting::Watched { request_digest },
        job_id: request.job_id,
        job_name: given(request.job_name).unwrap_or_else(|| "job".into()),
        layer_name: request.layer_name,
        frame_name: given(request.frame_name).unwrap_or(request.key),
        user_name: user_name.ok_or(InvalidLaunch::User)?,
        labels: labels(request.labels)?,
        command: command(request.command)?,
        directory: given(request.directory).map(|dir| path("directory", dir)).transpose()?,
        environment: RequestedEnvironment {
            defaults: request.default_env,
            overrides: request.env,
            appends_path: false,
            assigned: assigned(request.assigned_env)?,
        },
        log_path: log_path(log.path)?,
        loki_url: given(log.loki_url),
        cores: reservation.cores,
        wants_pinning: request.pin,
        os: request.os,
        image: given(request.image),
        gpus: reservation.gpus,
        reserved_memory: given(reservation.memory),
        hard_limit: memory_limit,
        enforce_hard_limit: memory_limit.is_some(),
        timeout: given(limits.timeout_ms).map(Duration::from_millis),
        log_timeout: given(limits.log_timeout_ms).map(Duration::from_millis),
        max_tasks: given(limits.tasks),
        log_limit: given(limits.log_kib).map(Bytes::from_kib),
        ignore_nimby: request.ignore_nimby,
        ..LaunchRequest::default()
    })
}

/// Protobuf has only zero or the empty string for "none".
fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    Some(value).filter(|value| *value != T::default())
}

fn reservation_and_limit(
    reservation: Option<v1::Resources>,
    limits: &v1::Limits,
) -> Result<(Resources, Option<Bytes>), InvalidLaunch> {
    let reservation = convert::read_resources(reservation.unwrap_or_default())?;
    match given(limits.memory_kib).map(Bytes::from_kib) {
        _ if reservation.cores == Cores::ZERO => Err(InvalidLaunch::Cores),
        Some(limit) if limit < reservation.memory => {
            Err(InvalidLaunch::Limit { limit, reserved: reservation.memory })
        }
        limit => Ok((reservation, limit)),
    }
}

fn command(command: Option<launch_request::Command>) -> Result<Command, InvalidLaunch> {
    match command {
        Some(launch_request::Command::ShellText(text)) if !text.trim().is_empty() => {
            Ok(Command::Text(text))
        }
        Some(launch_request::Command::Arguments(v1::Arguments { words }))
            if words.first().is_some_and(|program| !program.is_empty()) =>
        {
            Ok(Command::Words(words))
        }
        _ => Err(InvalidLaunch::Command),
    }
}

fn path(field: &'static str, text: String) -> Result<PathBuf, InvalidLaunch> {
    let path = PathBuf::from(&text);
    let is_usable = path.is_absolute() && text.len() <= MAX_PATH && !text.contains('\0');
    is_usable
        .then_some(path)
        .ok_or_else(|| InvalidLaunch::Path { field, path: excerpt(&text, 200) })
}

fn log_path(text: String) -> Result<PathBuf, InvalidLaunch> {
    if text.ends_with(std::path::is_separator) {
        return Err(InvalidLaunch::LogFolder);
    }
    path("log.path", text)
}

fn labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, InvalidLaunch> {
    let fits = labels.len() <= MAX_LABELS
        && labels.iter().all(|(name, value)| name.len() + value.len() <= MAX_LABEL);
    fits.then_some(labels).ok_or(InvalidLaunch::Labels)
}

fn assigned(wanted: BTreeMap<String, i32>) -> Result<BTreeMap<String, Assigned>, InvalidLaunch> {
    let read = |(name, number): (String, i32)| {
        let known = Assigned::ALL
            .into_iter()
            .find(|known| convert::write_assigned(*known) as i32 == number);
        known.ok_or_else(|| InvalidLaunch::Assigned(excerpt(&name, 200))).map(|known| (name, known))
    };
    wanted.into_iter().map(read).collect()
}
