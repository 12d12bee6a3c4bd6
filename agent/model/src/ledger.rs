//! Which attempt holds what.

use std::collections::HashMap;

use framewarden_supervisor::{AttemptId, Bytes};

use crate::{Resources, units::Cores};

/// What a reservation is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReservationState {
    /// Accepted, and will fit once housekeeping is out of the way.
    Promised,
    Running,
    Housekeeping,
}

/// Cores and GPUs are never booked twice. Memory is only recorded: booking it is the scheduler's job.
#[derive(Debug)]
pub struct Ledger {
    total: Resources,
    locked: Cores,
    reservations: HashMap<AttemptId, (ReservationState, Resources)>,
    /// The cores, GPUs and memory in each state. They are wide, so that what was added can be taken off exactly.
    sums: [[u128; 3]; 3],
}

impl Ledger {
    pub(crate) fn new(total: Resources) -> Self {
        Self { total, locked: Cores::ZERO, reservations: HashMap::new(), sums: <_>::default() }
    }

    pub fn total(&self) -> Resources {
        self.total
    }

    /// Their driver may answer only after the start.
    pub fn offer_gpus(&mut self, count: u32) {
        self.total.gpus = count;
    }

    pub fn locked(&self) -> Cores {
        self.locked
    }

    pub fn held_by(&self, id: AttemptId) -> Resources {
        self.reservations.get(&id).map(|(_, held)| *held).unwrap_or_default()
    }

    /// Whether every attempt is finished.
    pub fn is_empty(&self) -> bool {
        self.reservations.is_empty()
    }

    /// In use now.
    pub fn booked(&self) -> Resources {
        self.sum(ReservationState::Running) + self.in_housekeeping()
    }

    pub fn in_housekeeping(&self) -> Resources {
        self.sum(ReservationState::Housekeeping)
    }

    /// What a new frame could have at once.
    pub fn idle(&self) -> Resources {
        self.promisable() - self.in_housekeeping()
    }

    /// What a new frame could have once housekeeping has ended.
    pub(crate) fn promisable(&self) -> Resources {
        let locked = Resources { cores: self.locked, ..Resources::default() };
        self.total
            - locked
            - self.sum(ReservationState::Running)
            - self.sum(ReservationState::Promised)
    }

    /// What a promised frame can start with now. `None` if it need not wait whatever it wants.
    pub(crate) fn room(&self) -> Option<Resources> {
        let housekeeping = self.in_housekeeping();
        let mut room = self.total - self.booked();
        if housekeeping.memory == Bytes::ZERO {
            room.memory = Bytes(u64::MAX);
        }
        (!housekeeping.is_empty()).then_some(room)
    }

    /// Checks nothing: an adopted frame keeps its reservation even on a host that has shrunk.
    pub(crate) fn enter(&mut self, id: AttemptId, state: ReservationState, resources: Resources) {
        if let Some(earlier) = self.reservations.insert(id, (state, resources)) {
            self.adjust(earlier, u128::saturating_sub);
        }
        self.adjust((state, resources), u128::saturating_add);
    }

    pub(crate) fn close(&mut self, id: AttemptId) {
        if let Some(earlier) = self.reservations.remove(&id) {
            self.adjust(earlier, u128::saturating_sub);
        }
    }

    /// Locking stops no frame; it keeps cores from new ones.
    pub fn lock(&mut self, cores: Cores) {
        self.locked = (self.locked + cores).min(self.total.cores);
    }

    pub fn unlock(&mut self, cores: Cores) {
        self.locked = self.locked - cores;
    }

    fn adjust(&mut self, (state, held): (ReservationState, Resources), by: fn(u128, u128) -> u128) {
        let parts =
            [held.cores.hundredths().unsigned_abs().into(), held.gpus.into(), held.memory.0.into()];
        for (sum, part) in self.sums[state as usize].iter_mut().zip(parts) {
            *sum = by(*sum, part);
        }
    }

    fn sum(&self, state: ReservationState) -> Resources {
        let [cores, gpus, memory] = self.sums[state as usize];
        Resources {
            cores: cores.try_into().ok().and_then(Cores::from_hundredths).unwrap_or(Cores::ALL),
            gpus: gpus.try_into().unwrap_or(u32::MAX),
            memory: Bytes(memory.try_into().unwrap_or(u64::MAX)),
        }
    }
}
