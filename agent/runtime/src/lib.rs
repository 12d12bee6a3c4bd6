//! The running agent: the model's table, with the I/O around it.
//!
//! A frame flows one way: [`launcher`] admits and records it, [`lifecycle`] runs it to its outcome,
//! and [`reporter`] delivers that through a [`Scheduler`]. The guards kill through [`attempts`].
//! Each part is given what it needs and no more; only [`agent`] knows them all.

#![allow(missing_docs, unreachable_pub, reason = "only the program uses this crate")]

mod accounting;
mod agent;
mod attempts;
pub mod config;
mod control;
mod desktop_guard;
mod environment;
mod evacuation;
#[cfg(test)]
mod fakes;
pub mod framelog;
mod gpus;
mod health;
mod host;
pub mod hostname;
mod housekeeping;
mod image_policy;
mod launch_policy;
mod launcher;
mod lifecycle;
mod live_settings;
pub mod machine;
mod memory_guard;
mod memory_monitor;
mod neighbours;
pub mod net;
pub mod platform;
mod purpose;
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
mod usage_log;

pub use accounting::Unreadable;
pub use agent::{Agent, Inputs};
pub use control::Unacknowledgeable;
use framewarden_model::{self as model, text, units};
pub use housekeeping::HousekeepingKill;
pub use image_policy::refresh_images;
pub use launcher::{LaunchError, Launched};
pub use lifecycle::Observer;
#[cfg(test)]
use model::testing::seeded;
pub use neighbours::neighbour_warnings;
pub use purpose::Purpose;
pub use scheduler::{Delivered, Lookup, Scheduler, Undelivered};
pub use tasks::{exit_on_panic, if_slow, spawn_essential};
