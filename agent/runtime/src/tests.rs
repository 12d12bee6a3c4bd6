//! Launches, kills and reports that race each other, on tokio's paused clock.
//!
//! The state directory is real. The keeper's program is missing, so an attempt that is not killed
//! first ends as a failed launch.

use std::{
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use framewarden_supervisor::{
    AttemptId, Bytes, Ending, Keeper, Kill, Options, Outcome, Preference, Stage, Supervisor,
};
use tempfile::TempDir;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use crate::{
    Agent, Delivered, Inputs, LaunchError, Lookup, Observer, Scheduler, Undelivered,
    attempts::{DISK_TIMEOUT, Trees},
    config::Settings,
    fakes::{self, FakeTrees, SECOND},
    machine::Machine,
    model::{Attempt, Cause, FrameState, HostSnapshot, Key, Launch, LaunchRequest},
    unbooked::UnbookedGuard,
    units::Cores,
};

const DELAY: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct FakeScheduler {
    is_down: AtomicBool,
    completions: Mutex<Vec<(AttemptId, Ending, Instant)>>,
    /// What it has booked on the host, and anywhere. An answer takes a second.
    booked: Mutex<[Vec<AttemptId>; 2]>,
    searched: Notify,
}

impl FakeScheduler {
    fn answer(&self) -> Result<Delivered, Undelivered> {
        match self.is_down.load(Relaxed) {
            true => Err(Undelivered("down".into())),
            false => Ok(Delivered { scheduler: "fake".into() }),
        }
    }

    fn completed(&self) -> Vec<AttemptId> {
        self.completions.lock().unwrap().iter().map(|(id, ..)| *id).collect()
    }
}

#[async_trait]
impl Scheduler for FakeScheduler {
    async fn send_boot(&self, _: HostSnapshot) -> Result<Delivered, Undelivered> {
        self.answer()
    }

    async fn send_status(
        &self,
        _: HostSnapshot,
        _: Vec<Attempt>,
    ) -> Result<Delivered, Undelivered> {
        self.answer()
    }

    async fn send_completion(
        &self,
        _: HostSnapshot,
        frame: &Attempt,
        outcome: &Outcome,
    ) -> Result<Delivered, Undelivered> {
        let completion = (frame.id, outcome.ending.clone(), Instant::now());
        self.answer().inspect(|_| self.completions.lock().unwrap().push(completion))
    }

    async fn find_unbooked(
        &self,
        frames: &[Attempt],
        lookup: Lookup<'_>,
    ) -> Result<Vec<AttemptId>, Undelivered> {
        self.answer()?;
        let booked =
            self.booked.lock().unwrap()[usize::from(matches!(lookup, Lookup::Anywhere))].clone();
        self.searched.notify_one();
        sleep(SECOND).await;
        Ok(frames.iter().map(|frame| frame.id).filter(|id| !booked.contains(id)).collect())
    }
}

impl Observer for FakeScheduler {
    fn on_start(&self, _: &Launch, _: SystemTime) {}
    fn on_outcome(&self, _: &Launch, _: &Outcome) {}
}

async fn start() -> (Arc<Agent>, Arc<FakeScheduler>, TempDir) {
    let (state, scheduler) = (tempfile::tempdir().unwrap(), Arc::new(FakeScheduler::default()));
    let mut settings = Settings { cores: Some(Cores::whole(64)), ..Settings::defaults().unwrap() };
    settings.frames.failed_launch_delay = DELAY;
    settings.frames.scratch_dir = Some(state.path().into());
    settings.frames.usage_history = None;
    settings.health.hold_after_failed_launches = 0;
    settings.hooks.max_starting = 1.try_into().unwrap();
    let options =
        Options { containment: Preference::ProcessGroup, temp_dir: None, ..<_>::default() };
    let opened = Supervisor::open(state.path(), Keeper::at("/no/such/keeper"), options).await;
    let (supervisor, recovery) = opened.unwrap();
    let (agent, _) = Agent::assemble(Inputs {
        machine: Machine::survey(&settings, None, supervisor.gauge().unwrap()).await.unwrap(),
        settings,
        name: "host".into(),
        listening: ([127, 0, 0, 1], 1).into(),
        supervisor,
        recovery,
        host_state: <_>::default(),
        scheduler: Some(scheduler.clone()),
        observer: scheduler.clone(),
    });
    (agent, scheduler, state)
}

fn request(frame_id: &str, start_time: i64) -> LaunchRequest {
    let key = Key { resource_id: frame_id.into(), frame_id: frame_id.into(), start_time };
    LaunchRequest { key, cores: Cores::whole(1), ..LaunchRequest::default() }
}

async fn launch(agent: &Agent, frame_id: &str, start_time: i64) -> (AttemptId, bool) {
    let launched = agent.launcher.launch(request(frame_id, start_time)).await.unwrap();
    (launched.id, launched.is_repeat)
}

#[tokio::test(start_paused = true)]
async fn two_copies_of_a_launch_at_once_are_one_attempt_with_one_report() {
    let (agent, scheduler, _state) = start().await;
    let ((id, _), copy) = tokio::join!(launch(&agent, "f", 1), launch(&agent, "f", 1));
    assert_eq!(copy, (id, true));
    sleep(DELAY / 2).await;
    // The scheduler cannot know of the end yet, so a later copy is no retry.
    assert_eq!((scheduler.completed(), launch(&agent, "f", 2).await), (vec![], (id, true)));
    sleep(HOUR).await;
    assert_eq!((scheduler.completed(), launch(&agent, "f", 2).await), (vec![id], (id, true)));
}

#[tokio::test(start_paused = true)]
async fn no_copy_is_told_ok_of_a_launch_that_is_not_recorded() {
    let (agent, _, state) = start().await;
    fs::remove_dir(state.path().join("attempts")).unwrap();
    fs::write(state.path().join("attempts"), "").unwrap();
    let copy = || agent.launcher.launch(request("f", 1));
    let answers = tokio::join!(copy(), copy());
    assert!(matches!(answers, (Err(LaunchError::Unrecorded(_)), Err(LaunchError::Unrecorded(_)))));
    assert_eq!(agent.table.read().count(), 0);

    let _hung_write = agent.launcher.frame_locks.lock("f").await;
    assert!(matches!(copy().await, Err(LaunchError::Stalled)));
}

#[tokio::test(start_paused = true)]
async fn a_retry_supersedes_a_report_that_is_still_being_tried() {
    let (agent, scheduler, _state) = start().await;
    scheduler.is_down.store(true, Relaxed);
    let (first, _) = launch(&agent, "f", 1).await;
    sleep(2 * DELAY).await;
    let (retry, is_repeat) = launch(&agent, "f", 2).await;
    scheduler.is_down.store(false, Relaxed);
    sleep(HOUR).await;
    assert_eq!((scheduler.completed(), is_repeat), (vec![retry], false));
    assert!(agent.attempts.get(first).is_none());
}

#[tokio::test(start_paused = true)]
async fn waiting_attempts_that_are_killed_together_keep_the_first_cause_and_none_starts() {
    let (agent, scheduler, _state) = start().await;
    let slot_holder = fakes::run_frame(&agent.table, Launch::default(), Bytes::ZERO);
    fakes::change_status(&agent.table, slot_holder, |status| status.stage = Stage::Preparing);
    let ids = vec![launch(&agent, "a", 1).await.0, launch(&agent, "b", 1).await.0];
    let kill = |cause| agent.attempts.kill_all(ids.clone(), Kill::new(cause, "the test", ""));
    let free_the_slot = async {
        fakes::end_frame(&agent.table, slot_holder);
        let table = agent.table.read();
        assert!(table.live().all(|frame| table.state_of(frame) != FrameState::Preparing));
    };
    tokio::join!(biased; kill(Cause::Shutdown), kill(Cause::UserRequest), free_the_slot);
    sleep(HOUR).await;
    let is_first_cause = |ending: &Ending| matches!(ending, Ending::Killed { kill, .. } if Cause::of_kill(kill) == Cause::Shutdown);
    let completions = scheduler.completions.lock().unwrap();
    assert_eq!(completions.iter().filter(|(_, ending, _)| is_first_cause(ending)).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_note_that_hangs_holds_a_report_back_only_for_a_moment() {
    let (agent, scheduler, _state) = start().await;
    let (id, _) = launch(&agent, "f", 1).await;
    let hung_write = agent.attempts.get(id).unwrap().saving.clone().lock_owned().await;
    agent.attempts.wait_for_end(id, HOUR).await;
    let ended = Instant::now();
    sleep(HOUR).await;
    let reported = scheduler.completions.lock().unwrap()[0].2;
    assert!(reported - ended < DELAY + DISK_TIMEOUT + SECOND);

    drop(hung_write);
    sleep(SECOND).await;
    assert!(agent.attempts.get(id).is_none());
}

#[tokio::test(start_paused = true)]
async fn only_a_frame_that_two_clear_answers_leave_out_is_killed() {
    let (table, scheduler) = (fakes::table(), Arc::new(FakeScheduler::default()));
    let trees = FakeTrees::new(&table);
    let run = || fakes::run_frame(&table, Launch::default(), Bytes::ZERO);
    let [wanted, on_renamed_host, dropped] = [(); 3].map(|()| run());
    *scheduler.booked.lock().unwrap() = [vec![wanted], vec![wanted, on_renamed_host]];
    scheduler.is_down.store(true, Relaxed);
    let guard = UnbookedGuard {
        scheduler: scheduler.clone(),
        host_name: watch::channel("host".into()).1,
        contact_made: Arc::default(),
        table: table.clone(),
        trees: trees.clone(),
        settings: fakes::settings(|_| ()),
    };
    tokio::spawn(guard.run());
    sleep(HOUR).await;
    assert_eq!(trees.kills(), []);

    scheduler.is_down.store(false, Relaxed);
    scheduler.searched.notified().await;
    // It is launched while the first answer is on its way, and so is in neither.
    run();
    sleep(60 * SECOND).await;
    assert_eq!(trees.kills(), [(dropped, Cause::NotBooked)]);
}
