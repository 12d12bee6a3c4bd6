//! The edge where OpenCue's protocol is spoken. Its numbers, texts and variable names live here
//! and nowhere else; `docs/opencue.md` lists them.

pub(crate) mod assignment;
mod environment;
mod exit_report;
mod exit_rule;
pub(crate) mod extension;
pub(crate) mod kill_message;
mod label;
mod log_text;
mod loki;
mod report;
mod run_frame;
mod service;
mod uplink;

pub(crate) use exit_report::ExitReport;
pub(crate) use exit_rule::ExitRule;
pub(crate) use report::{boot_report, completion_report, host_report};
pub(crate) use run_frame::log_path;
pub(crate) use service::Rqd;
pub(crate) use uplink::Uplink;

/// The variable in which a scheduler states a frame's reservation, in KiB.
pub(crate) const MEMORY_VARIABLE: &str = "CUE_MEMORY";
