//! A request to run a frame, whichever protocol it came by.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    slice,
    time::Duration,
};

use framewarden_supervisor::Bytes;

use crate::{
    Assigned, Key, MAX_NAME, Reporting,
    text::{command_line, excerpt},
    units::Cores,
};

/// What a scheduler asks for. The host's settings decide the rest.
#[derive(Clone, Debug, Default)]
pub struct LaunchRequest {
    pub key: Key,
    pub job_id: String,
    pub job_name: String,
    pub layer_id: String,
    pub layer_name: String,
    pub frame_name: String,
    pub user_name: String,
    pub show: String,
    pub shot: String,
    pub labels: BTreeMap<String, String>,
    pub reporting: Reporting,
    pub command: Command,
    /// The systems that it can run on, with commas between. They choose among the host's images.
    pub os: String,
    /// An image of the job's own choosing.
    pub image: Option<String>,
    /// In place of the host's scratch directory.
    pub directory: Option<PathBuf>,
    pub environment: RequestedEnvironment,
    pub log_path: PathBuf,
    /// Takes the place of `log_path`.
    pub loki_url: Option<String>,
    pub cores: Cores,
    /// The frame gains from having physical cores of its own.
    pub wants_pinning: bool,
    pub gpus: u32,
    pub reserved_memory: Option<Bytes>,
    /// Past this, the frame is among the first to die when the host is short of memory.
    pub soft_limit: Option<Bytes>,
    pub hard_limit: Option<Bytes>,
    /// Kill the frame at its hard limit, even on a host that would let it pass.
    pub enforce_hard_limit: bool,
    pub timeout: Option<Duration>,
    /// For a silent log.
    pub log_timeout: Option<Duration>,
    /// These two count only where they are below the host's.
    pub max_tasks: Option<u32>,
    pub log_limit: Option<Bytes>,
    pub ignore_nimby: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// For the shell, or a script that starts with `#!`.
    Text(String),
    /// A program and its arguments.
    Words(Vec<String>),
}

impl Default for Command {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Command {
    fn parts(&self) -> &[String] {
        match self {
            Self::Text(text) => slice::from_ref(text),
            Self::Words(words) => words,
        }
    }

    pub fn excerpt(&self, limit: usize) -> String {
        match self {
            Self::Text(text) => excerpt(text, limit),
            Self::Words(words) => excerpt(&command_line(words), limit),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RequestedEnvironment {
    /// Variables that the host's `pass-env` and `set-env` override.
    pub defaults: BTreeMap<String, String>,
    /// Variables that override those.
    pub overrides: BTreeMap<String, String>,
    /// A `PATH` among the overrides is added to the end of the host's, and does not replace it.
    pub appends_path: bool,
    /// Variables that tell the frame what it was assigned. They override all others.
    pub assigned: BTreeMap<String, Assigned>,
}

impl RequestedEnvironment {
    /// The variables of `env` to which the host has added nothing.
    pub fn names_unchanged_in(&self, env: &BTreeMap<String, String>) -> BTreeSet<String> {
        let requested = self.defaults.iter().chain(&self.overrides);
        let unchanged = requested.filter(|(name, value)| env.get(*name) == Some(value));
        unchanged.map(|(name, _)| name.clone()).collect()
    }
}

/// What is wrong with a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidRequest {
    #[error("{0} is longer than {MAX_NAME} bytes")]
    TooLong(&'static str),
    #[error("{0} has a NUL character in it")]
    Nul(&'static str),
    #[error("frame_id is empty, so nothing could ever kill this frame")]
    NoFrameId,
    #[error(
        "variable {0:?} cannot be set: a name may not be empty or hold \"=\", and nothing may hold NUL"
    )]
    Variable(String),
    #[error("{0}")]
    LokiUrl(String),
    #[error(transparent)]
    Image(#[from] NoImage),
}

/// Why a host has no image for a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoImage {
    #[error("{0:?} is not an image's name, such as registry.example.com/render/rocky9:2026")]
    Malformed(String),
    #[error("this host does not allow the image {0}; its `allow-images` would")]
    NotAllowed(String),
    #[error("this host has no image for the os {wanted:?}; it offers {offered}")]
    UnknownOs { wanted: String, offered: String },
}

impl LaunchRequest {
    pub fn check(&self) -> Result<(), InvalidRequest> {
        let none = String::new();
        let names = [
            ("frame_id", &self.key.frame_id),
            ("resource_id", &self.key.resource_id),
            ("job_id", &self.job_id),
            ("layer_id", &self.layer_id),
            ("layer_name", &self.layer_name),
            ("job_name", &self.job_name),
            ("frame_name", &self.frame_name),
            ("user_name", &self.user_name),
            ("show", &self.show),
            ("shot", &self.shot),
            ("loki_url", self.loki_url.as_ref().unwrap_or(&none)),
            ("image", self.image.as_ref().unwrap_or(&none)),
        ];
        if let Some((field, _)) = names.iter().find(|(_, name)| name.len() > MAX_NAME) {
            return Err(InvalidRequest::TooLong(field));
        }
        let mut texts =
            names.into_iter().chain(self.command.parts().iter().map(|part| ("command", part)));
        if let Some((field, _)) = texts.find(|(_, text)| text.contains('\0')) {
            return Err(InvalidRequest::Nul(field));
        }
        if self.key.frame_id.is_empty() {
            return Err(InvalidRequest::NoFrameId);
        }
        let RequestedEnvironment { overrides, defaults, assigned, .. } = &self.environment;
        let given = overrides.iter().chain(defaults).map(|(name, value)| (name, value.as_str()));
        for (name, value) in given.chain(assigned.keys().map(|name| (name, ""))) {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(InvalidRequest::Variable(excerpt(name, 200)));
            }
        }
        Ok(())
    }
}
