//! Every decision about memory, as plain functions of readings and the time.
//!
//! [`shortage`] says whether the host is short, and [`victim`] who must die for that. [`guard`] joins
//! the two into the plan that `runtime/memory_guard.rs` carries out.

mod guard;
mod shortage;
#[cfg(test)]
mod tests;
mod victim;

pub(crate) use guard::{FrameMemory, Guard, Plan};
pub(crate) use shortage::{Headroom, Rules, outside};
