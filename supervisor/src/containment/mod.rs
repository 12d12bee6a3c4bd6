//! Ways of holding a process tree together, behind one interface.
//!
//! A supervisor's [`ContainerRoot`] gives each attempt a [`Placement`]. From that its keeper makes
//! a [`Container`]. If the keeper dies, [`Orphans`] finds what is left.

mod container;
mod kind;
mod orphans;
#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
mod placement;

pub(crate) use container::{Container, ContainerEvent, MARKER, OomWatch, ReapedUsage, Seen};
pub use kind::{Containment, Preference};
#[cfg(unix)]
pub(crate) use orphans::{DAEMONS_PROCESS_NAME, KEEPER_PROCESS_NAME};
pub(crate) use orphans::{
    Orphans, RUNTIME, markers_with_daemons, markers_with_keeper, remove_if_free, remove_when_free,
};
pub(crate) use os::root::ContainerRoot;
pub(crate) use placement::Placement;
