//! Seeing a shortage of memory coming, and choosing who must end it.
//!
//! A [`Sensor`] reads the host, a [`Tracker`] turns readings into a [`Need`], and
//! [`choose_victim`] answers the need. Only the first does I/O.

#[cfg(unix)]
mod footprint;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod sensor;
mod tracker;
mod victim;

use serde::{Deserialize, Serialize};

#[cfg(unix)]
pub(crate) use footprint::{ONE_HEAP, shed_unused};
#[cfg(unix)]
pub use footprint::{restart_with_one_heap, return_free_memory, shed_start_up};
pub use os::{Alarm, protect_this_process};
pub use sensor::Sensor;
pub use tracker::{Headroom, Need, Reach, Tracker};
pub use victim::{Candidate, Standing, choose_victim};

use crate::Bytes;

/// What bounds the memory of the trees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The machine's RAM.
    #[default]
    Machine,
    /// The limit of a cgroup above the trees.
    Cgroup,
    /// An amount that the caller set aside for the trees. The kernel knows nothing of it.
    Budget,
    /// What Windows can promise: its RAM and its page files together.
    Commit,
}

/// The tightest bound, at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reading {
    /// Which bound it is.
    pub scope: Scope,
    /// Its size.
    pub total: Bytes,
    /// What more could be had without swapping. Page cache counts as available; tmpfs does not.
    pub available: Bytes,
    /// How much of that is to be kept free.
    pub headroom: Bytes,
    /// What the trees have resident.
    pub trees: Bytes,
    /// What more could be swapped out.
    pub free_swap: Bytes,
    /// The share of the last few seconds, from 0 to 1, in which some task waited for memory.
    pub stall: f32,
}

/// The host and the neighbours at the time of a memory kill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scene {
    /// The host.
    pub host: Reading,
    /// What the victim held, swap included, if that was measured for the decision.
    pub victim_used: Option<Bytes>,
    /// The other trees, largest first.
    pub neighbours: Vec<Neighbour>,
}

/// Another tree on the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Neighbour {
    /// For people.
    pub name: String,
    /// Its memory and swap.
    pub used: Bytes,
    /// What it had reserved.
    pub reserved: Option<Bytes>,
}
