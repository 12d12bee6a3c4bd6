//! The host at one moment, which is all that a report or a status call needs of it.

use framewarden_supervisor::{
    Containment,
    host::{DiskSpace, Memory},
};

use super::{Gpu, Hold, Resources};
use crate::units::Cores;

#[derive(Clone, Debug)]
pub(crate) struct HostSnapshot {
    pub(crate) name: String,
    /// Where the agent listens.
    pub(crate) port: u16,
    pub(crate) facility: String,
    pub(crate) os: String,
    pub(crate) tags: Vec<String>,
    pub(crate) containment: Containment,
    /// What that containment cannot promise.
    pub(crate) containment_caveat: Option<String>,
    /// In epoch seconds.
    pub(crate) boot_time: u64,
    pub(crate) load: Cores,
    pub(crate) memory: Memory,
    pub(crate) scratch_space: DiskSpace,
    pub(crate) gpus: Vec<Gpu>,
    /// What the host offers.
    pub(crate) total: Resources,
    /// What a new frame could have at once.
    pub(crate) idle: Resources,
    /// What frames and housekeeping have now.
    pub(crate) booked: Resources,
    pub(crate) in_housekeeping: Resources,
    pub(crate) locked: Cores,
    pub(crate) holds: Vec<Hold>,
    pub(crate) is_desktop_watched: bool,
    /// How many completions no scheduler has acknowledged.
    pub(crate) undelivered: usize,
    /// The sequence number of the latest launch.
    pub(crate) fence: u64,
    pub(crate) scheduler_epoch: u64,
}
