//! The task that takes one attempt from its record to the history: wait, run, report, archive.
//!
//! New and adopted attempts take the same path, and pass the steps that they have already done.

use std::{
    future,
    sync::Arc,
    time::{Duration, SystemTime},
};

use framewarden_supervisor::{
    Accepted, AttemptId, Ending, Finished, Outcome, Paused, Status, Supervisor,
};
use tokio::time::{sleep, timeout};

use crate::{
    Purpose,
    accounting::Accounting,
    attempts::{Attempts, DISK_TIMEOUT, Entry},
    health::Health,
    housekeeping::Housekeeper,
    live_settings::LiveSettings,
    memory_monitor::MemoryMonitor,
    model::{Delivery, ExitReport, Launch, MIN_REMEMBERED, Reason, crash_of},
    reporter::Reporter,
    shared_table::SharedTable,
    tasks::if_slow,
    text::{self, printable},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// An ending that is acknowledged this soon is spared the wait for the disk.
const SYNC_DELAY: Duration = Duration::from_secs(1);

/// How long an attempt may keep its start-up slot from other jobs.
const SLOW_START: Duration = Duration::from_secs(2);

/// Hears of the starts and the ends that this run of the agent sees, each once.
pub trait Observer: Send + Sync {
    fn on_start(&self, launch: &Launch, started: SystemTime);
    fn on_outcome(&self, launch: &Launch, outcome: &Outcome);
}

pub(crate) struct Lifecycle {
    pub(crate) settings: LiveSettings,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) supervisor: Arc<Supervisor<Purpose>>,
    pub(crate) attempts: Arc<Attempts>,
    pub(crate) memory: Arc<MemoryMonitor>,
    pub(crate) housekeeper: Arc<Housekeeper>,
    pub(crate) health: Health,
    /// `None` without a scheduler.
    pub(crate) reporter: Option<Arc<Reporter>>,
    pub(crate) accounting: Arc<Accounting>,
    pub(crate) observer: Arc<dyn Observer>,
}

