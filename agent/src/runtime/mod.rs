//! The running agent: the model's table, with the I/O around it.
//!
//! A frame flows one way: [`launcher`] admits and records it, [`lifecycle`] runs it to its outcome,
//! and [`reporter`] delivers that through a [`Scheduler`]. The guards kill through [`attempts`].
//! Each part is given what it needs and no more; only [`agent`] knows them all.

mod accounting;
mod agent;
mod attempts;
mod control;
mod desktop_guard;
mod environment;
#[cfg(windows)]
mod evacuation;
#[cfg(test)]
mod fakes;
mod gpus;
mod health;
mod host;
mod housekeeping;
mod image_policy;
mod launch_policy;
mod launcher;
mod lifecycle;
mod live_settings;
mod memory_guard;
mod memory_monitor;
mod neighbours;
mod recovery;
mod reporter;
mod scheduler;
mod shared_table;
mod shutdown;
mod stuck;
mod tasks;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod unbooked;

pub(crate) use accounting::Unreadable;
pub(crate) use agent::{Agent, Inputs};
pub(crate) use control::Unacknowledgeable;
pub(crate) use housekeeping::HousekeepingKill;
pub(crate) use image_policy::refresh_images;
pub(crate) use launcher::{LaunchError, Launched};
pub(crate) use lifecycle::Observer;
pub(crate) use neighbours::neighbour_warnings;
pub(crate) use scheduler::{Delivered, Lookup, Scheduler, Undelivered};
pub(crate) use tasks::{exit_on_panic, if_slow, spawn_essential};
