//! The command that runs after each frame. It is an attempt of its own, so it has a keeper, a
//! container and a timeout, and outlives the agent just as a frame does.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::{self, Path},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use framewarden_supervisor::{
    Accepted, AttemptId, Ending, Exit, Finished, Handle, Kill, Lane, Outcome, Reserved,
    SharedMemory, Spec, Status, Supervisor,
};
use tokio::sync::watch;

use crate::{
    Purpose,
    attempts::{Attempts, Trees},
    control::Control,
    live_settings::LiveSettings,
    model::{AGENT_VARIABLE, Cause, ExitReport, Launch, Reason, THE_AGENT},
    platform,
    shared_table::SharedTable,
};

static LOGS: Lane = Lane::new(1);

pub struct Housekeeper {
    pub(crate) settings: LiveSettings,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) supervisor: Arc<Supervisor<Purpose>>,
    pub(crate) attempts: Arc<Attempts>,
    pub(crate) control: Arc<Control>,
    /// Where housekeeping reaches its agent.
    pub(crate) agent_address: SocketAddr,
    /// By the id of the frame's attempt.
    pub(crate) jobs: Mutex<HashMap<AttemptId, Job>>,
}

/// One frame's housekeeping. It can be killed from the moment that it is planned.
pub(crate) struct Job {
    handle: Handle<Purpose>,
    /// Taken when it starts.
    unstarted: Option<Unstarted>,
}

enum Unstarted {
    New(Reserved<Purpose>),
    /// An earlier run of the agent accepted it.
    Adopted(Accepted<Purpose>),
}

/// What came of a request to kill housekeeping.
pub enum HousekeepingKill {
    NotRunning,
    Ended,
    StillRunning,
}

impl Housekeeper {
    /// Plans housekeeping for a frame that has none yet, if the settings ask for it now.
    pub(crate) fn plan(&self, frame: AttemptId) {
        if self.settings.get().hooks.housekeeping.is_some() {
            self.jobs().entry(frame).or_insert_with(|| {
                let reserved = self.supervisor.reserve();
                Job { handle: reserved.handle(), unstarted: Some(Unstarted::New(reserved)) }
            });
        }
    }

    pub(crate) fn adopt(&self, frame: AttemptId, job: Accepted<Purpose>) {
        let job = Job { handle: job.handle(), unstarted: Some(Unstarted::Adopted(job)) };
        self.jobs().insert(frame, job);
    }

    pub(crate) fn is_planned(&self, frame: AttemptId) -> bool {
        self.jobs().contains_key(&frame)
    }

    /// Runs what is due after a frame that has ended. Returns once its resources are free.
    pub(crate) async fn run_after(&self, frame: AttemptId, launch: &Launch, outcome: &Outcome) {
        let unstarted = self.jobs().get_mut(&frame).and_then(|job| job.unstarted.take());
        if let Some(job) = unstarted.filter(|_| self.table.read().is_in_housekeeping(frame)) {
            let finished = self.run(job, frame, launch, self.spec(frame, launch, outcome)).await;
            self.table.change(|table| table.finish_housekeeping(frame));
            self.table.request_report();
            self.attempts.save_note(frame).await;
            if let Some(finished) = finished {
                discard(finished).await;
            }
        }
        self.jobs().remove(&frame);
    }

    pub async fn kill(&self, frame: AttemptId, by: String, wait: Duration) -> HousekeepingKill {
        let handle = self.jobs().get(&frame).map(|job| job.handle.clone());
        let Some(handle) = handle.filter(|_| self.table.read().is_in_housekeeping(frame)) else {
            return HousekeepingKill::NotRunning;
        };
        handle.kill(Kill::new(Cause::UserRequest, by, "")).await;
        if self.table.wait_until(wait, |table| !table.is_in_housekeeping(frame)).await {
            HousekeepingKill::Ended
        } else {
            HousekeepingKill::StillRunning
        }
    }

    /// Drains the host if the command fails. `None` if it could not even be recorded.
    async fn run(
        &self,
        job: Unstarted,
        frame: AttemptId,
        launch: &Launch,
        spec: Spec,
    ) -> Option<Finished<Purpose>> {
        let log = spec.log.path.clone();
        let purpose = Purpose::Housekeeping { frame };
        let accepted = match job {
            Unstarted::Adopted(accepted) => accepted,
            Unstarted::New(reserved) => match reserved.accept(spec, purpose).await {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.drain(launch, &format!("could not be started: {error}"), &log).await;
                    return None;
                }
            },
        };

