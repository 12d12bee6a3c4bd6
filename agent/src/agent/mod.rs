//! The running agent: the frame table, with the I/O around it.
//!
//! A frame flows one way: request, ledger, record, keeper, outcome, report.

mod lifecycle;
mod memory_guard;
mod recovery;
mod reporter;
mod stuck;

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use framewarden_supervisor::{Attempt, AttemptId, Kill, Spec, Stage, Supervisor, host::Memory};
use memory_guard::MemoryGuard;
use tokio::sync::{Notify, watch};

use crate::{
    config::Settings,
    frames::{Admission, Launch, Ledger, Refusal, Table},
    machine::Machine,
    opencue::Uplink,
    text,
};

/// How long a status call waits for a fresh measurement before it gives the last one.
const MEASURE_PATIENCE: Duration = Duration::from_millis(30);

pub(crate) struct Agent {
    pub(crate) settings: Settings,
    pub(crate) listening: SocketAddr,
    /// What the scheduler knows this host as. It is fixed by the first report that gets through.
    name: watch::Sender<String>,
    pub(crate) machine: Machine,
    pub(crate) supervisor: Supervisor,
    uplink: Uplink,
    table: watch::Sender<Table>,
    /// For each attempt that is not settled.
    handles: Mutex<HashMap<AttemptId, Handle>>,
    /// Held from admission to record, so that no repeat is told OK of a launch that then fails.
    launching: tokio::sync::Mutex<()>,
    report_now: Notify,
    memory_guard: MemoryGuard,
}

#[derive(Clone)]
struct Handle {
    attempt: Attempt,
    superseded: Arc<Notify>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the launch cannot be recorded, so nothing was started: {0}")]
    Unrecorded(#[from] framewarden_supervisor::Error),
}

impl Agent {
    /// Returns with the frames of any earlier run adopted, and reports going out.
    pub(crate) async fn start(
        settings: Settings,
        (name, listening): (String, SocketAddr),
        machine: Machine,
        supervisor: Supervisor,
    ) -> Arc<Self> {
        let agent = Arc::new(Self {
            uplink: Uplink::new(settings.scheduler.clone()),
            table: watch::Sender::new(Table::new(machine.cores)),
            memory_guard: MemoryGuard::new(&settings),
            settings,
            listening,
            name: watch::Sender::new(name),
            machine,
            supervisor,
            handles: Mutex::default(),
            launching: tokio::sync::Mutex::default(),
            report_now: Notify::new(),
        });
        agent.recover().await;
        // Before the boot report, which must not offer a host that is short of memory.
        agent.look_at_memory();
        tokio::spawn(agent.clone().guard_memory());
        tokio::spawn(agent.clone().watch_for_stuck_frames());
        tokio::spawn(agent.clone().report_forever());
        agent
    }

    pub(crate) fn name(&self) -> String {
        self.name.borrow().clone()
    }

    /// Do not hold this across an `await`.
    pub(crate) fn table(&self) -> watch::Ref<'_, Table> {
        self.table.borrow()
    }

    pub(crate) fn watch_table(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    pub(crate) fn memory(&self) -> Memory {
        let used = self.table().memory_in_use();
        self.machine.memory(used)
    }

    /// Returns once the launch is recorded; the command starts afterwards. Must not be cancelled.
    pub(crate) async fn launch(
        self: Arc<Self>,
        mut launch: Launch,
        spec: Spec,
    ) -> Result<(), LaunchError> {
        let _one_at_a_time = self.launching.lock().await;
        self.look_at_memory();
        launch.sequence = self.table().next_sequence();
        let (launch, attempt) = (Arc::new(launch), self.supervisor.new_attempt());
        let id = attempt.id();
        let Admission::New { supersedes } = self.change(|table| table.admit(id, launch.clone()))?
        else {
            tracing::debug!("{} was launched again; nothing to do", launch.title());
            return Ok(());
        };
        let handle = self.register(attempt);
        if let Some(earlier) = supersedes.and_then(|earlier| self.handle(earlier)) {
            earlier.superseded.notify_one();
        }
        if let Err(error) = self.supervisor.accept(&handle.attempt, spec, &*launch).await {
            self.handles().remove(&id);
            self.change(|table| table.withdraw(id));
            return Err(error.into());
        }
        tracing::info!(attempt = %id, "accepted {} on {}", launch.title(), text::cores(launch.cores));
        tokio::spawn(self.clone().see_through(handle, launch, None));
        Ok(())
    }

    /// Returns once the cause is recorded. The kill goes ahead even if the caller stops waiting.
    pub(crate) async fn kill(&self, id: AttemptId, kill: Kill) {
        let is_live = self.table().get(id).is_some_and(|frame| frame.status().is_some());
        let Some(Handle { attempt, .. }) = self.handle(id).filter(|_| is_live) else { return };
        if kill.cause.is_memory() {
            attempt.explain(|| self.scene_around(id, None));
        }
        let shown = kill.clone();
        let _ = tokio::spawn(async move { attempt.kill(kill).await }).await;
        self.change(|table| {
            table.update(id, |status| {
                // The keeper is the judge, and its next news replaces this.
                if status.stage != Stage::Ending {
                    (status.stage, status.kill) = (Stage::Ending, Some(shown));
                }
            });
        });
    }

    /// Brings a running frame's usage up to date, if that can be done at once.
    pub(crate) async fn measure(&self, id: AttemptId) {
        let is_running = self.table().get(id).and_then(|f| f.status()?.pid).is_some();
        if let Some(handle) = self.handle(id).filter(|_| is_running) {
            let _ = tokio::time::timeout(MEASURE_PATIENCE, handle.attempt.measure()).await;
        }
    }

    /// The whole command and environment, which are too large to keep in memory.
    pub(crate) async fn spec(&self, id: AttemptId) -> Option<Spec> {
        self.handle(id)?.attempt.spec().await.ok()?
    }

    pub(crate) fn change_locks(&self, change: impl FnOnce(&mut Ledger)) {
        let (locked, total) = self.change(|table| {
            change(&mut table.ledger);
            (table.ledger.locked(), table.ledger.total())
        });
        tracing::info!("{locked} of {total} cores are locked");
        self.report_now.notify_one();
    }

    /// The one way that the table changes, so that watchers miss nothing.
    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut result = None;
        self.table.send_modify(|table| {
            let was_held = table.is_held();
            result = Some(change(table));
            if table.is_held() != was_held {
                self.report_now.notify_one();
            }
        });
        result.unwrap_or_else(|| unreachable!("send_modify always calls its argument"))
    }

    fn register(&self, attempt: Attempt) -> Handle {
        let handle = Handle { attempt, superseded: Arc::default() };
        self.handles().insert(handle.attempt.id(), handle.clone());
        handle
    }

    fn handle(&self, id: AttemptId) -> Option<Handle> {
        self.handles().get(&id).cloned()
    }

    fn handles(&self) -> MutexGuard<'_, HashMap<AttemptId, Handle>> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
