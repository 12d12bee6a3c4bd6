//! Hearing of a shortage of memory, and staying able to act in one. What to do is the caller's choice.

#[cfg(unix)]
mod lock;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

#[cfg(unix)]
pub(crate) use lock::{forget_relocations, lock_keeper_memory, share_one_heap};
#[cfg(windows)]
pub(crate) use os::lock_keeper_memory;
pub use os::{Alarm, protect_this_process};

pub use crate::memory::{MemorySnapshot, Neighbour, Reading, Scope};
