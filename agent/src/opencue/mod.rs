//! The adapter for OpenCue's protocol: its messages, texts and variable names. `docs/opencue.md`
//! lists them.

pub(crate) mod environment;
pub(crate) mod extension;
mod kill_message;
mod procs;
mod report;
mod run_frame;
mod service;
pub(crate) mod shows;
mod uplink;

pub(crate) use run_frame::log_path;
pub(crate) use service::Rqd;
pub(crate) use uplink::Uplink;
