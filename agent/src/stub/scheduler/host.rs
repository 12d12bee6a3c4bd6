//! What an agent says of its host, and what the stub knows of it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use framewarden_supervisor::Bytes;

use crate::{
    model::{Key, Resources, memory::forecast::Footprint},
    units::Cores,
};

/// A host that cannot start frames fails them once so many of its reports have shown no hold and no
/// frame that could be the reason.
pub(super) const MAX_UNEXPLAINED_REPORTS: u32 = 10;

/// One look at an agent.
#[derive(Clone, Debug, Default)]
pub(in crate::stub) struct HostReport {
    pub(in crate::stub) total: Resources,
    pub(in crate::stub) in_housekeeping: Resources,
    /// What frames can hold together before some must die.
    pub(in crate::stub) room: Bytes,
    /// Why the host takes no frames.
    pub(in crate::stub) hold: Option<String>,
    /// It is held for nothing but memory, which soon passes.
    pub(in crate::stub) is_held_briefly: bool,
    /// It is the first over a new connection, so the agent may have restarted.
    pub(in crate::stub) is_reconnected: bool,
    pub(in crate::stub) fence: u64,
    /// Those that have not ended.
    pub(in crate::stub) frames: Vec<ListedFrame>,
}

#[derive(Clone, Debug)]
pub(in crate::stub) struct ListedFrame {
    pub(in crate::stub) key: Key,
    /// Its reservation, less what it has given back.
    pub(in crate::stub) holds: Resources,
    /// As far as the agent knows it.
    pub(in crate::stub) footprint: Footprint,
}

/// An agent's answer to a reconcile call.
pub(in crate::stub) enum Reconciled {
    Accepted {
        /// Our bookings that the agent has no record of.
        unknown: BTreeSet<Key>,
        /// How many frames it is killing because we did not book them.
        released: usize,
    },
    Refused(String),
}

pub(super) struct Host {
    pub(super) total: Resources,
    /// What our bookings on it hold.
    pub(super) booked: Resources,
    /// The memory that they are expected to need, and how much of that there is room for.
    pub(super) expected: Bytes,
    pub(super) room: Bytes,
    /// How long its oldest frame has run, which is the pace at which its memory changes.
    pub(super) oldest: Duration,
    pub(super) in_housekeeping: Resources,
    pub(super) hold: Option<String>,
    pub(super) is_held_briefly: bool,
    pub(super) last_report: Instant,
    /// When it was first and last asked for a report, since that one.
    pub(super) asked: Option<(Instant, Instant)>,
    pub(super) is_unreachable: bool,
    pub(super) ownership: Ownership,
    pub(super) is_backing_off: bool,
    /// While it cannot start frames: how many of its reports have shown no reason for that.
    pub(super) unexplained_reports: Option<u32>,
    /// The acknowledged bookings in the reconcile call that is under way.
    pub(super) reconciling: Option<Vec<Key>>,
}

#[derive(PartialEq)]
pub(super) enum Ownership {
    /// It may still run frames of an earlier scheduler.
    New,
    Ours,
    Refused(String),
}

impl Host {
    /// Until its first report it may be of any size, so no frame is given up as too large.
    pub(super) fn new(now: Instant) -> Self {
        Self {
            total: Resources { cores: Cores::ALL, gpus: u32::MAX, memory: Bytes(u64::MAX) },
            expected: Bytes::ZERO,
            room: Bytes::ZERO,
            oldest: Duration::ZERO,
            asked: None,
            is_unreachable: false,
            booked: Resources::default(),
            in_housekeeping: Resources::default(),
            hold: None,
            is_held_briefly: false,
            last_report: now,
            ownership: Ownership::New,
            is_backing_off: false,
            unexplained_reports: None,
            reconciling: None,
        }
    }

    /// Whether it takes frames, or soon will.
    pub(super) fn is_available(&self) -> bool {
        self.ownership == Ownership::Ours
            && !self.is_unreachable
            && (self.hold.is_none() || self.is_held_briefly)
    }

    pub(super) fn has_room(&self, wanted: Resources) -> bool {
        self.is_available()
            && self.hold.is_none()
            && !self.is_backing_off
            && (wanted + self.booked + self.in_housekeeping).fits_in(self.total)
    }

    pub(super) fn back_off(&mut self) {
        self.is_backing_off = true;
    }

    /// Whether a frame that it could not start is to wait, and not to fail.
    pub(super) fn may_recover(&self) -> bool {
        self.unexplained_reports.unwrap_or(0) < MAX_UNEXPLAINED_REPORTS
    }
}
