//! Resting a host on which launch after launch fails, before it fails the whole queue.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use framewarden_supervisor::{Exit, LaunchFailure};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::check::{hold, release};
use crate::{
    live_settings::LiveSettings,
    model::{HoldKind, Launch},
    shared_table::SharedTable,
    text::{self, excerpt},
};

/// The longest hold is 16 times the first.
const MAX_DOUBLINGS: u32 = 4;
const MAX_DETAIL_BYTES: usize = 400;
/// What a shell exits with for a program that cannot be run or found, and what `cmd.exe` does.
const NO_PROGRAM: &[i32] = if cfg!(windows) { &[9009] } else { &[126, 127] };
/// A command that runs for this long has found its program.
const AT_ONCE: Duration = Duration::from_secs(10);

pub(crate) struct FailedLaunches {
    settings: LiveSettings,
    table: Arc<SharedTable>,
    streak: Mutex<Streak>,
    has_held: Notify,
}

/// The failures since a command last worked.
#[derive(Default)]
struct Streak {
    since: Option<Instant>,
    /// Failed launches that any launch would have had. These two count since a command last started.
    certain: usize,
    /// The users of the other failed launches. One user's own choices can cause any of those.
    not_started: HashSet<String>,
    /// The users whose commands started, and did not find their programs.
    without_program: HashSet<String>,
    /// How many holds they have led to, and how long the last one is.
    holds: u32,
    hold_for: Duration,
}

impl Streak {
    fn end(&mut self) {
        *self = Self { hold_for: self.hold_for, ..Self::default() };
    }

    /// A single user shows nothing about the host.
    fn length(&self) -> usize {
        let users = self.not_started.union(&self.without_program).count();
        self.certain + if users > 1 { users } else { 0 }
    }
}

impl FailedLaunches {
    pub(super) fn new(settings: LiveSettings, table: Arc<SharedTable>) -> Arc<Self> {
        Arc::new(Self { settings, table, streak: Mutex::default(), has_held: Notify::new() })
    }

    pub(crate) fn on_start(&self) {
        let mut streak = self.streak();
        streak.certain = 0;
        streak.not_started.clear();
    }

    pub(super) fn on_failure(&self, launch: &Launch, failure: &LaunchFailure) {
        self.add(&failure.detail, |streak| match failure.is_hosts_fault {
            true => streak.certain += 1,
            false => _ = streak.not_started.insert(launch.user_name.clone()),
        });
    }

    /// A scheduler sends shell text, so a missing renderer is no failed launch: the shell starts.
    pub(super) fn on_exit(&self, launch: &Launch, exit: Exit, run_time: Duration) {
        match exit {
            Exit::Code(code) if NO_PROGRAM.contains(&code) && run_time < AT_ONCE => {
                let detail = format!(
                    "{} ended at once with {exit}, which a shell gives for a program that is \
                     missing or cannot be run; see {}",
                    launch.title(),
                    launch.log_path.display(),
                );
                self.add(&detail, |streak| {
                    streak.without_program.insert(launch.user_name.clone());
                });
            }
            _ => self.streak().end(),
        }
    }

    /// Whether a command has started since then, and is still at work.
    fn has_worked(&self, since: Instant) -> bool {
        let table = self.table.read();
        let mut run_times = table.live().filter_map(|frame| frame.status()?.run_time());
        run_times.any(|run_time| (AT_ONCE..since.elapsed()).contains(&run_time))
    }

    fn add(&self, detail: &str, count: impl FnOnce(&mut Streak)) {
        let health = &self.settings.get().health;
        // A fault that is known already explains the failure.
        if health.hold_after_failed_launches == 0 || self.table.read().has_fault() {
            return;
        }
        let mut streak = self.streak();
        if streak.since.is_some_and(|since| self.has_worked(since)) {
            streak.end();
        }
        let since = Some(*streak.since.get_or_insert_with(Instant::now));
        count(&mut streak);
        if streak.length() < health.hold_after_failed_launches {
            return;
        }
        let hold_for =
            health.failed_launch_hold.saturating_mul(1 << streak.holds.min(MAX_DOUBLINGS));
        *streak =
            Streak { since, holds: streak.holds.saturating_add(1), hold_for, ..Streak::default() };
        let reason = format!(
            "launches keep failing, so the host rests for {}; the last: {}",
            text::duration(hold_for),
            excerpt(detail, MAX_DETAIL_BYTES),
        );
        hold(&self.table, HoldKind::FailedLaunches, &reason);
        self.has_held.notify_one();
    }

    /// Ends each hold when its time is up.
    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            self.has_held.notified().await;
            let hold_for = self.streak().hold_for;
            sleep(hold_for).await;
            release(&self.table, HoldKind::FailedLaunches);
        }
    }

    fn streak(&self) -> MutexGuard<'_, Streak> {
        self.streak.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
