//! One attempt, from its acceptance until it is forgotten.

use std::sync::{Arc, LazyLock};

use framewarden_supervisor::{AttemptId, Bytes, Outcome, Stage, Status, Usage};
use serde::{Deserialize, Serialize};

use super::{Key, Launch, Resources};

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) id: AttemptId,
    pub(crate) launch: Arc<Launch>,
    pub(crate) phase: Phase,
    pub(crate) note: Note,
    /// As last measured.
    pub(crate) gpu_memory: Bytes,
    /// The table's revision when this last changed.
    pub(crate) revision: u64,
    /// Its state, and the table's revision when it entered that. The table sets it.
    pub(crate) entered: Option<(FrameState, u64)>,
    /// It has been preparing for so long that its start-up slot counts only against its own job.
    pub(super) is_slow_to_start: bool,
}

/// In order. To a scheduler, a frame is running in the first two and gone in the others.
#[derive(Clone, Debug)]
pub(crate) enum Phase {
    /// For a start-up slot, or for resources that housekeeping holds.
    Waiting,
    Supervised(Box<Status>),
    Housekeeping(Arc<Outcome>),
    Finished(Arc<Outcome>),
}

/// A frame's state as people see it: its phase, and its keeper's stage within that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FrameState {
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
pub(crate) struct Note {
    #[serde(rename = "report")]
    pub(crate) delivery: Delivery,
    /// Start times of launches that were taken for repeats of this one.
    pub(super) aliases: Vec<i64>,
    /// What was given back, and the ids of the requests that did it.
    pub(super) released: Resources,
    pub(super) releases: Vec<String>,
    /// It has had its housekeeping, or never held anything to clean up after.
    pub(crate) is_housekept: bool,
    /// The agent measures this, and not the keeper, so it is in no outcome.
    pub(crate) peak_gpu_memory: Bytes,
}

/// How far a completion has come, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Delivery {
    #[default]
    Unsent,
    /// The scheduler may have it.
    Sent,
    /// Acknowledged, or superseded by a retry.
    Settled,
}

impl Frame {
    pub(crate) fn new(id: AttemptId, launch: Arc<Launch>, phase: Phase, note: Note) -> Self {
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

    pub(super) fn state(&self, is_stuck: bool) -> FrameState {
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

    pub(crate) fn is_live(&self) -> bool {
        self.outcome().is_none()
    }

    pub(crate) fn status(&self) -> Option<&Status> {
        match &self.phase {
            Phase::Supervised(status) => Some(status),
            _ => None,
        }
    }

    pub(crate) fn outcome(&self) -> Option<&Arc<Outcome>> {
        match &self.phase {
            Phase::Waiting | Phase::Supervised(_) => None,
            Phase::Housekeeping(outcome) | Phase::Finished(outcome) => Some(outcome),
        }
    }

    pub(crate) fn usage(&self) -> &Usage {
        static NONE: LazyLock<Usage> = LazyLock::new(Usage::default);
        match &self.phase {
            Phase::Waiting => &NONE,
            Phase::Supervised(status) => &status.usage,
            Phase::Housekeeping(outcome) | Phase::Finished(outcome) => &outcome.usage,
        }
    }

    /// What counts against its reservation: memory and swap together.
    pub(crate) fn used_memory(&self) -> Bytes {
        self.usage().rss + self.usage().swap
    }

    /// The reservation, less what was given back.
    pub(crate) fn reservation(&self) -> Resources {
        self.launch.resources() - self.note.released
    }

    /// Those of the cores that it has not given back, even in part.
    pub(super) fn held_cpus(&self) -> impl Iterator<Item = u32> {
        let whole = self.reservation().cores.hundredths().unsigned_abs() / 100;
        self.launch.assignment.cores.iter().take(whole as usize).flatten().copied()
    }

    pub(super) fn held_gpus(&self) -> impl Iterator<Item = u32> {
        self.launch.assignment.gpus.iter().take(self.reservation().gpus as usize).copied()
    }

    /// `None` if it was launched without one.
    pub(crate) fn reserved_memory(&self) -> Option<Bytes> {
        self.launch.reserved_memory.map(|_| self.reservation().memory)
    }

    /// The latest start time that names it.
    pub(super) fn last_start_time(&self) -> i64 {
        self.note.aliases.iter().copied().fold(self.launch.key.start_time, i64::max)
    }

    pub(crate) fn is_named_by(&self, key: &Key) -> bool {
        let own = &self.launch.key;
        own == key || own.has_ids_of(key) && self.note.aliases.contains(&key.start_time)
    }
}
