//! What becomes of frames while somebody is at the machine, with `nimby-pause`.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Run,
    /// For this much longer at most.
    Pause(Duration),
    Kill,
}

/// Since when somebody has been there, without a break long enough to count as leaving.
#[derive(Default)]
pub(super) struct Visit(Option<Instant>);

impl Visit {
    /// `paused_for` is the longest that a frame has been, which outlasts a restart of the agent.
    pub(super) fn judge(
        &mut self,
        unused_for: Duration,
        paused_for: Duration,
        limit: Duration,
        now: Instant,
    ) -> Verdict {
        if unused_for >= limit / 2 {
            self.0 = None;
            return Verdict::Run;
        }
        let stay = paused_for.max(now - *self.0.get_or_insert(now));
        limit.checked_sub(stay).map_or(Verdict::Kill, Verdict::Pause)
    }
}
