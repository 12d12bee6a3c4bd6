//! The host at one moment, which is all that a report or a status call needs of it.

use framewarden_supervisor::{
    Containment,
    host::{DiskSpace, Memory},
};

use crate::{Gpu, Hold, Resources, units::Cores};

#[derive(Clone, Debug)]
pub struct HostSnapshot {
    pub name: String,
    /// Where the agent listens.
    pub port: u16,
    pub facility: String,
    pub os: String,
    pub tags: Vec<String>,
    pub containment: Containment,
    /// What that containment cannot promise.
    pub containment_caveat: Option<String>,
    /// In epoch seconds.
    pub boot_time: u64,
    pub load: Cores,
    pub memory: Memory,
    pub scratch_space: DiskSpace,
    pub gpus: Vec<Gpu>,
    /// What the host offers.
    pub total: Resources,
    /// What a new frame could have at once.
    pub idle: Resources,
    /// What frames and housekeeping have now.
    pub booked: Resources,
    pub in_housekeeping: Resources,
    pub locked: Cores,
    pub holds: Vec<Hold>,
    pub is_desktop_watched: bool,
    /// How many completions no scheduler has acknowledged.
    pub undelivered: usize,
    /// The sequence number of the latest launch.
    pub fence: u64,
    pub scheduler_epoch: u64,
}
