//! Running a tree in a Docker or Podman image.
//!
//! The engine only sets the container up: its first process is a shell that waits for ever. The
//! keeper starts the prolog and the command itself, and has them enter that container's files
//! between `fork` and `exec`. So they are its children, in its cgroups, like any tree's, and the
//! engine sees neither their variables nor their exit status.

mod engine;
mod flags;
#[cfg(unix)]
mod home;
mod spec;
#[cfg_attr(unix, path = "start.rs")]
#[cfg_attr(windows, path = "unsupported.rs")]
mod start;
#[cfg(unix)]
mod started;

pub use engine::Engine;
pub(crate) use spec::Start;
pub use spec::{Image, ImageGpus};
#[cfg(windows)]
pub(crate) use start::Started;
pub(crate) use start::start;
#[cfg(unix)]
pub(crate) use started::Started;
