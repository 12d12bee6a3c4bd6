//! What the table is often asked, kept up to date so that no answer takes a scan.

use std::collections::{BTreeMap, BTreeSet};

use framewarden_supervisor::{AttemptId, Stage};

use crate::{Attempt, Delivery, Phase};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Index {
    pub(super) by_frame_id: ByName,
    pub(super) by_resource_id: ByName,
    pub(super) by_revision: BTreeMap<u64, AttemptId>,
    /// By the revision at which each entered its state.
    pub(super) by_state_revision: BTreeMap<u64, AttemptId>,
    /// Finished and reported, by revision.
    pub(super) done: BTreeMap<u64, AttemptId>,
    pub(super) live: BTreeSet<AttemptId>,
    /// Those that hold a start-up slot.
    pub(super) starting: usize,
    /// Those that hold one only against their own jobs.
    pub(super) slow_starting: BTreeSet<AttemptId>,
    pub(super) undelivered: usize,
    /// Of the live ones, in bytes. It is wide, so that what was added can be taken off exactly.
    pub(super) memory: u128,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct ByName(BTreeMap<String, BTreeSet<AttemptId>>);

impl ByName {
    pub(super) fn get(&self, name: &str) -> impl Iterator<Item = AttemptId> + use<'_> {
        self.0.get(name).into_iter().flatten().copied()
    }

    fn insert(&mut self, name: &str, id: AttemptId) {
        self.0.entry(name.into()).or_default().insert(id);
    }

    fn remove(&mut self, name: &str, id: AttemptId) {
        if self.0.get_mut(name).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.0.remove(name);
        }
    }
}

impl Index {
    pub(super) fn insert(&mut self, frame: &Attempt) {
        self.by_frame_id.insert(&frame.launch.key.frame_id, frame.id);
        self.by_resource_id.insert(&frame.launch.key.resource_id, frame.id);
        self.count(frame);
    }

    pub(super) fn remove(&mut self, frame: &Attempt) {
        self.discount(frame);
        self.by_frame_id.remove(&frame.launch.key.frame_id, frame.id);
        self.by_resource_id.remove(&frame.launch.key.resource_id, frame.id);
    }

    /// After a frame has changed.
    pub(super) fn count(&mut self, frame: &Attempt) {
        self.by_revision.insert(frame.revision, frame.id);
        self.by_state_revision.extend(frame.entered.map(|(_, revision)| (revision, frame.id)));
        if frame.is_live() {
            self.live.insert(frame.id);
            self.memory += u128::from(frame.usage().rss.0);
        } else if matches!(frame.phase, Phase::Finished(_)) && !is_undelivered(frame) {
            self.done.insert(frame.revision, frame.id);
        }
        match is_starting(frame) {
            true if frame.is_slow_to_start => _ = self.slow_starting.insert(frame.id),
            is_starting => self.starting += usize::from(is_starting),
        }
        self.undelivered += usize::from(is_undelivered(frame));
    }

    /// Before a frame changes.
    pub(super) fn discount(&mut self, frame: &Attempt) {
        self.by_revision.remove(&frame.revision);
        self.done.remove(&frame.revision);
        if let Some((_, revision)) = frame.entered {
            self.by_state_revision.remove(&revision);
        }
        if self.live.remove(&frame.id) {
            self.memory -= u128::from(frame.usage().rss.0);
        }
        if !self.slow_starting.remove(&frame.id) {
            self.starting -= usize::from(is_starting(frame));
        }
        self.undelivered -= usize::from(is_undelivered(frame));
    }
}

fn is_starting(frame: &Attempt) -> bool {
    frame.status().is_some_and(|status| status.stage == Stage::Preparing)
}

fn is_undelivered(frame: &Attempt) -> bool {
    !frame.is_live() && frame.note.delivery < Delivery::Settled
}
