//! The supervisor's side of one attempt.
//!
//! `stages` and `handle` are what callers see. Behind them, `supervise` loops over `find`, which
//! connects to the keeper or starts it, and `follow`, which talks to it. If the keeper has died,
//! `cleanup` does the rest of its work.

mod cleanup;
mod find;
mod follow;
mod handle;
mod inner;
mod stages;
mod supervise;
#[cfg(test)]
#[cfg(unix)]
mod tests;

pub use handle::Handle;
pub(crate) use inner::{Inner, Origin};
pub use stages::{Accepted, Finished, Reserved, Running};
