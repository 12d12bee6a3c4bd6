//! NIMBY: leaving a workstation to whoever uses it.

#[cfg(test)]
mod tests;
mod visit;

use std::{mem::discriminant, sync::Arc, time::Duration};

use async_trait::async_trait;
use chrono::Local;
use framewarden_supervisor::{
    AttemptId, Kill,
    host::activity::{self, Activity},
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use visit::{Verdict, Visit};

use crate::{
    attempts::{PAUSE_TIMEOUT, Trees},
    config::Workstation,
    live_settings::LiveSettings,
    model::{Attempt, Cause, Desktop, Hold, IdleTracker, PauseCause, THE_AGENT, Table},
    shared_table::SharedTable,
    tasks::if_slow,
};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// With `nimby-pause`, whose point is that the person feels no delay.
const PAUSING_INTERVAL: Duration = Duration::from_millis(500);
/// The keeper ends a pause this much after the guard should have.
const KEEPERS_MARGIN: Duration = Duration::from_secs(15);
/// A sensor that takes longer over one look counts as blind.
const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

#[async_trait]
pub(crate) trait ActivitySensor: Send {
    async fn look(&mut self) -> Activity;
}

#[async_trait]
impl ActivitySensor for activity::Sensor {
    async fn look(&mut self) -> Activity {
        activity::Sensor::look(self).await
    }
}

#[derive(Default)]
struct Seen {
    idle: IdleTracker,
    visit: Visit,
}

pub(crate) struct DesktopGuard {
    table: Arc<SharedTable>,
    trees: Arc<dyn Trees>,
    settings: LiveSettings,
    switched_on: Notify,
}

impl DesktopGuard {
    pub(crate) fn new(
        table: Arc<SharedTable>,
        trees: Arc<dyn Trees>,
        settings: LiveSettings,
    ) -> Self {
        Self { table, trees, settings, switched_on: Notify::new() }
    }

    /// Returns after the first look.
    pub(crate) async fn switch_on(&self) {
        if !self.is_on() {
            self.set_desktop(Desktop::Unseen);
            self.switched_on.notify_one();
        }
        self.table.wait_until(LOOK_TIMEOUT * 2, |table| table.desktop != Desktop::Unseen).await;
    }

    pub(crate) fn switch_off(&self) {
        self.set_desktop(Desktop::Unwatched);
    }

    /// Has a sensor, and so holds input devices open, only while it is switched on.
    pub(crate) async fn run<S: ActivitySensor>(self: Arc<Self>, new_sensor: impl Fn() -> S) {
        loop {
            self.switched_on.notified().await;
            self.watch(new_sensor()).await;
        }
    }

    async fn watch(&self, mut sensor: impl ActivitySensor) {
        let mut seen = Seen::default();
        while self.is_on() {
            let when_blind = self.act_on(&mut seen, no_answer());
            let activity = if_slow(sensor.look(), LOOK_TIMEOUT, when_blind).await;
            self.act_on(&mut seen, activity).await;

            let workstation = &self.settings.get().workstation;
            let longest = workstation.nimby_pause.map_or(MAX_INTERVAL, |_| PAUSING_INTERVAL);
            let interval = (workstation.nimby_idle / 4).clamp(MIN_INTERVAL, longest);
            // Whoever switches the guard off and on again is waiting for a look.
            let _ = timeout(interval, self.switched_on.notified()).await;
        }
        self.resume_all();
    }

    async fn act_on(&self, seen: &mut Seen, activity: Activity) {
        let Workstation { nimby_idle, nimby_pause, nimby_hours, .. } =
            &self.settings.get().workstation;
        let now = Instant::now().into_std();
        let desktop = seen.idle.judge(activity, *nimby_idle, now);
        let local = Local::now().naive_local();
        let applies =
            nimby_hours.is_empty() || nimby_hours.iter().any(|hours| hours.contains(local));
        let desktop = if applies { desktop } else { Desktop::Free };
        // The guard may have been switched off during the look.
        if !self.is_on() {
            return;
        }
        self.set_desktop(desktop.clone());
        let how = match desktop {
            Desktop::InUse(how) => how,
            // Frames are neither killed nor resumed on a suspicion.
            Desktop::InDoubt(_) => return,
            _ => {
                seen.visit = Visit::default();
                return self.resume_all();
            }
        };
        let verdict = nimby_pause.map_or(Verdict::Kill, |limit| {
            let paused_for =
                self.paused().into_iter().map(|(_, length)| length).max().unwrap_or_default();
            seen.visit.judge(seen.idle.unused_for(now).unwrap_or_default(), paused_for, limit, now)
        });
        let victims = match verdict {
            Verdict::Run => return self.resume_all(),
            Verdict::Pause(limit) => {
                self.pause_all(&how, limit.saturating_add(KEEPERS_MARGIN)).await
            }
            Verdict::Kill => self.table.read().in_the_users_way(),
        };
        if !victims.is_empty() {
            self.trees.kill_all(victims, Kill::new(Cause::DesktopInUse, THE_AGENT, how)).await;
        }
    }

    /// Returns the frames that could not be paused, such as those that have yet to start. One whose
    /// command is over is left to finish.
    async fn pause_all(&self, how: &str, limit: Duration) -> Vec<AttemptId> {
        let in_the_way = |table: &Table, is_wanted: fn(&Attempt) -> bool| {
            let mut ids = table.in_the_users_way();
            ids.retain(|id| table.get(*id).is_some_and(is_wanted));
            ids
        };
        let at_work = in_the_way(&self.table.read(), Attempt::is_at_work);
        for id in &at_work {
            self.trees
                .pause(*id, PauseCause::DesktopInUse.pause(THE_AGENT, how.into(), Some(limit)));
        }
        let are_paused = |table: &Table| {
            !at_work.iter().any(|id| table.get(*id).is_some_and(Attempt::is_at_work))
        };
        self.table.wait_until(PAUSE_TIMEOUT, are_paused).await;
        in_the_way(&self.table.read(), |frame| frame.paused().is_none() && !frame.has_exited())
    }

    fn resume_all(&self) {
        self.paused().into_iter().for_each(|(id, _)| self.trees.resume(id));
    }

    /// The frames that this guard has paused, and for how long.
    fn paused(&self) -> Vec<(AttemptId, Duration)> {
        let length = |frame: &Attempt| {
            Some((frame.id, frame.paused_for(PauseCause::DesktopInUse)?.length()))
        };
        self.table.read().live().filter_map(length).collect()
    }

    fn is_on(&self) -> bool {
        self.table.read().desktop.is_watched()
    }

    fn set_desktop(&self, desktop: Desktop) {
        let before = self.table.read().desktop.clone();
        if discriminant(&before) != discriminant(&desktop) {
            log_change(&desktop);
        }
        if before != desktop {
            self.table.change(|table| table.desktop = desktop);
        }
    }
}

fn log_change(desktop: &Desktop) {
    match (desktop, Hold::desktop(desktop)) {
        (Desktop::InDoubt(_), Some(hold)) => tracing::warn!("taking no frames: {hold}"),
        (_, Some(hold)) => tracing::info!("taking no frames: {hold}"),
        (Desktop::Unwatched, None) => tracing::info!("no longer watching the desktop"),
        (Desktop::Unseen, None) => tracing::info!("watching the desktop"),
        (_, None) => tracing::info!("the desktop is idle"),
    }
}

fn no_answer() -> Activity {
    let mut activity = Activity::default();
    activity.blind = Some("the system does not say who is logged in".into());
    activity
}
