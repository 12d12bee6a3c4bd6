//! The supervisor against a keeper that the test plays, on tokio's paused clock.

use std::{
    process::Command,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{follow::Disconnect, inner::Inner};
use crate::{
    Accepted, Ending, Exit, Keeper, Kill, KillCause, Metadata, Options, Outcome, Preference,
    ProcessUsage, Spec, Stage, Status, Supervisor,
    link::{self, DesiredState, KeeperState},
};

const SECOND: Duration = Duration::from_secs(1);
const GRACE: Duration = Duration::from_secs(3600);

#[derive(serde::Serialize, serde::Deserialize)]
struct Plain;

impl Metadata for Plain {
    type Note = ();
}

struct Rig {
    attempt: Accepted<Plain>,
    inner: Arc<Inner>,
    keeper: BufReader<UnixStream>,
    following: JoinHandle<Disconnect>,
    _state: (Supervisor<Plain>, TempDir),
}

impl Rig {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let options =
            Options { containment: Preference::ProcessGroup, temp_dir: None, ..<_>::default() };
        let keeper = Keeper::at("/no/such/keeper");
        let (supervisor, _) = Supervisor::open(dir.path(), keeper, options).await.unwrap();
        let spec = Spec { grace: GRACE, ..Spec::new("true", dir.path().join("log")) };
        let attempt = supervisor.reserve().accept(spec, Plain).await.unwrap();
        let inner = attempt.handle().inner().clone();
        let (ours, keepers) = link::Stream::pair().unwrap();
        let follower = inner.clone();
        let following = tokio::spawn(async move { follower.follow(ours, None, drop).await });
        let keeper = BufReader::new(link::into_async(keepers).unwrap());
        Self { attempt, inner, keeper, following, _state: (supervisor, dir) }
    }

    async fn say(&mut self, state: KeeperState) {
        self.keeper.write_all(&link::encode(&state)).await.unwrap();
    }

    /// Says that it is ending the tree, which has these processes.
    async fn say_ending(&mut self, is_forced: bool, pids: &[u32]) {
        let mut status = Status { stage: Stage::Ending, ..Status::default() };
        status.kill = Some(kill(KillCause::Timeout));
        status.forced = is_forced.then(SystemTime::now);
        status.usage.processes =
            pids.iter().map(|pid| ProcessUsage { pid: *pid, ..<_>::default() }).collect();
        self.say(KeeperState { status, ..<_>::default() }).await;
    }

    async fn hear(&mut self, is_wanted: impl Fn(&DesiredState) -> bool) -> DesiredState {
        loop {
            let mut line = String::new();
            self.keeper.read_line(&mut line).await.unwrap();
            let desired = serde_json::from_str(&line).unwrap();
            if is_wanted(&desired) {
                return desired;
            }
        }
    }

    /// How many seconds pass until the keeper is given up on.
    async fn seconds_of_patience(self) -> u64 {
        let began = Instant::now();
        let ended = tokio::time::timeout(2 * GRACE, self.following).await;
        assert!(matches!(ended, Ok(Ok(Disconnect::IgnoredKill))));
        began.elapsed().as_secs()
    }
}

fn kill(cause: KillCause) -> Kill {
    Kill::new(cause, "the test", "")
}

#[tokio::test(start_paused = true)]
async fn of_two_kills_at_once_the_first_is_on_the_disk_before_the_keeper_hears_of_it() {
    let mut rig = Rig::start().await;
    let first = kill(KillCause::Timeout);
    for kill in [first.clone(), kill(KillCause::MemoryLimit)] {
        let handle = rig.attempt.handle();
        tokio::spawn(async move { handle.kill(kill).await });
    }
    assert!(rig.hear(|desired| desired.kill.is_some()).await.is_kill_recorded);
    assert_eq!(rig.inner.dir.kill().read().unwrap().as_ref(), Some(&first));
    assert_eq!(rig.inner.desired.borrow().kill, Some(first));
    assert!(rig.inner.desired.subscribe().wait_for(|desired| desired.skip_grace).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_keeper_gets_ten_seconds_to_take_a_kill_up_and_ten_more_after_the_grace_period() {
    let rig = Rig::start().await;
    sleep(10 * GRACE).await;
    rig.attempt.handle().kill(kill(KillCause::Timeout)).await;
    assert_eq!(rig.seconds_of_patience().await, 10);

    let mut rig = Rig::start().await;
    rig.attempt.handle().kill(kill(KillCause::Timeout)).await;
    rig.say_ending(false, &[]).await;
    assert_eq!(rig.seconds_of_patience().await, GRACE.as_secs() + 20);
}

#[tokio::test(start_paused = true)]
async fn after_sigkill_a_keeper_is_waited_for_only_while_the_tree_has_a_process() {
    for is_keepers_own_kill in [false, true] {
        let mut rig = Rig::start().await;
        let mut survivor = Command::new("sleep").arg("600").spawn().unwrap();
        if !is_keepers_own_kill {
            rig.attempt.handle().kill(kill(KillCause::MemoryLimit)).await;
        }
        rig.say_ending(true, &[survivor.id()]).await;
        sleep(100 * SECOND).await;
        let has_given_up = rig.following.is_finished();
        survivor.kill().unwrap();
        survivor.wait().unwrap();
        assert!(!has_given_up);
        assert!((20..=21).contains(&rig.seconds_of_patience().await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_line_costs_no_other_and_the_last_is_read_after_the_keeper_has_gone() {
    let mut rig = Rig::start().await;
    rig.keeper.write_all(b"{\"status\": \xff\xfe\n").await.unwrap();
    let outcome = Outcome::new(Ending::Exited(Exit::Code(7)));
    rig.say(KeeperState { outcome: Some(outcome.clone()), ..<_>::default() }).await;
    drop(rig.keeper);
    assert!(matches!(rig.following.await, Ok(Disconnect::Outcome(heard)) if *heard == outcome));
}
