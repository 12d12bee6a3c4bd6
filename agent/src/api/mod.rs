//! The adapter for `framewarden.v1`, the agent's own protocol.

pub(crate) mod convert;
mod kill;
mod launch;
mod list;
mod log;
pub(crate) mod names;
mod ownership;
mod pause;
mod reflection;
mod service;
mod task;
pub(crate) mod usage;
mod view;
mod watch;

pub(crate) use reflection::with_reflection;
pub(crate) use service::Api;
pub(crate) use task::to_completion;
