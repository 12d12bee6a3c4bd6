//! Ways of holding a process tree together, behind one interface.
//!
//! A supervisor's [`EnclosureRoot`] gives each attempt a [`Placement`]. From that its keeper makes
//! an [`Enclosure`]. If the keeper dies, [`Orphans`] finds what is left.

mod enclosure;
mod kind;
mod orphans;
#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
mod placement;

pub(crate) use enclosure::{Enclosure, EnclosureEvent, MARKER, OomWatch, ReapedUsage, Seen};
pub use kind::{Containment, Preference};
#[cfg(unix)]
pub(crate) use orphans::{DAEMONS_PROCESS_NAME, KEEPER_PROCESS_NAME};
pub(crate) use orphans::{
    ENGINE, Orphans, markers_with_daemons, markers_with_keeper, remove_if_free, remove_when_free,
};
pub(crate) use os::root::EnclosureRoot;
pub(crate) use placement::Placement;
