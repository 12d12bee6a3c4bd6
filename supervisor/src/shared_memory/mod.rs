//! What a tree leaves in the host's shared memory, which would be lost to every tree after it.
//!
//! Trees share `/dev/shm` and System V segments with the host, as programs in a shell do. The kernel
//! charges each page to the cgroup that first touched it, and that tells afterwards whose it is.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(unix)]
mod owner;

use serde::{Deserialize, Serialize};

pub(crate) use os::describe_private;

/// What was there before a tree began. None of it is ever removed, nor anything below it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The names at the top of `/dev/shm`.
    files: Vec<String>,
    segments: Vec<i32>,
}
