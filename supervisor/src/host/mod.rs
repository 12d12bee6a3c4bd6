//! Facts about the host that come from its kernel.

pub mod activity;
mod caller;
#[cfg(unix)]
pub mod descriptors;
mod memory;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
pub mod topology;

pub use caller::LocalUser;
#[cfg(unix)]
pub use caller::tcp_socket_owner;
pub use memory::{Memory, MemoryGauge};
pub use os::*;
