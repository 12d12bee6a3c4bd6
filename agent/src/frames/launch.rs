use std::path::PathBuf;

use framewarden_proto::v1;
use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};

use super::{Assignment, Resources};
use crate::{config::MemoryExit, units::Cores};

/// Of an id, or of a job's, a frame's or a user's name.
pub(crate) const LONGEST_NAME: usize = 1024;

/// How a scheduler names one attempt. It reuses both ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) resource_id: String,
    pub(crate) frame_id: String,
    /// Epoch milliseconds, by the scheduler's clock.
    pub(crate) start_time: i64,
}

impl Key {
    pub(crate) fn has_ids_of(&self, other: &Self) -> bool {
        self.resource_id == other.resource_id && self.frame_id == other.frame_id
    }
}

impl From<Key> for v1::AttemptKey {
    fn from(Key { resource_id, frame_id, start_time }: Key) -> Self {
        Self { resource_id, frame_id, dispatch_time_ms: start_time }
    }
}

impl TryFrom<v1::AttemptKey> for Key {
    type Error = String;
    fn try_from(key: v1::AttemptKey) -> Result<Self, String> {
        if key.frame_id.is_empty() || key.frame_id.len().max(key.resource_id.len()) > LONGEST_NAME {
            return Err(format!(
                "an attempt needs a frame id, and ids of at most {LONGEST_NAME} bytes"
            ));
        }
        Ok(Self {
            resource_id: key.resource_id,
            frame_id: key.frame_id,
            start_time: key.dispatch_time_ms,
        })
    }
}

/// What an attempt in the state directory is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Frame(Box<Launch>),
    /// With the id of the frame's attempt.
    Housekeeping {
        frame: String,
    },
}

/// What the agent keeps of a launch request. It is stored in the state directory, so a field is
/// never renamed, and a new one has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) key: Key,
    /// Orders the attempts of this agent.
    pub(crate) sequence: u64,
    pub(crate) job_id: String,
    pub(crate) job_name: String,
    pub(crate) layer_id: String,
    pub(crate) frame_name: String,
    pub(crate) user_name: String,
    pub(crate) show: String,
    pub(crate) shot: String,
    /// The start of it, for display.
    pub(crate) command: String,
    pub(crate) log_path: PathBuf,
    pub(crate) cores: Cores,
    pub(crate) gpus: u32,
    #[serde(default)]
    pub(crate) assignment: Assignment,
    pub(crate) reserved_memory: Option<Bytes>,
    pub(crate) soft_limit: Option<Bytes>,
    pub(crate) hard_limit: Option<Bytes>,
    pub(crate) enforced_limit: Option<Bytes>,
    pub(crate) ignore_nimby: bool,
    /// The frame's own secret, with which it may release from its reservation.
    pub(crate) token: String,
    /// These three are as they were at launch, so that the log and the report agree.
    pub(crate) host_name: String,
    pub(crate) memory_exit: MemoryExit,
    pub(crate) free_retry_within_reservation: bool,
    /// Takes the place of `log_path`.
    #[serde(default)]
    pub(crate) loki_url: Option<String>,
    #[serde(default)]
    pub(crate) exit_rules: Vec<crate::opencue::ExitRule>,
}

impl Launch {
    pub(crate) fn resources(&self) -> Resources {
        Resources {
            cores: self.cores,
            gpus: self.gpus,
            memory: self.reserved_memory.unwrap_or_default(),
        }
    }

    /// As in the log's file name.
    pub(crate) fn title(&self) -> String {
        crate::text::printable(&format!("{}.{}", self.job_name, self.frame_name))
    }
}
