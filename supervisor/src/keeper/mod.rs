//! The process that parents one tree at a time: a shim, like conmon.
//!
//! A keeper has no async runtime. Its first thread drives a state machine and sends the signals,
//! and never waits for anything that a hung mount could hold. Three more do what might: one writes
//! the log, one starts processes and records kills, and one measures the tree.

#[cfg(unix)]
mod clients;
mod daemons;
mod driver;
mod entry;
pub(crate) mod error_log;
mod exports;
mod inbox;
pub(crate) mod log;
mod machine;
mod measure;
mod members;
mod spawn;
mod start;
mod suspension;
mod tidy;
mod tree;
mod worker;

pub use entry::Keeper;
pub(crate) use start::ForkServer;
