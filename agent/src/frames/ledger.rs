use std::collections::HashMap;

use framewarden_supervisor::AttemptId;

use crate::units::Cores;

/// Which attempt holds which cores.
pub(crate) struct Ledger {
    total: Cores,
    locked: Cores,
    held: HashMap<AttemptId, Cores>,
}

impl Ledger {
    pub(crate) fn new(total: Cores) -> Self {
        Self { total, locked: Cores::ZERO, held: HashMap::new() }
    }

    pub(crate) fn total(&self) -> Cores {
        self.total
    }

    pub(crate) fn locked(&self) -> Cores {
        self.locked
    }

    pub(crate) fn booked(&self) -> Cores {
        self.held.values().copied().sum()
    }

    pub(crate) fn idle(&self) -> Cores {
        self.total - self.locked - self.booked()
    }

    /// Does not check what is idle: an adopted frame keeps its cores even on a smaller host.
    pub(super) fn hold(&mut self, id: AttemptId, cores: Cores) {
        self.held.insert(id, cores);
    }

    pub(super) fn release(&mut self, id: AttemptId) {
        self.held.remove(&id);
    }

    /// Locking stops no frame; it keeps cores from new ones.
    pub(crate) fn lock(&mut self, cores: Cores) {
        self.locked = (self.locked + cores).min(self.total);
    }

    pub(crate) fn unlock(&mut self, cores: Cores) {
        self.locked = self.locked - cores;
    }
}
