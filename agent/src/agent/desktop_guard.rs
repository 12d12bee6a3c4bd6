//! Leaving a workstation to whoever uses it.

use std::{
    mem::discriminant,
    sync::Arc,
    time::{Duration, Instant},
};

use framewarden_supervisor::{
    Error, Kill, KillCause,
    host::activity::{Activity, Sensor},
};
use tokio::time::timeout;

use super::Agent;
use crate::{
    frames::{Desktop, Vigil},
    patience::wait_out,
    platform::children,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// A sensor that takes longer over one look counts as blind.
const PATIENCE: Duration = Duration::from_secs(5);

impl Agent {
    /// Switching on outlasts a restart. Switching off does not overrule the setting after one.
    pub(crate) async fn switch_nimby(self: Arc<Self>, is_on: bool) -> Result<(), Error> {
        self.change(|table| table.host.is_nimby_requested = is_on);
        if is_on {
            self.watch_desktop().await;
        } else {
            self.set_desktop(Desktop::Unwatched);
        }
        self.save_host_note().await
    }

    /// Returns after the first look.
    pub(super) async fn watch_desktop(&self) {
        if !self.table().desktop.is_watched() {
            self.set_desktop(Desktop::Unseen);
            self.desktop_watched.notify_one();
        }
        self.wait_until(PATIENCE * 2, |table| table.desktop != Desktop::Unseen).await;
    }

    /// Holds no device open while the desktop is not watched.
    pub(super) async fn guard_desktop(self: Arc<Self>) {
        loop {
            self.desktop_watched.notified().await;
            let (mut sensor, mut vigil) = (Sensor::default(), Vigil::default());
            while self.table().desktop.is_watched() {
                let look = children::without_reaper(move || (sensor.look(), sensor));
                let looked = wait_out(look, PATIENCE, self.act_on(&mut vigil, no_answer())).await;
                let activity;
                (activity, sensor) = looked.unwrap_or_else(|| (no_answer(), Sensor::default()));
                self.act_on(&mut vigil, activity).await;
                let idle = self.settings().workstation.nimby_idle;
                let pause = (idle / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                // Whoever switches it off and on again waits for the next look.
                let _ = timeout(pause, self.desktop_watched.notified()).await;
            }
        }
    }

    async fn act_on(self: &Arc<Self>, vigil: &mut Vigil, activity: Activity) {
        let verdict = vigil.judge(activity, self.settings().workstation.nimby_idle, Instant::now());
        // It may have been switched off during the look.
        if !self.table().desktop.is_watched() {
            return;
        }
        self.set_desktop(verdict.clone());
        let in_the_way = self.table().in_the_users_way();
        if let Desktop::InUse(how) = verdict
            && !in_the_way.is_empty()
        {
            self.kill_each(in_the_way, &Kill::new(KillCause::DesktopInUse, "the agent", how)).await;
        }
    }

    fn set_desktop(&self, desktop: Desktop) {
        if self.table().desktop == desktop {
            return;
        }
        let before = self.change(|table| std::mem::replace(&mut table.desktop, desktop));
        let table = self.table();
        if discriminant(&before) != discriminant(&table.desktop) {
            match table.desktop_hold() {
                Some(hold) if matches!(table.desktop, Desktop::InDoubt(_)) => {
                    tracing::warn!("taking no frames: {hold}");
                }
                Some(hold) => tracing::info!("taking no frames: {hold}"),
                None if table.desktop == Desktop::Free => tracing::info!("the desktop is idle"),
                None if table.desktop.is_watched() => tracing::info!("watching the desktop"),
                None => tracing::info!("no longer watching the desktop"),
            }
        }
    }
}

fn no_answer() -> Activity {
    let mut activity = Activity::default();
    activity.blind = Some("the system does not say who is logged in".into());
    activity
}
