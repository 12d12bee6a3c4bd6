//! Keepers are forked from a fork server. Forks share what loading the program has written to
//! memory, and skip the loading, which would otherwise be most of a keeper's cost.
//!
//! The server has one thread and holds nothing of any attempt's, so it can die at any moment. It is
//! started when a keeper is wanted, and leaves when it has no keeper left or its supervisor has gone.

mod client;
mod idle;
mod packet;
mod request;
mod server;
mod title;

pub(crate) use client::ForkServer;
pub(in crate::keeper) use server::mode;
