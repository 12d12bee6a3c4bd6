//! Taking a launch in: check it, admit it to the table, record it, and start its task.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, SystemTime},
};

use framewarden_supervisor::{AttemptId, Spec, Supervisor};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep, timeout},
};

use crate::{
    Purpose,
    attempts::{Attempts, Trees},
    framelog::loki,
    host::Host,
    launch_policy::Policy,
    lifecycle::Lifecycle,
    live_settings::LiveSettings,
    model::{
        Admission, InvalidRequest, Launch, LaunchRequest, Refusal,
        memory::{forecast, gate::Verdict},
    },
    net,
    shared_table::SharedTable,
};

/// How long a launch waits for those before it to be recorded, so that a hung disk gathers none.
const TURN_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a launch waits for its layer's first frame to show its size, and how often it looks.
/// Declining it would leave the host short of work until its next report.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(1);
const TRIAL_INTERVAL: Duration = Duration::from_millis(70);

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(transparent)]
    Invalid(#[from] InvalidRequest),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the launch cannot be recorded, so nothing was started: {0}")]
    Unrecorded(#[from] framewarden_supervisor::Error),
    /// An earlier copy of the request may be the one that the disk holds, so this is no refusal.
    #[error("the state disk has yet to record an earlier launch; repeat this one, or kill it")]
    Stalled,
}

pub struct Launched {
    pub id: AttemptId,
    /// An earlier copy of the request was taken.
    pub is_repeat: bool,
}

pub struct Launcher {
    pub(crate) settings: LiveSettings,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) host: Arc<Host>,
    pub(crate) supervisor: Arc<Supervisor<Purpose>>,
    pub(crate) attempts: Arc<Attempts>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    /// A launch holds its frame's lock from admission to record, so that no repeat is told OK of a
    /// launch that then fails.
    pub(crate) frame_locks: StripedLock,
}

impl Launcher {
    /// Returns once the launch is recorded; the command starts afterwards.
    pub async fn launch(&self, request: LaunchRequest) -> Result<Launched, LaunchError> {
        request.check()?;
        if let Some(url) = &request.loki_url {
            loki::check(url).map_err(InvalidRequest::LokiUrl)?;
        }
        let turn = timeout(TURN_TIMEOUT, self.frame_locks.lock(&request.key.frame_id)).await;
        let _one_at_a_time = turn.map_err(|_| LaunchError::Stalled)?;
        let memory = self.judge_memory(&request.layer_id).await;
        let (launch, spec) = self.plan(request)?;

        let purpose = Purpose::Frame(launch.clone().into());
        let launch = Arc::new(launch.without_variables());
        let reserved = self.supervisor.reserve();
        let id = reserved.id();
        let supersedes = match self.table.change(|table| table.admit(id, launch.clone(), memory))? {
            Admission::New { supersedes } => supersedes,
            Admission::Repeat(known) => {
                tracing::debug!("{} was launched again; nothing to do", launch.title());
                self.attempts.save_note(known).await;
                return Ok(Launched { id: known, is_repeat: true });
            }
        };

        let entry = self.attempts.insert(reserved.handle());
        // This writes `order.json`.
        let accepted = match reserved.accept(spec, purpose).await {
            Ok(accepted) => accepted,
            Err(error) => {
                self.attempts.remove(id);
                self.table.change(|table| table.withdraw(id));
                self.lifecycle.health.on_unrecorded_launch();
                return Err(error.into());
            }
        };
        if let Some(earlier) = supersedes.and_then(|earlier| self.attempts.get(earlier)) {
            tracing::info!(attempt = %earlier.handle.id(), "a retry of {} supersedes this report", launch.title());
            earlier.settled.notify_one();
        }
        tracing::info!(attempt = %id, "accepted {} with {}", launch.title(), launch.resources());
        self.lifecycle.housekeeper.plan(id);
        self.lifecycle.spawn(accepted, entry, launch);
        Ok(Launched { id, is_repeat: false })
    }

    async fn judge_memory(&self, layer_id: &str) -> Verdict {
        let (is_on, began) = (self.settings.get().protection.pressure.kills(), Instant::now());
        loop {
            let room = is_on.then(|| forecast::room(&self.lifecycle.memory.reading()));
            let verdict = self.table.read().judge_memory(layer_id, room);
            if verdict != Verdict::TooEarly || began.elapsed() >= TRIAL_TIMEOUT {
                return verdict;
            }
            sleep(TRIAL_INTERVAL).await;
            self.attempts.measure_all().await;
        }
    }

    fn plan(&self, request: LaunchRequest) -> Result<(Launch, Spec), InvalidRequest> {
        let table = self.table.read();
        let policy = Policy {
            settings: &self.settings.get(),
            table: &table,
            topology: &self.host.machine.topology,
            task_limit: self.host.machine.task_limit,
            oom_total: self.host.machine.oom_total,
            host_name: self.host.name(),
            scratch_dir: &self.host.machine.scratch_dir,
            agent_address: net::from_this_host(self.host.listening),
        };
        let unix_micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        policy.plan(request, table.next_sequence(unix_micros.try_into().unwrap_or(0)))
    }
}

/// A few locks that all keys share by their hash. Their number also bounds the writes under way.
#[derive(Default)]
pub(crate) struct StripedLock {
    stripes: [Mutex<()>; 8],
    hasher: RandomState,
}

impl StripedLock {
    pub(crate) async fn lock(&self, key: &str) -> MutexGuard<'_, ()> {
        let [byte, ..] = self.hasher.hash_one(key).to_le_bytes();
        self.stripes[usize::from(byte) % self.stripes.len()].lock().await
    }
}
