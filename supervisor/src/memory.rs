//! Figures on the memory of the host and of a tree.

use serde::{Deserialize, Serialize, Serializer};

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

/// A bound on the trees' memory, at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    #[serde(serialize_with = "finite")]
    pub stall: f32,
    /// On cgroup v1, the kernel memory within the bound, caches included. When it grows,
    /// `available` is out of date until the trees have been measured.
    #[serde(skip)]
    pub kernel_charge: Bytes,
}

/// The host and the neighbours at the time of a memory kill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemorySnapshot {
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

/// A tree's memory, as a memory cgroup counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct MemoryCharge {
    /// Anonymous and shared memory, and locked files.
    pub(crate) rss: Bytes,
    pub(crate) kernel: KernelCharge,
    /// Page cache that was dropped for want of room, and read again.
    pub(crate) refaulted: Bytes,
    pub(crate) swap: Bytes,
    pub(crate) page_cache: Bytes,
    /// The parts of that which are mapped, and which were used more than once.
    pub(crate) mapped_files: Bytes,
    pub(crate) active_files: Bytes,
    /// The most that was ever charged, page cache included.
    pub(crate) peak_charge: Option<Bytes>,
}

/// The kernel's own memory for a tree.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(windows, expect(dead_code, reason = "only cgroups count it"))]
pub(crate) enum KernelCharge {
    Unreclaimable(Bytes),
    /// cgroup v1 has one sum, with the caches of names and inodes that it would gladly drop.
    WithCaches(Bytes),
}

impl Default for KernelCharge {
    fn default() -> Self {
        Self::Unreclaimable(Bytes::ZERO)
    }
}

/// JSON has no NaN. It would be written as `null`, which makes a whole message or record unreadable.
fn finite<S: Serializer>(number: &f32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f32(if number.is_finite() { *number } else { 0.0 })
}
