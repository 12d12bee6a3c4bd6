//! Whether a workstation is free to render, which schedulers call NIMBY.

use std::time::{Duration, Instant};

use framewarden_supervisor::host::activity::Activity;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Desktop {
    #[default]
    Unwatched,
    /// Until the first look.
    Unseen,
    Free,
    /// It takes no frames, but nothing is killed on a suspicion.
    InDoubt(String),
    InUse(String),
}

impl Desktop {
    pub fn is_watched(&self) -> bool {
        *self != Self::Unwatched
    }
}

/// Remembers when the desktop was last used, since a sensor reports each use only once.
#[derive(Default)]
pub struct IdleTracker {
    used: Option<LastActivity>,
    unwitnessed: Option<LastActivity>,
}

/// Kept as an age, since an `Instant` may not reach back past the boot.
struct LastActivity {
    reported: Instant,
    age_then: Duration,
    text: String,
}

impl LastActivity {
    fn age(&self, now: Instant) -> Duration {
        self.age_then.saturating_add(now - self.reported)
    }
}

impl IdleTracker {
    /// `None` if no use has been seen.
    pub fn unused_for(&self, now: Instant) -> Option<Duration> {
        Some(self.used.as_ref()?.age(now))
    }

    /// `idle` is how long the machine must go unused.
    pub fn judge(&mut self, activity: Activity, idle: Duration, now: Instant) -> Desktop {
        let record = |(age_then, text)| LastActivity { reported: now, age_then, text };
        let uses = activity.last_use.map(record).into_iter().chain(self.used.take());
        self.used = uses.min_by_key(|used| used.age(now));
        if let Some(why) = activity.unwitnessed {
            self.unwitnessed = Some(record((Duration::ZERO, why)));
        }

        let recent = |seen: &Option<LastActivity>| {
            seen.as_ref().filter(|seen| seen.age(now) < idle).map(|seen| seen.text.clone())
        };
        match (recent(&self.used), activity.blind.or_else(|| recent(&self.unwitnessed))) {
            (Some(how), _) => Desktop::InUse(how),
            (None, Some(why)) => Desktop::InDoubt(why),
            (None, None) => Desktop::Free,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Desktop::*, *};

    const MINUTE: Duration = Duration::from_secs(60);

    fn seen(change: impl FnOnce(&mut Activity)) -> Activity {
        let mut activity = Activity::default();
        change(&mut activity);
        activity
    }

    fn used(minutes_ago: u32, how: &str) -> Activity {
        seen(|activity| activity.last_use = Some((MINUTE * minutes_ago, how.into())))
    }

    /// Each step is a minute, what is seen then, and the verdict.
    fn play<const N: usize>(steps: [(u32, Activity, Desktop); N]) {
        let mut tracker = IdleTracker::default();
        let start = Instant::now();
        for (minute, activity, expected) in steps {
            let verdict = tracker.judge(activity, MINUTE * 15, start + MINUTE * minute);
            assert_eq!(verdict, expected, "at minute {minute}");
        }
    }

    #[test]
    fn the_idle_time_runs_from_the_latest_use_however_late_that_is_reported() {
        play([
            (0, used(15, "tty"), Free),
            (1, used(0, "mouse"), InUse("mouse".into())),
            (15, used(30, "tty"), InUse("mouse".into())),
            (16, Activity::default(), Free),
            (30, used(10, "tty"), InUse("tty".into())),
            (35, Activity::default(), Free),
        ]);
    }

    #[test]
    fn an_unwitnessed_past_is_waited_out_and_blindness_ends_at_once() {
        let blind = || seen(|activity| activity.blind = Some("blind".into()));
        play([
            (0, seen(|activity| activity.unwitnessed = Some("new".into())), InDoubt("new".into())),
            (14, Activity::default(), InDoubt("new".into())),
            (15, Activity::default(), Free),
            (16, blind(), InDoubt("blind".into())),
            (17, Activity::default(), Free),
            (18, used(0, "mouse"), InUse("mouse".into())),
            (19, blind(), InUse("mouse".into())),
            (99, blind(), InDoubt("blind".into())),
        ]);
    }
}
