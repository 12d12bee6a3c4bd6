//! Holding a tree still: with its enclosure's freezer, or else one process at a time.

use super::members::Members;
use crate::process::Process;

/// A member may start another before it stops. Each sample looks again, too.
const ROUNDS: usize = 8;

#[derive(Default)]
pub(super) enum Suspension {
    #[default]
    None,
    Frozen,
    /// Those that we stopped, parents first.
    Stopped(Vec<Process>),
    /// The same, afterwards.
    Resumed(Vec<Process>),
}

impl Suspension {
    pub(super) fn begin(&mut self, members: &Members) {
        self.resume_again();
        // This also lets a shared daemon go, before it is frozen with the rest.
        members.bring_back_strays();
        let mut listed = members.list();
        if members.enclosure().set_frozen(true) {
            *self = Self::Frozen;
            return;
        }
        *self = Self::Stopped(Vec::new());
        for _ in 0..ROUNDS {
            if !self.extend_to(&listed) {
                break;
            }
            listed = members.list();
        }
    }

    /// Returns whether any of them was new.
    pub(super) fn extend_to(&mut self, members: &[Process]) -> bool {
        let Self::Stopped(stopped) = self else { return false };
        let known = stopped.len();
        for member in members {
            if !stopped.iter().any(|known| known.id == member.id) && member.suspend() {
                stopped.push(member.clone());
            }
        }
        stopped.len() > known
    }

    pub(super) fn end(&mut self, members: &Members) {
        match std::mem::take(self) {
            Self::Frozen => _ = members.enclosure().set_frozen(false),
            Self::Stopped(stopped) => {
                // Children first, so that no shell sees one of its own stopped.
                stopped.iter().rev().for_each(Process::resume);
                *self = Self::Resumed(stopped);
            }
            Self::None | Self::Resumed(_) => {}
        }
    }

    pub(super) fn resume_again(&self) {
        if let Self::Resumed(resumed) = self {
            resumed.iter().rev().for_each(Process::resume_if_stopped);
        }
    }
}