impl Lifecycle {
    /// Starts the task for an attempt that is in the table.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        attempt: Accepted<Purpose>,
        entry: Arc<Entry>,
        launch: Arc<Launch>,
    ) {
        tokio::spawn(self.clone().run_attempt(attempt, entry, launch));
    }

    async fn run_attempt(
        self: Arc<Self>,
        attempt: Accepted<Purpose>,
        entry: Arc<Entry>,
        launch: Arc<Launch>,
    ) {
        let id = attempt.id();
        self.table.wait_for_turn(id).await;
        let finished = self.supervise(attempt, &launch).await;
        tokio::join!(
            self.report(&finished, &entry, &launch),
            self.housekeeper.run_after(id, &launch, finished.outcome()),
            self.accounting.record(id, launch.clone(), finished.outcome().clone()),
        );
        self.archive(finished, &entry).await;
        self.trim_history().await;
    }

    /// Starts or adopts the keeper, and keeps the table up to date until the tree is gone.
    async fn supervise(
        self: &Arc<Self>,
        attempt: Accepted<Purpose>,
        launch: &Arc<Launch>,
    ) -> Finished<Purpose> {
        let id = attempt.id();
        let since = SystemTime::now();
        let on_status = {
            let lifecycle = self.clone();
            let launch = launch.clone();
            move |status| lifecycle.on_status(id, &launch, since, status)
        };
        let on_slow = async { self.table.change(|table| table.mark_slow_start(id)) };
        let finished = if_slow(attempt.start_with(on_status).wait(), SLOW_START, on_slow).await;
        // An adopted attempt may have been found with its outcome.
        if self.table.read().is_live(id) {
            self.observe_start(id, launch, since, finished.outcome().started);
            self.on_outcome(id, launch, finished.outcome());
        }
        // The report must not show memory pressure that this very ending relieved.
        if self.table.read().pressure.is_some() {
            self.memory.refresh().await;
        }
        finished
    }

    fn on_status(&self, id: AttemptId, launch: &Launch, since: SystemTime, status: Status) {
        self.observe_start(id, launch, since, status.started);
        if status.kill.as_ref().is_some_and(|kill| kill.cause.is_memory())
            && let Some(entry) = self.attempts.get(id)
        {
            entry.handle.set_memory_snapshot(|| self.memory.snapshot_around(id));
        }
        let was_paused = self.table.read().get(id).is_some_and(|frame| frame.paused().is_some());
        match &status.paused {
            Some(Paused { pause, .. }) if !was_paused && status.kill.is_none() => {
                let why =
                    printable(&format!("{} by {}: {}", pause.cause, pause.by, pause.evidence));
                tracing::info!(attempt = %id, "{} is paused: {why}", launch.title());
            }
            None if was_paused && status.kill.is_none() => {
                tracing::info!(attempt = %id, "{} goes on", launch.title())
            }
            _ => {}
        }
        self.table.change(|table| table.update(id, status));
    }

    /// A start from before `since` was seen by an earlier run of the agent.
    fn observe_start(
        &self,
        id: AttemptId,
        launch: &Launch,
        since: SystemTime,
        started: Option<SystemTime>,
    ) {
        let known = self.table.read().get(id).and_then(|frame| frame.status()?.started);
        if started.is_some() && known.is_none() {
            self.health.launches.on_start();
        }
        if let Some(started) = started.filter(|at| known.is_none() && *at >= since) {
            self.observer.on_start(launch, started);
        }
    }

    fn on_outcome(&self, id: AttemptId, launch: &Launch, outcome: &Outcome) {
        let has_housekeeping = self.housekeeper.is_planned(id);
        self.table.change(|table| table.finish(id, outcome.clone().into(), has_housekeeping));
        self.observer.on_outcome(launch, outcome);
        log_outcome(id, launch, outcome);
        self.health.on_outcome(launch, outcome);
    }

    /// Returns when the completion is acknowledged or superseded.
    async fn report(&self, finished: &Finished<Purpose>, entry: &Entry, launch: &Launch) {
        let id = finished.id();
        if self.table.read().needs_report(id) {
            tokio::select! {
                biased;
                () = entry.settled.notified() => {}
                () = self.deliver(finished, launch) => {}
            }
        }
        self.table.change(|table| table.advance_delivery(id, Delivery::Settled));
        // Without housekeeping, archiving comes next and records the same.
        if self.table.read().is_in_housekeeping(id) {
            self.attempts.save_note(id).await;
        }
    }

    /// Never returns for an ending that is a caller's to acknowledge.
    async fn deliver(&self, finished: &Finished<Purpose>, launch: &Launch) {
        let Some(reporter) = self.reporter.as_ref().filter(|_| !launch.is_watched()) else {
            sleep(SYNC_DELAY).await;
            sync_outcome(finished).await;
            return future::pending().await;
        };
        let id = finished.id();
        let outcome = finished.outcome();
        // A scheduler books a failed launch again at once, so the delay keeps that loop slow.
        if matches!(outcome.ending, Ending::NotStarted(_)) {
            let delay = self.settings.get().frames.failed_launch_delay;
            sleep(delay.saturating_sub(outcome.since_end())).await;
        }
        // Recorded before sending: the scheduler may answer the report with a retry of the frame,
        // which neither this agent nor the next must take for a repeated launch.
        self.table.change(|table| table.advance_delivery(id, Delivery::Sent));
        self.attempts.save_note(id).await;

        reporter.deliver_completion(id, sync_outcome(finished)).await;
    }

    async fn archive(&self, finished: Finished<Purpose>, entry: &Entry) {
        let id = finished.id();
        let _no_more_notes = entry.saving.lock().await;
        if let Err(error) = finished.archive().await {
            tracing::warn!(attempt = %id, "{error}; a restart may report this frame again");
        }
        self.attempts.remove(id);
    }

    pub(crate) async fn trim_history(&self) {
        let keep = self.settings.get().frames.history;
        let is_archived = |id| self.attempts.get(id).is_none();
        let evicted = self.table.change(|table| table.evict(keep, is_archived));
        // Before their records go, which are all that tells a repeat until then.
        if keep < MIN_REMEMBERED && !evicted.is_empty() {
            self.housekeeper.control.save_or_warn("not know a finished frame's repeat").await;
        }
        for id in evicted {
            if let Err(error) = self.supervisor.forget(id).await {
                tracing::warn!("{error}");
            }
        }
    }

    /// Writes to the lock file while attempts wait, so that the next agent knows how long we were
    /// down, and starts none that a scheduler may have given up on.
    pub(crate) async fn heartbeat(self: Arc<Self>) {
        loop {
            if !self.table.read().queued().is_empty() {
                self.supervisor.heartbeat().await;
            }
            sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}

async fn sync_outcome(finished: &Finished<Purpose>) {
    if let Ok(Err(error)) = timeout(DISK_TIMEOUT, finished.sync()).await {
        tracing::warn!("{error}; a power cut could lose this report");
    }
}

fn log_outcome(attempt: AttemptId, launch: &Launch, outcome: &Outcome) {
    let title = launch.title();
    let mut line = format!(
        "{title} ended with {} after {}, peak {}",
        ExitReport::of(outcome, launch),
        text::duration(outcome.run_time),
        outcome.usage.peak_rss,
    );
    if let Some(crash) = crash_of(outcome) {
        line += &format!(": {crash}");
    }
    if let Some(Reason { cause, by, evidence, .. }) = Reason::of_outcome(outcome) {
        line += &format!(": {cause} by {by}: {evidence}");
    }
    let line = printable(&line);
    match outcome.ending {
        Ending::Exited(_) | Ending::Killed { .. } => tracing::info!(%attempt, "{line}"),
        Ending::NotStarted(_) | Ending::Lost(_) => tracing::warn!(%attempt, "{line}"),
    }
    if let Some(error) = &outcome.log_error {
        tracing::warn!(%attempt, "the log of {title} is incomplete: {}", printable(error));
    }
}
