//! The state machine as a whole: first [`Running`], then [`Closing`].

use std::time::Instant;

use super::{
    closing::Closing,
    event::{Action, Event, Now},
    running::Running,
    timers::{Agenda, Timer},
};
use crate::{Spec, link::KeeperState};

/// A keeper's decisions for one attempt.
///
/// Its driver repeats three steps until [`is_done`](Self::is_done):
///
/// 1. Take actions from [`poll_action`](Self::poll_action) and do them, until there are none.
/// 2. Send [`state`](Self::state) to the supervisor, and wait until something happens or
///    [`next_timeout`](Self::next_timeout) comes.
/// 3. Call [`handle_event`](Self::handle_event) or [`handle_timeout`](Self::handle_timeout).
pub(in crate::keeper) struct Machine<'a> {
    agenda: Agenda,
    running: Running<'a>,
    closing: Closing<'a>,
}

impl<'a> Machine<'a> {
    /// For a keeper that has begun to open its log.
    pub(in crate::keeper) fn new(spec: &'a Spec, now: Now) -> Self {
        let mut agenda = Agenda::default();
        Self { running: Running::new(spec, now, &mut agenda), closing: Closing::new(spec), agenda }
    }

    pub(in crate::keeper) fn handle_event(&mut self, event: Event, now: Now) {
        self.closing.handle_event(&event);
        if !self.running.is_over() {
            self.running.handle_event(event, now, &mut self.agenda);
        }
    }

    pub(in crate::keeper) fn handle_timeout(&mut self, now: Now) {
        while let Some(timer) = self.agenda.timers.take_due(now) {
            self.running.handle_timeout(timer, now, &mut self.agenda);
            self.closing.handle_timeout(timer, &mut self.agenda);
        }
    }

    /// The next step is decided only here, once all else is done. So a kill that is reported
    /// together with the end of a prolog still comes before the command.
    pub(in crate::keeper) fn poll_action(&mut self, now: Now) -> Option<Action> {
        if self.agenda.actions.is_empty() && !self.running.is_over() {
            let outcome = self.running.advance(now, &mut self.agenda);
            if let Some(outcome) = outcome {
                self.closing.begin(outcome, now, &mut self.agenda);
            }
        }
        if self.agenda.actions.is_empty() {
            self.closing.advance(now, &mut self.agenda);
        }
        self.agenda.actions.pop_front()
    }

    pub(in crate::keeper) fn next_timeout(&self) -> Option<Instant> {
        self.agenda.timers.next_timeout()
    }

    /// Whether to look for the end of the last process, and report [`Event::TreeEmpty`].
    pub(in crate::keeper) fn awaits_empty_tree(&self) -> bool {
        self.running.awaits_empty_tree()
    }

    /// Whether the outcome is so near that the supervisor can be spared the state before it.
    pub(in crate::keeper) fn expects_outcome(&self) -> bool {
        self.agenda.timers.is_set(Timer::ExpectOutcome)
    }

    pub(in crate::keeper) fn state(&self) -> KeeperState {
        KeeperState {
            status: self.running.status().clone(),
            measurement: self.running.measurement(),
            outcome: self.closing.final_outcome().cloned(),
        }
    }

    pub(in crate::keeper) fn is_done(&self) -> bool {
        self.closing.is_done()
    }
}
