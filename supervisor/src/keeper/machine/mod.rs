//! Everything that a keeper decides, with no clock, file or signal inside.

mod closing;
mod event;
mod hang;
mod judge;
mod leftovers;
mod oom_score;
mod phases;
mod running;
#[cfg(test)]
mod tests;
mod timers;

pub(super) use event::{Action, Activity, Daemons, Event, Leftover, Now, Step, TreeAction};
pub(super) use phases::Machine;
