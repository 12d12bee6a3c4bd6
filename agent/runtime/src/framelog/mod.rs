//! What a frame's log says and where it goes. All of this runs in the keeper.

#[cfg(unix)]
pub mod log_tree;
pub mod loki;
pub mod text;

pub use text::last_output;
