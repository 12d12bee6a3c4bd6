//! How far a command has come, and how long the rest should take.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Uptime;

/// A pace needs this much of the work behind it. A renderer's first sample is far slower than the rest.
const MIN_MEASURED: f64 = 0.01;

/// What a command's output last said of its work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The pace counts from here and not from the start, since loading a scene says nothing of it.
    first: Point,
    latest: Point,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    done: f64,
    at: Uptime,
}

impl Progress {
    /// A step back shows that the pace so far was wrong.
    pub(crate) fn after(before: Option<Self>, done: f64, at: Uptime) -> Self {
        let latest = Point { done, at };
        let unbroken = before.filter(|before| before.latest.done <= done);
        Self { first: unbroken.map_or(latest, |before| before.first), latest }
    }

    /// The same, had it all happened later by the length of a pause.
    pub(crate) fn delayed(mut self, by: Duration) -> Self {
        self.first.at = self.first.at + by;
        self.latest.at = self.latest.at + by;
        self
    }

    /// From 0 to 1.
    pub fn done(self) -> f64 {
        self.latest.done
    }

    /// At the pace so far. `None` until there is a pace, and for whatever follows the last count.
    pub fn time_left(self) -> Option<Duration> {
        self.time_left_at(Uptime::now())
    }

    fn time_left_at(self, now: Uptime) -> Option<Duration> {
        let Self { first, latest } = self;
        let left_at = |then: Uptime| {
            let pace = then.since(first.at).as_secs_f64() / (latest.done - first.done);
            Duration::try_from_secs_f64(pace * (1.0 - latest.done)).ok()
        };
        // Once the estimate has run out, the time since the latest count is part of the pace.
        let left = left_at(latest.at)?.checked_sub(now.since(latest.at));
        left.or_else(|| left_at(now))
            .filter(|_| latest.done < 1.0 && latest.done - first.done >= MIN_MEASURED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_goes_by_the_pace_and_never_stands_at_zero() {
        let start = Uptime::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let left = |progress: Progress, now| progress.time_left_at(at(now)).map(|t| t.as_secs());

        let loaded = Progress::after(None, 0.25, at(600));
        assert_eq!(left(loaded, 601), None);
        assert_eq!(left(Progress::after(Some(loaded), 0.251, at(601)), 601), None);
        let half = Progress::after(Some(loaded), 0.5, at(610));
        assert_eq!([610, 615, 700].map(|now| left(half, now)), [Some(20), Some(15), Some(200)]);
        assert_eq!(left(Progress::after(Some(half), 1.0, at(630)), 631), None);
        let set_back = Progress::after(Some(half), 0.0, at(620));
        assert_eq!(left(set_back, 620), None);
        assert_eq!(left(Progress::after(Some(set_back), 0.5, at(720)), 720), Some(100));
    }
}
