//! Single processes, and lists of them.

#[cfg(unix)]
pub(crate) mod children;
#[cfg(unix)]
mod descriptors;
mod environment;
mod facts;
mod list;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(unix)]
mod sockets;

pub(crate) use environment::read_variable;
pub(crate) use facts::{InputFile, ProcessId, ProcessMemory, Streams, Writes};
#[cfg(unix)]
pub(crate) use list::own_descendants;
pub(crate) use list::{MAX_LISTED, describe, sort_oldest_first, with_descendants};
#[cfg(unix)]
pub(crate) use os::all_pids;
pub(crate) use os::{Process, boot_id, thread_cpu_time};
#[cfg(unix)]
pub(crate) use sockets::SocketTable;
