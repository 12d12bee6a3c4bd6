use std::path::PathBuf;

use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};

use crate::{config::MemoryExit, units::Cores};

/// How a scheduler names one attempt. It reuses both ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// What the agent keeps of a launch request. It is stored in the state directory, so a field is
/// never renamed, and a new one has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) key: Key,
    /// Orders the attempts of this state directory, whatever the clock does.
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
    pub(crate) reserved_memory: Option<Bytes>,
    pub(crate) soft_limit: Option<Bytes>,
    pub(crate) hard_limit: Option<Bytes>,
    pub(crate) enforced_limit: Option<Bytes>,
    pub(crate) ignore_nimby: bool,
    /// These three are as they were at launch, so that the log and the report agree.
    pub(crate) host_name: String,
    pub(crate) memory_exit: MemoryExit,
    pub(crate) free_retry_within_reservation: bool,
}

impl Launch {
    /// As in the log's file name.
    pub(crate) fn title(&self) -> String {
        crate::text::printable(&format!("{}.{}", self.job_name, self.frame_name))
    }
}
