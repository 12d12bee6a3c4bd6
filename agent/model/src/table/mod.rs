//! Every attempt that the agent knows, and the rules for moving one along.

mod admission;
mod hardware;
mod index;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    sync::Arc,
};

use framewarden_supervisor::{
    AttemptId, Bytes, Kill, Outcome, Stage, Status, host::Holder, pressure::Reading,
};
use index::Index;

use crate::{
    Attempt, Delivery, Desktop, FrameState, Gpu, Hold, HoldKind, HostState, Key, Ledger,
    PendingShutdown, Phase, Resources, ledger::ReservationState,
};

pub use admission::{Admission, Refusal, Replaced};

/// How many attempts may be unfinished or unreported at once: a tenth of a core each, on 1,000 cores.
const MAX_OPEN: usize = 10_000;
/// How many finished attempts are known for repeats, however small `history` is.
pub const MIN_REMEMBERED: usize = 500;
/// How many releases one attempt may make. Each is remembered, so that it is never made twice.
const MAX_RELEASES: usize = 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a frame can release at most {MAX_RELEASES} times; release more at a time")]
pub struct TooManyReleases;

#[derive(Debug)]
pub struct Table {
    pub ledger: Ledger,
    pub host: HostState,
    /// Without one, every ending is for a caller to acknowledge.
    pub has_scheduler: bool,
    /// The reading that shows the host to be under pressure, while it is.
    pub pressure: Option<Reading>,
    /// What has the memory then, if that is no frame.
    pub memory_holders: Vec<Holder>,
    pub shutdown: Option<PendingShutdown>,
    pub desktop: Desktop,
    /// The holds of the health checks that are failing.
    pub faults: BTreeMap<HoldKind, Hold>,
    /// Those on offer that the driver shows, as last read.
    pub gpus: Vec<Gpu>,
    /// How many it offers when none is withdrawn. `None` while their driver has yet to answer.
    pub most_gpus: Option<u32>,
    /// A hash table would double as attempts come and go, and never shrink.
    frames: BTreeMap<AttemptId, Box<Attempt>>,
    index: Index,
    /// The waiting attempts that may start, oldest first.
    queue: VecDeque<AttemptId>,
    /// Live attempts whose trees have survived SIGKILL past the deadline.
    stuck: BTreeSet<AttemptId>,
    start_up_slots: usize,
    max_open: usize,
    last_sequence: u64,
    revision: u64,
}

impl Table {
    pub fn new(total: Resources, start_up_slots: usize, host: HostState) -> Self {
        Self {
            ledger: Ledger::new(total),
            host,
            has_scheduler: true,
            pressure: None,
            memory_holders: Vec::new(),
            shutdown: None,
            desktop: Desktop::Unwatched,
            faults: BTreeMap::new(),
            gpus: Vec::new(),
            most_gpus: None,
            frames: BTreeMap::new(),
            index: Index::default(),
            queue: VecDeque::new(),
            stuck: BTreeSet::new(),
            start_up_slots,
            max_open: MAX_OPEN,
            last_sequence: 0,
            revision: 0,
        }
    }

    /// Each running attempt takes a descriptor. Half are kept for connections, and a sixteenth for all else.
    pub fn within_descriptors(self, descriptors: usize) -> Self {
        Self { max_open: MAX_OPEN.min((descriptors - descriptors / 8) / 2), ..self }
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn get(&self, id: AttemptId) -> Option<&Attempt> {
        self.frames.get(&id).map(Box::as_ref)
    }

    pub fn count(&self) -> usize {
        self.frames.len()
    }

    /// In no order.
    pub fn frames(&self) -> impl Iterator<Item = &Attempt> {
        self.frames.values().map(Box::as_ref)
    }

    pub fn live(&self) -> impl Iterator<Item = &Attempt> {
        self.index.live.iter().filter_map(|id| self.get(*id))
    }

    /// The live frames that the scheduler launched. It would kill any other that it heard of.
    pub fn live_for_scheduler(&self) -> impl Iterator<Item = &Attempt> {
        self.live().filter(|frame| !frame.launch.is_watched())
    }

    pub fn live_ids(&self) -> Vec<AttemptId> {
        self.index.live.iter().copied().collect()
    }

    pub fn is_live(&self, id: AttemptId) -> bool {
        self.index.live.contains(&id)
    }

    pub fn is_waiting(&self, id: AttemptId) -> bool {
        self.get(id).is_some_and(|frame| matches!(frame.phase, Phase::Waiting))
    }

    pub fn is_in_housekeeping(&self, id: AttemptId) -> bool {
        self.get(id).is_some_and(|frame| matches!(frame.phase, Phase::Housekeeping(_)))
    }

    /// Each with the revision of its last change, in that order. `of_state` counts no other change.
    pub fn changed_since(
        &self,
        revision: u64,
        of_state: bool,
    ) -> impl Iterator<Item = (u64, &Attempt)> {
        let index = if of_state { &self.index.by_state_revision } else { &self.index.by_revision };
        let later = index.range((Bound::Excluded(revision), Bound::Unbounded));
        later.filter_map(|(revision, id)| Some((*revision, self.get(*id)?)))
    }

    fn attempts_of(&self, frame_id: &str) -> impl Iterator<Item = &Attempt> + use<'_> {
        self.index.by_frame_id.get(frame_id).filter_map(|id| self.get(id))
    }

