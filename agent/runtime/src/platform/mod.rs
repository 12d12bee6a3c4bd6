//! What differs between operating systems. Each has the same items.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;
mod small_file;

pub use os::*;
pub use small_file::{open_to_append, read_small_file};
