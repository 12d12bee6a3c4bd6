//! Windows warns of low memory at a level of its own, far below any headroom, and has no OOM killer.

use crate::{Bytes, host::MemoryGauge};

/// Never rings here.
#[non_exhaustive]
pub struct Alarm;

impl Alarm {
    /// There is nothing to ask for.
    pub fn new(_gauge: &MemoryGauge, _headroom: impl Fn(Bytes) -> Bytes) -> Self {
        Self
    }

    /// The kinds of warning that this kernel gives, for people.
    pub fn sources(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Never returns.
    pub async fn ring(&self) {
        std::future::pending().await
    }
}

/// Returns whether this process is safe from an OOM killer, as it always is here.
pub fn protect_this_process() -> bool {
    true
}

/// Nothing is locked on Windows.
pub(crate) fn lock_keeper_memory() {}
