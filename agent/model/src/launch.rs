//! What is kept of a launch, in memory and in the state directory.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use framewarden_supervisor::{Bytes, Spec};
use serde::{Deserialize, Serialize};

use crate::{
    Assignment, ExitRule, ProgressPattern, Resources,
    text::{self, printable},
    units::Cores,
};

/// Of an id, or of a job's, a frame's or a user's name.
pub const MAX_NAME: usize = 1024;
/// Of a label's name and value together.
pub const MAX_LABEL: usize = 256;

/// The label that gives the numbers of a chunk, as a range.
pub const FRAMES_LABEL: &str = "frames";
/// The label of a launch whose memory reservation is its scheduler's forecast, and no user's figure.
pub const FORECAST_LABEL: &str = "forecast";

/// What a frame needs to call its agent: where that is, and proof of which frame is calling.
pub const AGENT_VARIABLE: &str = "FRAMEWARDEN_AGENT";
pub const TOKEN_VARIABLE: &str = "FRAMEWARDEN_TOKEN";

/// How a scheduler names one attempt. It reuses both ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub resource_id: String,
    pub frame_id: String,
    /// Epoch milliseconds, by the scheduler's clock.
    pub start_time: i64,
}

impl Key {
    pub fn has_ids_of(&self, other: &Self) -> bool {
        self.resource_id == other.resource_id && self.frame_id == other.frame_id
    }
}

/// How a memory kill is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryExit {
    /// As a status, which an adapter may turn into a signal for a scheduler that needs that.
    #[default]
    Auto,
    Status,
    Signal,
}

/// How an attempt's ending reaches whoever launched it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reporting {
    /// The agent sends it to its scheduler.
    #[default]
    Pushed,
    /// A caller watches for it, and acknowledges it. The resource id alone names the attempt.
    Watched {
        /// Tells a repeat from another request under the same name.
        request_digest: String,
    },
}

/// What the agent keeps of a launch request. It is stored in the state directory, so a field is
/// never renamed, and a new one has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub key: Key,
    /// Orders the attempts of this agent.
    pub sequence: u64,
    pub job_id: String,
    pub job_name: String,
    pub layer_id: String,
    pub frame_name: String,
    pub user_name: String,
    pub show: String,
    pub shot: String,
    /// The start of it, for display.
    pub command: String,
    pub log_path: PathBuf,
    pub cores: Cores,
    pub gpus: u32,
    pub assignment: Assignment,
    pub reserved_memory: Option<Bytes>,
    pub soft_limit: Option<Bytes>,
    pub hard_limit: Option<Bytes>,
    pub enforced_limit: Option<Bytes>,
    pub ignore_nimby: bool,
    /// The frame's own secret, with which it may release from its reservation.
    pub token: String,
    /// These three are as they were at launch, so that the log and the report agree.
    pub host_name: String,
    pub memory_exit: MemoryExit,
    pub free_retry_within_reservation: bool,
    /// Takes the place of `log_path`.
    pub loki_url: Option<String>,
    pub loki_tenant: Option<String>,
    pub exit_rules: Vec<ExitRule>,
    /// Those whose values came with the request. Any other may be a secret of the host's.
    #[serde(default)]
    pub requested_variables: BTreeSet<String>,
    #[serde(default)]
    pub layer_name: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub reporting: Reporting,
    /// The spec's program and arguments are the request's own, with no shell between.
    #[serde(default)]
    pub is_run_directly: bool,
    #[serde(default)]
    pub progress_patterns: Vec<ProgressPattern>,
    pub image: Option<String>,
}

impl Launch {
    pub fn resources(&self) -> Resources {
        Resources {
            cores: self.cores,
            gpus: self.gpus,
            memory: self.reserved_memory.unwrap_or_default(),
        }
    }

    /// What frames have in common that wait for the same things to start. Not every launch names its job.
    pub(crate) fn job(&self) -> (&str, &str, Option<&Path>) {
        (&self.job_name, &self.user_name, self.log_path.parent())
    }

    /// What the agent keeps in memory. Only the keeper needs the variables, which may be megabytes.
    pub fn without_variables(self) -> Self {
        Self { requested_variables: BTreeSet::new(), ..self }
    }

    pub fn is_watched(&self) -> bool {
        self.reporting != Reporting::Pushed
    }

    /// The whole command, which only the spec keeps.
    pub fn whole_command(&self, spec: &Spec) -> String {
        if self.is_run_directly {
            let program = spec.program.to_string_lossy().into();
            return text::command_line(&[&[program], &spec.args[..]].concat());
        }
        spec.script.as_ref().or(spec.args.last()).cloned().unwrap_or_default()
    }

    /// As in the log's file name.
    pub fn title(&self) -> String {
        printable(&format!("{}.{}", self.job_name, self.frame_name))
    }
}