        // A kill drains the host at once, since a command that hung may not die either.
        let (kill_sender, mut kills) = watch::channel(None);
        let running = accepted.start_with(move |status: Status| {
            kill_sender.send_replace(status.kill);
        });
        let drain_on_kill = async {
            let kill = kills.wait_for(Option::is_some).await.ok()?.clone()?;
            self.drain(launch, &describe_kill(&kill), &log).await;
            Some(())
        };
        let (finished, drained) = tokio::join!(running.wait(), drain_on_kill);
        match describe_failure(&finished.outcome().ending) {
            Some(failure) if drained.is_none() => self.drain(launch, &failure, &log).await,
            Some(_) => {}
            None => drop(LOGS.run(move || std::fs::remove_file(log)).await),
        }
        Some(finished)
    }

    /// Frames that wait would start on a host that has not been cleaned, so they are handed back.
    async fn drain(&self, launch: &Launch, failure: &str, log: &Path) {
        let reason =
            format!("housekeeping after {} {failure}; see {}", launch.title(), log.display());
        let evidence = format!("the host was drained: {reason}");
        if let Err(error) = self.control.drain(reason).await {
            tracing::warn!("{error}; a restart would forget the drain");
        }
        let waiting = self.table.read().queued();
        let kill = Kill::new(Cause::BookingWithdrawn, THE_AGENT, evidence);
        self.attempts.kill_all(waiting, kill).await;
    }

    /// Housekeeping is told of the frame, but gets none of the job's variables: it may be root.
    fn spec(&self, frame: AttemptId, launch: &Launch, outcome: &Outcome) -> Spec {
        let settings = self.settings.get();
        let logs = path::absolute(settings.state_dir()).unwrap_or_default().join("housekeeping");
        let mut spec = Spec::new(&settings.frames.shell, logs.join(format!("{frame}.log")));
        let command = settings.hooks.housekeeping.clone().unwrap_or_default();
        platform::shell::set_text(&mut spec, command);
        spec.directory = "/".into();
        // It may be there to clean the host's.
        spec.shared_memory = SharedMemory::Host;
        spec.leftover_timeout = settings.isolation.leftover_timeout;
        spec.log.timestamps = true;
        spec.log.umask = 0o077;
        spec.timeout = Some(settings.hooks.housekeeping_timeout);

        let exit = ExitReport::of(outcome, launch);
        let cause = Reason::of_outcome(outcome).map_or("", |reason| reason.cause.name());
        let variables = [
            (AGENT_VARIABLE, self.agent_address.to_string()),
            ("FRAMEWARDEN_ATTEMPT_ID", frame.to_string()),
            ("FRAMEWARDEN_FRAME_ID", launch.key.frame_id.clone()),
            ("FRAMEWARDEN_RESOURCE_ID", launch.key.resource_id.clone()),
            ("FRAMEWARDEN_JOB_NAME", launch.job_name.clone()),
            ("FRAMEWARDEN_FRAME_NAME", launch.frame_name.clone()),
            ("FRAMEWARDEN_USER", launch.user_name.clone()),
            ("FRAMEWARDEN_FRAME_LOG", launch.log_path.to_string_lossy().into()),
            ("FRAMEWARDEN_EXIT_STATUS", exit.status.to_string()),
            ("FRAMEWARDEN_EXIT_SIGNAL", exit.signal.to_string()),
            ("FRAMEWARDEN_CAUSE", cause.into()),
            ("FRAMEWARDEN_MAX_RSS_KIB", outcome.usage.peak_rss.kib().to_string()),
        ];
        spec.env = platform::base_environment();
        spec.env.extend(variables.map(|(name, value)| (name.into(), value)));
        spec.env.extend(settings.tls.towards_self().variables());
        spec
    }

    fn jobs(&self) -> MutexGuard<'_, HashMap<AttemptId, Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends an adopted health check, or housekeeping that was dealt with or has lost its frame's record.
pub(crate) async fn dispose_of(job: Accepted<Purpose>) {
    job.handle().kill(Kill::new(Cause::Shutdown, THE_AGENT, "its frame is not on record")).await;
    discard(job.start().wait().await).await;
}

async fn discard(job: Finished<Purpose>) {
    if let Err(error) = job.ack().await {
        tracing::warn!("{error}");
    }
}

pub(crate) fn describe_failure(ending: &Ending) -> Option<String> {
    match ending {
        Ending::Exited(Exit::Code(0)) => None,
        Ending::Exited(exit) => Some(format!("failed with {exit}")),
        Ending::Killed { kill, .. } => Some(describe_kill(kill)),
        Ending::NotStarted(failure) => Some(format!("could not be started: {}", failure.detail)),
        Ending::Lost(why) => Some(format!("was lost: {why}")),
    }
}

fn describe_kill(kill: &Kill) -> String {
    match Cause::of_kill(kill) {
        Cause::Timeout => format!("timed out: {}", kill.evidence),
        Cause::LogTooLarge => format!("wrote too much: {}", kill.evidence),
        _ => format!("was killed by {}", kill.by),
    }
}
