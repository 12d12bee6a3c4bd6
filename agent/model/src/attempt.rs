//! One attempt, from its acceptance until it is forgotten.

use std::sync::{Arc, LazyLock};

use framewarden_supervisor::{AttemptId, Bytes, Outcome, Stage, Status, Usage};
use serde::{Deserialize, Serialize};

use crate::{Key, Launch, Resources};

#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub launch: Arc<Launch>,
    pub phase: Phase,
    pub note: Note,
    /// As last measured.
    pub gpu_memory: Bytes,
    /// The table's revision when this last changed.
    pub revision: u64,
    /// Its state, and the table's revision when it entered that. The table sets it.
    pub entered: Option<(FrameState, u64)>,
    /// It has been preparing for so long that its start-up slot counts only against its own job.
    pub(crate) is_slow_to_start: bool,
}

/// In order. To a scheduler, a frame is running in the first two and gone in the others.
#[derive(Clone, Debug)]
pub enum Phase {
    /// For a start-up slot, or for resources that housekeeping holds.
    Waiting,
    Supervised(Box<Status>),
    Housekeeping(Arc<Outcome>),
    Finished(Arc<Outcome>),
}

/// A frame's state as people see it: its phase, and its keeper's stage within that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameState {
    Waiting,
    Preparing,
    Running,
    Ending,
    /// Its tree has survived SIGKILL past the deadline.
    Stuck,
    Housekeeping,
    Finished,
}

/// What a restart must not forget, besides the launch and the outcome. It is stored in the state
/// directory, so a field is never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    #[serde(rename = "report")]
    pub delivery: Delivery,
    /// Start times of launches that were taken for repeats of this one.
    pub(crate) aliases: Vec<i64>,
    /// What was given back, and the ids of the requests that did it.
    pub(crate) released: Resources,
    pub(crate) releases: Vec<String>,
    /// It has had its housekeeping, or never held anything to clean up after.
    pub is_housekept: bool,
    /// The agent measures this, and not the keeper, so it is in no outcome.
    pub peak_gpu_memory: Bytes,
}

/// How far a completion has come, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    #[default]
    Unsent,
    /// The scheduler may have it.
    Sent,
    /// Acknowledged, or superseded by a retry.
    Settled,
}

impl Attempt {
    pub fn new(id: AttemptId, launch: Arc<Launch>, phase: Phase, note: Note) -> Self {
        Self {
            id,
            launch,
            phase,
            note,
            gpu_memory: Bytes::ZERO,
            revision: 0,
            entered: None,
            is_slow_to_start: false,
        }
    }

    pub(crate) fn state(&self, is_stuck: bool) -> FrameState {
        match &self.phase {
            Phase::Waiting => FrameState::Waiting,
            Phase::Supervised(_) if is_stuck => FrameState::Stuck,
            Phase::Supervised(status) => match status.stage {
                Stage::Preparing => FrameState::Preparing,
                Stage::Running => FrameState::Running,
                _ => FrameState::Ending,
            },
            Phase::Housekeeping(_) => FrameState::Housekeeping,
            Phase::Finished(_) => FrameState::Finished,
        }
    }

    pub fn is_live(&self) -> bool {
        self.outcome().is_none()
    }

    pub fn status(&self) -> Option<&Status> {
        match &self.phase {
            Phase::Supervised(status) => Some(status),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<&Arc<Outcome>> {
        match &self.phase {
            Phase::Waiting | Phase::Supervised(_) => None,
            Phase::Housekeeping(outcome) | Phase::Finished(outcome) => Some(outcome),
        }
    }

    pub fn usage(&self) -> &Usage {
        static NONE: LazyLock<Usage> = LazyLock::new(Usage::default);
        match &self.phase {
            Phase::Waiting => &NONE,
            Phase::Supervised(status) => &status.usage,
            Phase::Housekeeping(outcome) | Phase::Finished(outcome) => &outcome.usage,
        }
    }

    /// What counts against its reservation: memory and swap together.
    pub fn used_memory(&self) -> Bytes {
        self.usage().rss + self.usage().swap
    }

    /// The reservation, less what was given back.
    pub fn reservation(&self) -> Resources {
        self.launch.resources() - self.note.released
    }

    /// Those of the cores that it has not given back, even in part.
    pub(crate) fn held_cpus(&self) -> impl Iterator<Item = u32> {
        let whole = self.reservation().cores.hundredths().unsigned_abs() / 100;
        self.launch.assignment.cores.iter().take(whole as usize).flatten().copied()
    }

    pub(crate) fn held_gpus(&self) -> impl Iterator<Item = u32> {
        self.launch.assignment.gpus.iter().take(self.reservation().gpus as usize).copied()
    }

    /// `None` if it was launched without one.
    pub fn reserved_memory(&self) -> Option<Bytes> {
        self.launch.reserved_memory.map(|_| self.reservation().memory)
    }

    /// The latest start time that names it.
    pub(crate) fn last_start_time(&self) -> i64 {
        self.note.aliases.iter().copied().fold(self.launch.key.start_time, i64::max)
    }

    pub fn is_named_by(&self, key: &Key) -> bool {
        let own = &self.launch.key;
        own == key || own.has_ids_of(key) && self.note.aliases.contains(&key.start_time)
    }
}
