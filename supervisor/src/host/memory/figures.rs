//! The bounds on memory, and how much of each is left.

use std::time::Duration;

use crate::{
    Bytes,
    memory::{Reading, Scope},
};

/// The memory that a supervisor's trees can have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Memory {
    /// The machine's, or the lowest limit of a cgroup above the trees.
    pub total: Bytes,
    /// What more could be had without swapping. Page cache counts as available; tmpfs does not.
    pub available: Bytes,
    /// The machine's swap.
    pub total_swap: Bytes,
    /// The unused part of that.
    pub free_swap: Bytes,
}

/// One look at the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostMemory {
    /// The tightest of the machine and the cgroups above the trees.
    pub memory: Memory,
    /// Each bound. The headroom, the trees' part and the stall are for the caller to fill in.
    pub bounds: Vec<Reading>,
    /// For how long some task has waited for memory, ever. Zero where that is not counted.
    pub stalled: Duration,
}

impl HostMemory {
    pub(super) fn of_machine(memory: Memory) -> Self {
        let Memory { total, available, free_swap, .. } = memory;
        let bound = Reading { total, available, free_swap, ..Reading::default() };
        Self { memory, bounds: vec![bound], stalled: Duration::ZERO }
    }

    pub(super) fn add(&mut self, bound: Reading) {
        // Windows' commit limit bounds promises and not pages, so it is no part of how full memory is.
        if bound.scope != Scope::Commit {
            self.memory.total = self.memory.total.min(bound.total);
            self.memory.available = self.memory.available.min(bound.available);
        }
        self.bounds.push(bound);
    }
}