    /// There is at most one.
    pub fn live_frame(&self, frame_id: &str) -> Option<&Attempt> {
        self.attempts_of(frame_id).find(|frame| frame.is_live())
    }

    pub fn named_by(&self, key: &Key) -> Option<&Attempt> {
        self.all_named_by(key).next()
    }

    /// A watching caller may give its key for both ids, whatever the frame id is.
    fn all_named_by<'a>(&'a self, key: &Key) -> impl Iterator<Item = &'a Attempt> {
        let named = self.attempts_of(&key.frame_id).filter(|frame| frame.is_named_by(key));
        let mut named = named.peekable();
        let is_key_alone = key.frame_id == key.resource_id && key.start_time == 0;
        let by_key =
            (is_key_alone && named.peek().is_none()).then(|| self.launched_with(&key.resource_id));
        named.chain(by_key.flatten())
    }

    /// The attempt that a watching caller launched with this key.
    pub fn launched_with(&self, key: &str) -> Option<&Attempt> {
        let mut named = self.index.by_resource_id.get(key).filter_map(|id| self.get(id));
        named.find(|frame| frame.launch.is_watched())
    }

    pub fn queued(&self) -> Vec<AttemptId> {
        self.queue.iter().copied().collect()
    }

    pub fn memory_in_use(&self) -> Bytes {
        Bytes(self.index.memory.try_into().unwrap_or(u64::MAX))
    }

    pub fn undelivered(&self) -> usize {
        self.index.undelivered
    }

    pub fn is_drained_and_idle(&self) -> bool {
        !self.host.drains.is_empty() && self.live().next().is_none()
    }

    /// Every reason for taking no new frames, other than a lack of cores.
    pub fn holds(&self) -> impl Iterator<Item = Hold> {
        let drains = self.host.drains.iter().map(|reason| Hold::drained(reason));
        let stuck = self.stuck.iter().filter_map(|id| self.get(*id)).map(Hold::stuck);
        let open = self.frames.len() - self.index.done.len();
        let backlog =
            (open >= self.max_open).then(|| Hold::report_backlog(open, self.undelivered()));
        drains
            .chain(self.faults.values().cloned())
            .chain(backlog)
            .chain(stuck)
            .chain(self.shutdown.map(Hold::shutting_down))
            .chain(
                self.pressure
                    .as_ref()
                    .map(|reading| Hold::memory_pressure(reading, &self.memory_holders)),
            )
            .chain(Hold::desktop(&self.desktop))
    }

    /// The frames that must die when somebody uses the desktop, and are not dying already.
    pub fn in_the_users_way(&self) -> Vec<AttemptId> {
        let is_ending = |frame: &Attempt| frame.status().is_some_and(|s| s.stage == Stage::Ending);
        let in_the_way =
            self.live().filter(|frame| !frame.launch.ignore_nimby && !is_ending(frame));
        in_the_way.map(|frame| frame.id).collect()
    }

    pub fn is_held(&self) -> bool {
        self.holds().next().is_some()
    }

    pub fn has_fault(&self) -> bool {
        self.holds().any(|hold| hold.kind.is_fault())
    }

    pub fn state_of(&self, frame: &Attempt) -> FrameState {
        frame.state(self.is_stuck(frame.id))
    }

    pub fn is_stuck(&self, id: AttemptId) -> bool {
        self.stuck.contains(&id)
    }

    /// Whether its completion is still to be delivered. It is not if a later attempt has the same
    /// ids, since the scheduler would take it for the end of that one.
    pub fn needs_report(&self, id: AttemptId) -> bool {
        let Some(Attempt { launch, note, .. }) = self.get(id) else { return false };
        let is_superseded = self.attempts_of(&launch.key.frame_id).any(|other| {
            other.launch.key.has_ids_of(&launch.key) && other.launch.sequence > launch.sequence
        });
        note.delivery < Delivery::Settled && !is_superseded
    }

    /// Whether it has ended, and is kept until a caller acknowledges that.
    pub fn awaits_acknowledgement(&self, frame: &Attempt) -> bool {
        let is_pushed = self.has_scheduler && !frame.launch.is_watched();
        !is_pushed && !frame.is_live() && frame.note.delivery < Delivery::Settled
    }

    /// Enters an attempt, new or as found in the state directory. Waiting ones must come in order.
    pub fn insert(&mut self, frame: Attempt) {
        let id = frame.id;
        self.last_sequence = self.last_sequence.max(frame.launch.sequence);
        if matches!(frame.phase, Phase::Waiting) {
            self.queue.push_back(id);
        }
        let frame = Attempt { revision: 0, entered: None, ..frame };
        self.remove(id);
        self.index.insert(&frame);
        self.frames.insert(id, frame.into());
        self.change(id, |_| ());
    }

    /// Takes back an admission that could not be recorded.
    pub fn withdraw(&mut self, id: AttemptId) {
        self.leave_queue(id);
        self.ledger.close(id);
        self.remove(id);
    }

    /// Gives a slot and its resources to each waiting attempt that can have them, and returns those.
    /// One that housekeeping or its own job's slow starts hold up does not hold up those behind it.
    pub fn start_waiting(&mut self) -> Vec<AttemptId> {
        let mut started = Vec::new();
        if self.queue.is_empty() {
            return started;
        }
        while self.index.starting < self.start_up_slots {
            let room = self.ledger.room();
            let unclean = if room.is_some() { self.gpus_in_housekeeping() } else { Vec::new() };
            let mut slow = BTreeMap::<_, usize>::new();
            for frame in self.index.slow_starting.iter().filter_map(|id| self.get(*id)) {
                *slow.entry(frame.launch.job()).or_default() += 1;
            }
            let free_slots = self.start_up_slots - self.index.starting;
            let fits = |frame: &&Attempt| {
                slow.get(&frame.launch.job()).is_none_or(|taken| *taken < free_slots)
                    && room.is_none_or(|room| frame.reservation().fits_in(room))
                    && !frame.held_gpus().any(|gpu| unclean.contains(&gpu))
            };
            let next = self.queue.iter().filter_map(|id| self.get(*id)).find(fits);
            let Some(&Attempt { id, .. }) = next else { break };
            self.leave_queue(id);
            self.change(id, |frame| frame.phase = Phase::Supervised(Box::default()));
            started.push(id);
        }
        started
    }

    /// A waiting attempt that is about to be killed must not start meanwhile.
    pub fn leave_queue(&mut self, id: AttemptId) {
        if self.is_waiting(id)
            && let Some(place) = self.queue.iter().position(|queued| *queued == id)
        {
            self.queue.remove(place);
        }
    }

    /// Shows a kill until the keeper, which is the judge, has its say. A waiting attempt goes to
    /// its keeper with no resources, only to have its outcome and its log written.
    pub fn begin_ending(&mut self, id: AttemptId, kill: Kill) {
        self.leave_queue(id);
        self.change(id, |frame| {
            if matches!(frame.phase, Phase::Waiting) {
                frame.phase = Phase::Supervised(Box::default());
                frame.note.released = frame.launch.resources();
                frame.note.is_housekept = true;
            }
            if let Phase::Supervised(status) = &mut frame.phase
                && status.stage != Stage::Ending
            {
                status.stage = Stage::Ending;
                status.kill = Some(kill);
            }
        });
    }

    pub fn update(&mut self, id: AttemptId, mut changed: Status) {
        self.change(id, |frame| {
            if let Phase::Supervised(status) = &mut frame.phase {
                // The keeper may have spoken before it heard of the kill.
                if status.stage == Stage::Ending && changed.stage != Stage::Ending {
                    changed.stage = Stage::Ending;
                    changed.kill = status.kill.take();
                }
                **status = changed;
            }
        });
    }

    pub fn mark_stuck(&mut self, id: AttemptId) {
        if self.is_live(id) {
            self.stuck.insert(id);
            self.change(id, |_| ());
        }
    }

    /// Gives other jobs the start-up slot of an attempt that may be waiting for a hung share.
    pub fn mark_slow_start(&mut self, id: AttemptId) {
        if self.get(id).is_some_and(|frame| self.state_of(frame) == FrameState::Preparing) {
            self.change(id, |frame| frame.is_slow_to_start = true);
        }
    }

    /// Frees the frame id, and the resources unless housekeeping is due. The first outcome counts.
    pub fn finish(&mut self, id: AttemptId, outcome: Arc<Outcome>, has_housekeeping: bool) {
        self.leave_queue(id);
        self.stuck.remove(&id);
        self.change(id, |frame| {
            if frame.is_live() {
                frame.gpu_memory = Bytes::ZERO;
                let is_due = has_housekeeping && !frame.note.is_housekept;
                frame.phase =
                    if is_due { Phase::Housekeeping(outcome) } else { Phase::Finished(outcome) };
            }
        });
    }

    pub fn finish_housekeeping(&mut self, id: AttemptId) {
        self.change(id, |frame| {
            if let Phase::Housekeeping(outcome) = &frame.phase {
                frame.phase = Phase::Finished(outcome.clone());
                frame.note.is_housekept = true;
            }
        });
    }

    /// A report only moves forward.
    pub fn advance_delivery(&mut self, id: AttemptId, to: Delivery) {
        self.change(id, |frame| {
            if !frame.is_live() {
                frame.note.delivery = frame.note.delivery.max(to);
            }
        });
    }

    /// Gives back as much of `part` as the attempt holds, once for each `request`. Returns the rest.
    pub fn release(
        &mut self,
        id: AttemptId,
        request: &str,
        part: Resources,
    ) -> Result<Resources, TooManyReleases> {
        let held = self.ledger.held_by(id);
        let given = held - (held - part);
        let known = self.get(id).map(|frame| &frame.note.releases);
        if given.is_empty() || known.is_none_or(|known| known.iter().any(|seen| seen == request)) {
            return Ok(held);
        }
        if known.is_some_and(|known| known.len() >= MAX_RELEASES) && given != held {
            return Err(TooManyReleases);
        }
        self.change(id, |frame| {
            frame.note.released = frame.note.released + given;
            frame.note.releases.push(request.into());
        });
        Ok(held - given)
    }

    /// Drops and returns the oldest reported attempts beyond `keep`, as far as they are `archived`.
    pub fn evict(&mut self, keep: usize, archived: impl Fn(AttemptId) -> bool) -> Vec<AttemptId> {
        // By their last change, so that an all-night frame is not forgotten as it ends.
        let surplus = self.index.done.values().take(self.index.done.len().saturating_sub(keep));
        let evicted: Vec<_> = surplus.copied().filter(|id| archived(*id)).collect();
        for id in &evicted {
            if let Some(frame) = self.frames.get(id) {
                self.host.remember(frame, MIN_REMEMBERED.saturating_sub(keep));
            }
            self.remove(*id);
        }
        evicted
    }

    fn remove(&mut self, id: AttemptId) {
        if let Some(frame) = self.frames.remove(&id) {
            self.index.remove(&frame);
        }
    }

    /// The one way that a frame changes, so that the ledger and the index always agree with it.
    fn change<T>(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt) -> T) -> Option<T> {
        let frame = self.frames.get_mut(&id)?;
        self.index.discount(frame);
        let result = change(frame);
        self.revision += 1;
        frame.revision = self.revision;
        let state = frame.state(self.stuck.contains(&id));
        if frame.entered.is_none_or(|(before, _)| before != state) {
            frame.entered = Some((state, self.revision));
        }
        self.index.count(frame);
        match frame.phase {
            Phase::Waiting => {
                self.ledger.enter(id, ReservationState::Promised, frame.reservation())
            }
            Phase::Supervised(_) => {
                self.ledger.enter(id, ReservationState::Running, frame.reservation())
            }
            Phase::Housekeeping(_) => {
                self.ledger.enter(id, ReservationState::Housekeeping, frame.reservation())
            }
            Phase::Finished(_) => self.ledger.close(id),
        }
        Some(result)
    }
}
