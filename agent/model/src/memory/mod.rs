//! Every decision about memory, as plain functions of readings and the time.
//!
//! [`claim`] says what a frame may have and what its retry should ask for, and [`forecast`] what it
//! will hold, by which [`gate`] declines a launch. [`shortage`] says whether the host is short, and
//! [`victim`] who must die for that. [`guard`] joins those two into the plan that
//! `runtime/memory_guard.rs` carries out.

pub mod claim;
pub mod forecast;
pub mod gate;
mod guard;
mod shortage;
#[cfg(test)]
mod tests;
mod victim;

pub use guard::{FrameMemory, Guard, NextReading, Plan};
pub use shortage::{Headroom, Rules, outside};
