//! The memory that a supervisor's trees can have.

#[cfg(unix)]
pub(crate) mod earlyoom;
mod figures;
mod holders;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

pub use figures::{HostMemory, Memory};
pub use holders::Holder;
pub use os::MemoryGauge;
