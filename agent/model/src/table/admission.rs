//! Which launches get in, and which reservations a scheduler no longer stands behind.
//!
//! A scheduler reuses a frame's ids, and stamps each copy of a launch with a new start time. So a
//! launch that has the ids of a known attempt is:
//!
//! | If its start time is | And that attempt's completion is | It is |
//! |---|---|---|
//! | The same, or earlier | Anything | A repeat |
//! | Later | Unsent | A repeat. Its time becomes an *alias* of the attempt |
//! | Later | Sent | A retry, which supersedes that completion |
//! | Later | Settled | A retry |
//!
//! A caller that watches for the ending names each attempt by a key of its own, and repeats it exactly.

use std::{collections::HashSet, sync::Arc};

use framewarden_supervisor::{AttemptId, Bytes};

use super::Table;
use crate::{
    Attempt, Delivery, Key, Launch, Note, Phase, Resources,
    memory::gate::{Layers, Shortfall, Verdict},
    units::Cores,
};

/// How many other start times are remembered for one attempt.
const MAX_ALIASES: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// The launch names this attempt, which we already have.
    Repeat(AttemptId),
    New {
        /// An earlier attempt whose completion must not be delivered, since it would end this one.
        supersedes: Option<AttemptId>,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this attempt was killed before its launch arrived")]
    Cancelled,
    #[error("the key {0:?} is that of another request; choose a new key for each attempt")]
    KeyTaken(String),
    #[error("this frame is already running here under resource {0:?}")]
    Duplicate(String),
    #[error("the host takes no frames now: {0}")]
    Held(String),
    #[error("the frame needs {wanted}, and the host has {free} free ({locked} cores are locked)")]
    NoRoom { wanted: Resources, free: Resources, locked: Cores },
    #[error(
        "the frame needs {wanted}, and the host has {total} in all; ask for less, or use another host"
    )]
    TooLarge { wanted: Resources, total: Resources },
    #[error(transparent)]
    NoMemory(Shortfall),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "a scheduler of epoch {current} has taken this agent over from the caller's epoch {theirs}"
)]
pub struct Replaced {
    current: u64,
    theirs: u64,
}

impl Table {
    /// Every reservation so far has a sequence number up to this, and every later one a higher.
    pub fn fence(&self) -> u64 {
        self.last_sequence
    }

    /// The clock keeps the numbers rising across a restart that finds no records.
    pub fn next_sequence(&self, unix_micros: u64) -> u64 {
        self.last_sequence.saturating_add(1).max(unix_micros)
    }

    /// Only OpenCue's launches have a layer's id. `room` is what frames may hold together.
    pub fn judge_memory(&self, layer_id: &str, room: Option<Bytes>) -> Verdict {
        let Some(room) = room.filter(|_| !layer_id.is_empty()) else { return Verdict::Fits };
        // Only these count, and the history may hold a thousand frames of others.
        let running: HashSet<_> = self.live().map(|frame| &*frame.launch.layer_id).collect();
        if running.is_empty() {
            return Verdict::Fits;
        }
        let counts = |layer: &str| layer == layer_id || running.contains(layer);
        let attempts = self.changed_since(0, true).map(|(_, frame)| frame);
        Layers::of(attempts.filter(|frame| counts(&frame.launch.layer_id))).judge(layer_id, room)
    }

    /// Enters a new attempt as waiting and promises it its resources, or says why not.
    pub fn admit(
        &mut self,
        id: AttemptId,
        launch: Arc<Launch>,
        memory: Verdict,
    ) -> Result<Admission, Refusal> {
        let key = &launch.key;
        if launch.is_watched()
            && self
                .launched_with(&key.resource_id)
                .is_some_and(|known| known.launch.reporting != launch.reporting)
        {
            return Err(Refusal::KeyTaken(key.resource_id.clone()));
        }
        if let Some(known) = self.named_by(key) {
            return Ok(Admission::Repeat(known.id));
        }
        if let Some(earlier) = self.host.recall(&launch) {
            return Ok(Admission::Repeat(earlier));
        }
        let by_key_alone = Key { frame_id: key.resource_id.clone(), ..key.clone() };
        if self.host.is_cancelled(key)
            || launch.is_watched() && self.host.is_cancelled(&by_key_alone)
        {
            return Err(Refusal::Cancelled);
        }
        let with_same_ids =
            self.attempts_of(&key.frame_id).filter(|frame| frame.launch.key.has_ids_of(key));
        let latest = with_same_ids.max_by_key(|frame| frame.launch.sequence);
        // The network can deliver a launch after the scheduler's second copy of it.
        if let Some(resent) = latest.filter(|frame| frame.launch.key.start_time > key.start_time) {
            return Ok(Admission::Repeat(resent.id));
        }
        let supersedes = match latest.map(|frame| (frame.id, frame.note.delivery)) {
            // The scheduler cannot know that it ended, so this is no retry.
            Some((current, Delivery::Unsent)) => {
                self.change(current, |frame| {
                    frame.note.aliases.insert(0, key.start_time);
                    frame.note.aliases.truncate(MAX_ALIASES);
                });
                return Ok(Admission::Repeat(current));
            }
            Some((earlier, Delivery::Sent)) => Some(earlier),
            Some((_, Delivery::Settled)) | None => None,
        };
        if let Some(running) = self.live_frame(&key.frame_id) {
            return Err(Refusal::Duplicate(running.launch.key.resource_id.clone()));
        }
        let [wanted, free, total] =
            [launch.resources(), self.ledger.promisable(), self.ledger.total()]
                .map(Resources::without_memory);
        let most = Resources { gpus: self.most_gpus.unwrap_or(u32::MAX), ..total };
        // OpenCue has one answer for a host that is full and for one that is too small.
        if launch.is_watched() && !wanted.fits_in(most) {
            return Err(Refusal::TooLarge { wanted, total });
        }
        if let Some(hold) = self.holds().find(|hold| hold.keeps_out(&launch)) {
            return Err(Refusal::Held(hold.to_string()));
        }
        if !wanted.fits_in(free) {
            return Err(Refusal::NoRoom { wanted, free, locked: self.ledger.locked() });
        }
        if let Verdict::TooLarge(shortfall) = memory {
            return Err(Refusal::NoMemory(shortfall));
        }
        self.insert(Attempt::new(id, launch, Phase::Waiting, Note::default()));
        Ok(Admission::New { supersedes })
    }

    /// The live attempts from before `fence` that are not in `keep`.
    pub fn reconcile(
        &mut self,
        epoch: u64,
        fence: u64,
        keep: &[Key],
    ) -> Result<Vec<AttemptId>, Replaced> {
        if epoch < self.host.scheduler_epoch {
            return Err(Replaced { current: self.host.scheduler_epoch, theirs: epoch });
        }
        self.host.scheduler_epoch = epoch;
        let named = keep.iter().flat_map(|key| self.all_named_by(key));
        let kept: HashSet<_> = named.map(|frame| frame.id).collect();
        let earlier = self.live().filter(|frame| frame.launch.sequence <= fence);
        Ok(earlier.map(|frame| frame.id).filter(|id| !kept.contains(id)).collect())
    }
}
