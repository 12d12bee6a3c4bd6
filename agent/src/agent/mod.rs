//! The running agent: the frame table, with the I/O around it.
//!
//! A frame flows one way: request, ledger, record, keeper, outcome, report.

mod admission;
mod departure;
mod desktop_guard;
mod gpus;
mod housekeeping;
mod kills;
mod lifecycle;
mod memory_guard;
mod recovery;
mod reporter;
mod reservations;
mod stuck;

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub(crate) use admission::LaunchError;
use admission::Turnstiles;
use framewarden_supervisor::{Attempt, AttemptId, Error, Spec, Supervisor, host::Memory};
use housekeeping::Housekeeping;
use memory_guard::MemoryGuard;
use tokio::{
    sync::{self, Notify, watch},
    time::timeout,
};

use crate::{
    config::Settings,
    frames::{Resources, Table},
    machine::{self, Machine},
    metrics::Metrics,
    net::{Dialer, Gate},
    opencue::Uplink,
};

/// How long a status call waits for a fresh measurement before it gives the last one.
const MEASURE_PATIENCE: Duration = Duration::from_millis(30);

pub(crate) struct Agent {
    settings: watch::Sender<Arc<Settings>>,
    pub(crate) gate: Arc<Gate>,
    pub(crate) listening: SocketAddr,
    /// What the scheduler knows this host as. It is fixed by the first report that gets through.
    name: watch::Sender<String>,
    pub(crate) machine: Machine,
    pub(crate) supervisor: Supervisor,
    pub(crate) metrics: Metrics,
    uplink: Uplink,
    table: watch::Sender<Table>,
    /// Tells this run's table revisions from another's.
    pub(crate) run_id: u32,
    /// For each attempt that is not archived.
    handles: Mutex<HashMap<AttemptId, Arc<Handle>>>,
    launching: Turnstiles,
    saving_host_note: sync::Mutex<()>,
    report_now: Notify,
    desktop_watched: Notify,
    memory_guard: MemoryGuard,
}

/// The side of an attempt that does I/O.
struct Handle {
    attempt: Attempt,
    housekeeping: Option<Housekeeping>,
    may_start: Notify,
    superseded: Notify,
    /// Held while its note is written, so that an older one never replaces a newer.
    saving: sync::Mutex<()>,
}

/// Runs a change in a task of its own, which a caller that hangs up cannot cut short.
pub(crate) async fn to_completion<T: Send + 'static>(
    change: impl Future<Output = T> + Send + 'static,
) -> Result<T, tonic::Status> {
    tokio::spawn(change).await.map_err(|error| tonic::Status::internal(error.to_string()))
}

impl Agent {
    /// Returns with the frames of any earlier run adopted, and reports going out.
    pub(crate) async fn start(
        settings: Settings,
        (name, listening): (String, SocketAddr),
        machine: Machine,
        supervisor: Supervisor,
        dialer: Dialer,
    ) -> Arc<Self> {
        let total = Resources {
            cores: machine.cores,
            gpus: settings.gpus.unwrap_or(0),
            memory: machine.memory(Default::default()).total,
        };
        let host = supervisor.read_host_note().unwrap_or_default();
        let table = Table::new(total, settings.hooks.max_starting.get(), host);
        let agent = Arc::new(Self {
            uplink: Uplink::new(settings.scheduler.clone(), dialer),
            gate: Gate::new(settings.allowed.clone(), settings.scheduler.clone()).into(),
            table: watch::Sender::new(table.within_descriptors(machine::claim_descriptors())),
            run_id: fastrand::u32(..),
            memory_guard: MemoryGuard::new(&settings, supervisor.gauge()),
            settings: watch::Sender::new(settings.into()),
            listening,
            name: watch::Sender::new(name),
            machine,
            supervisor,
            metrics: Metrics::default(),
            handles: Mutex::default(),
            launching: Turnstiles::default(),
            saving_host_note: sync::Mutex::default(),
            report_now: Notify::new(),
            desktop_watched: Notify::new(),
        });
        tokio::spawn(agent.clone().guard_desktop());
        tokio::join!(agent.recover(), agent.find_gpus());
        // Before the boot report, which must not offer a host that is in use or short of memory.
        if agent.settings().workstation.nimby || agent.table().host.is_nimby_requested {
            agent.watch_desktop().await;
        }
        agent.look_at_memory();
        tokio::spawn(agent.clone().guard_memory());
        tokio::spawn(agent.clone().watch_for_stuck_frames());
        tokio::spawn(agent.clone().vouch_for_waiting_frames());
        tokio::spawn(agent.clone().report_forever());
        agent
    }

