//! Facts about the host that come from the kernel's own files.

mod memory;
mod socket;

pub use memory::{Memory, MemoryGauge};
pub use socket::tcp_socket_owner;