    pub(crate) fn name(&self) -> String {
        self.name.borrow().clone()
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    /// Returns the keys of the settings that differ and cannot change without a restart.
    pub(crate) fn reload(&self, new: Settings) -> Vec<&'static str> {
        let (settings, kept) = self.settings().reloaded(new);
        self.gate.allow(settings.allowed.clone());
        self.settings.send_replace(settings.into());
        self.report_now.notify_one();
        kept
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

    /// Brings a running frame's usage up to date, if that can be done at once.
    pub(crate) async fn measure(&self, id: AttemptId) {
        let is_running = self.table().get(id).and_then(|f| f.status()?.pid).is_some();
        if let Some(handle) = self.handle(id).filter(|_| is_running) {
            let _ = timeout(MEASURE_PATIENCE, handle.attempt.measure()).await;
        }
    }

    /// The whole command and environment, which are too large to keep in memory.
    pub(crate) async fn spec(&self, id: AttemptId) -> Option<Spec> {
        self.handle(id)?.attempt.spec().await.ok()?
    }

    /// The one way that the table changes, so that watchers and waiting frames miss nothing.
    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let (mut result, mut started) = (None, Vec::new());
        self.table.send_modify(|table| {
            let was_held = table.is_held();
            result = Some(change(table));
            started = table.start_waiting();
            if table.is_held() != was_held {
                self.report_now.notify_one();
            }
        });
        for handle in started.into_iter().filter_map(|id| self.handle(id)) {
            handle.may_start.notify_one();
        }
        result.unwrap_or_else(|| unreachable!("send_modify always calls its argument"))
    }

    /// Returns whether the table came to satisfy `holds` within `patience`.
    async fn wait_until(&self, patience: Duration, holds: impl FnMut(&Table) -> bool) -> bool {
        timeout(patience, self.watch_table().wait_for(holds)).await.is_ok()
    }

    /// A note that cannot be written is still acted on, until the agent stops.
    async fn save_note(&self, id: AttemptId) {
        let Some(handle) = self.handle(id) else { return };
        let _in_order = handle.saving.lock().await;
        let note = self
            .table()
            .get(id)
            .filter(|_| self.handle(id).is_some())
            .map(|frame| frame.note.clone());
        if let Some(note) = note
            && let Err(error) = handle.attempt.write_note(note).await
        {
            tracing::warn!(attempt = %id, "{error}");
        }
    }

    async fn save_host_note(&self) -> Result<(), Error> {
        let _in_order = self.saving_host_note.lock().await;
        let note = self.table().host.clone();
        self.supervisor.write_host_note(note).await
    }

    /// `housekeeper` is the attempt's housekeeping, if an earlier run of the agent began it.
    fn register(&self, attempt: Attempt, housekeeper: Option<Attempt>) -> Arc<Handle> {
        let adopted = housekeeper.map(|attempt| Housekeeping { attempt, is_adopted: true });
        let planned = || Housekeeping { attempt: self.supervisor.new_attempt(), is_adopted: false };
        let handle = Arc::new(Handle {
            attempt,
            housekeeping: adopted
                .or_else(|| self.settings().hooks.housekeeping.is_some().then(planned)),
            may_start: Notify::new(),
            superseded: Notify::new(),
            saving: sync::Mutex::default(),
        });
        self.handles().insert(handle.attempt.id(), handle.clone());
        handle
    }

    fn handle(&self, id: AttemptId) -> Option<Arc<Handle>> {
        self.handles().get(&id).cloned()
    }

    fn handles(&self) -> MutexGuard<'_, HashMap<AttemptId, Arc<Handle>>> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
