//! The library as its users see it, with real keepers and real processes.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::panic, reason = "tests fail by panicking")]

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command, time::Duration};

use framewarden_supervisor::{
    Ending, Error, Exit, Keeper, Kill, KillCause, LaunchFault, Metadata, Options, Preference,
    Recovery, Running, Spec, Supervisor,
};
use tempfile::TempDir;

const KEEPER: &str = env!("CARGO_BIN_EXE_framewarden-keeper");
/// The end-to-end suite covers cgroups, inside one of its own.
const OPTIONS: Options = Options {
    containment: Preference::ProcessGroup,
    anchor: None,
    temp_dir: None,
    engine: None,
    is_path_new: false,
};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    async fn open<M: Metadata>(&self, keeper: &str) -> Result<(Supervisor<M>, Recovery<M>), Error> {
        Supervisor::open(self.path("state"), Keeper::at(keeper), OPTIONS).await
    }

    async fn supervisor(&self) -> Supervisor<String> {
        self.open(KEEPER).await.unwrap().0
    }

    fn shell(&self, text: &str) -> Spec {
        let mut spec = Spec::new("sh", self.path("log")).with_args(["-c", text]);
        spec.directory = self.0.path().into();
        spec
    }

    /// Runs until the file `go` exists or the folder is gone, and then exits 7.
    async fn spawn_waiter(&self, supervisor: &Supervisor<String>) -> Running<String> {
        let spec = self.shell("until [ -e go ] || [ ! -e log ]; do sleep 0.01; done; exit 7");
        let running = supervisor.spawn(spec, "waiter".into()).await.unwrap();
        assert!(running.handle().measure().await.pid.is_some());
        running
    }

    /// Leaves a tree running, and drops its supervisor with all its tasks, as a crash would.
    fn abandon_a_waiter(&self) -> PathBuf {
        let id = block_on(async {
            let supervisor = self.supervisor().await;
            let handle = self.spawn_waiter(&supervisor).await.handle();
            handle.write_note("half done".into()).await.unwrap();
            handle.id()
        });
        self.path(&format!("state/attempts/{id}"))
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

#[tokio::test]
async fn a_command_is_spawned_waited_for_and_acknowledged() {
    let folder = Folder::new();
    let supervisor = folder.supervisor().await;
    let spec = folder.shell("echo out; echo err >&2; exit 3");
    let finished = supervisor.spawn(spec, "job".into()).await.unwrap().wait().await;
    assert_eq!(finished.outcome().ending, Ending::Exited(Exit::Code(3)));
    assert_eq!(fs::read_to_string(folder.path("log")).unwrap(), "out\nerr\n");
    finished.ack().await.unwrap();
    assert_eq!(fs::read_dir(folder.path("state/attempts")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_kill_carries_the_callers_own_cause() {
    struct LicenceExpired;
    impl From<LicenceExpired> for KillCause {
        fn from(_: LicenceExpired) -> Self {
            Self::Custom("licence_expired".into())
        }
    }

    let folder = Folder::new();
    let supervisor = folder.supervisor().await;
    let running = folder.spawn_waiter(&supervisor).await;
    let kill = Kill::new(LicenceExpired, "the licence server", "seat 4 was revoked");
    running.kill(kill.clone()).await;
    let ending = running.wait().await.outcome().ending.clone();
    assert_eq!(ending, Ending::Killed { kill, exit: Some(Exit::Signal(9)) });
}

#[tokio::test]
async fn an_attempt_that_is_killed_before_it_is_accepted_never_runs() {
    let folder = Folder::new();
    let supervisor = folder.supervisor().await;
    let reserved = supervisor.reserve();
    let kill = Kill::new(KillCause::Shutdown, "a test", "");
    reserved.handle().kill(kill.clone()).await;
    let accepted = reserved.accept(folder.shell("touch ran"), "job".into()).await.unwrap();
    let finished = accepted.start().wait().await;
    assert_eq!(finished.outcome().ending, Ending::Killed { kill, exit: None });
    assert!(!folder.path("ran").exists());
}

#[tokio::test]
async fn a_timeout_is_the_keepers_own_kill() {
    let folder = Folder::new();
    let supervisor = folder.supervisor().await;
    let mut spec = folder.shell("sleep 600");
    spec.timeout = Some(Duration::from_millis(50));
    let finished = supervisor.spawn(spec, "job".into()).await.unwrap().wait().await;
    let Ending::Killed { kill, .. } = &finished.outcome().ending else { panic!("not killed") };
    assert_eq!(kill.cause, KillCause::Timeout);
}

#[test]
fn a_successor_gets_the_tree_with_its_metadata_and_note() {
    let folder = Folder::new();
    folder.abandon_a_waiter();
    block_on(async {
        let (_supervisor, mut recovery) = folder.open::<String>(KEEPER).await.unwrap();
        let found = recovery.attempts.pop().unwrap();
        assert_eq!((&*found.metadata, found.note.as_deref()), ("waiter", Some("half done")));
        assert!(!found.is_waiting && found.outcome.is_none());
        let running = found.attempt.start();
        fs::write(folder.path("go"), "").unwrap();
        assert_eq!(running.wait().await.outcome().ending, Ending::Exited(Exit::Code(7)));
    });
}

#[test]
fn a_record_that_cannot_be_read_for_now_fails_the_start_and_costs_no_tree() {
    let folder = Folder::new();
    let attempt = folder.abandon_a_waiter();
    for name in ["order.json", "kill.json", "note.json", "outcome.json"] {
        let record = attempt.join(name);
        let _ = fs::rename(&record, folder.path("saved"));
        // A regular file of our own, whose first read fails with EIO.
        symlink("/proc/self/mem", &record).unwrap();
        let error = block_on(folder.open::<String>(KEEPER)).err().unwrap();
        assert!(error.to_string().contains(&format!("{name}: Input/output error")), "{error}");
        fs::remove_file(&record).unwrap();
        let _ = fs::rename(folder.path("saved"), &record);
    }
    block_on(async {
        let (_supervisor, mut recovery) = folder.open::<String>(KEEPER).await.unwrap();
        fs::write(folder.path("go"), "").unwrap();
        let finished = recovery.attempts.pop().unwrap().attempt.start().wait().await;
        assert_eq!(finished.outcome().ending, Ending::Exited(Exit::Code(7)));
    });
    assert_eq!(fs::read_dir(folder.path("state/damaged")).unwrap().count(), 0);
}

/// The detail of the launch failure that `keeper` leads to.
async fn failure_under<M: Metadata>(keeper: &str, metadata: M) -> String {
    let folder = Folder::new();
    let (supervisor, _) = folder.open(keeper).await.unwrap();
    let finished = supervisor.spawn(folder.shell("true"), metadata).await.unwrap().wait().await;
    match &finished.outcome().ending {
        Ending::NotStarted(failure) if failure.fault == LaunchFault::SpawnFailed => {
            failure.detail.clone()
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_program_that_is_no_keeper_is_named_with_the_remedy() {
    let detail = failure_under("/bin/false", String::new()).await;
    assert!(detail.contains("/bin/false did not answer as a keeper"), "{detail}");
    assert!(detail.contains("Keeper::this_program"), "{detail}");
}

/// `cargo test` builds the examples beside the binaries.
fn example(name: &str) -> String {
    KEEPER.replace("framewarden-keeper", &format!("examples/{name}"))
}

#[tokio::test]
async fn a_keepers_own_error_reaches_the_evidence() {
    // The example's keeper takes only a string for metadata.
    let detail = failure_under(&example("restart"), serde_json::json!(7)).await;
    assert!(detail.starts_with("the keeper died before it started the command: "), "{detail}");
    assert!(detail.contains("invalid type: integer `7`, expected a string"), "{detail}");
}

#[tokio::test]
async fn a_keepers_panic_reaches_the_evidence() {
    let detail = failure_under(&example("panicking-keeper"), String::from("job 7")).await;
    assert!(detail.contains("panicked at") && detail.contains("no header for job 7"), "{detail}");
}

#[tokio::test]
async fn a_keeper_that_fails_once_the_anchor_has_ended_is_put_down_to_a_shutdown() {
    let folder = Folder::new();
    let mut anchor = Command::new("sleep").arg("600").spawn().unwrap();
    let options = Options { anchor: Some(anchor.id()), ..OPTIONS };
    let opened = Supervisor::open(folder.path("state"), Keeper::at("/bin/false"), options).await;
    let (supervisor, _) = opened.unwrap();
    let ending = async || {
        let running = supervisor.spawn(folder.shell("true"), String::new()).await.unwrap();
        running.wait().await.outcome().ending.clone()
    };
    let before = ending().await;
    anchor.kill().unwrap();
    anchor.wait().unwrap();
    assert!(matches!(before, Ending::NotStarted(_)), "{before:?}");
    let Ending::Killed { kill, exit: None } = ending().await else { panic!("not killed") };
    assert_eq!(kill.cause, KillCause::Shutdown);
}

#[test]
fn the_example_survives_its_own_restart() {
    let folder = Folder::new();
    let run = || {
        let output = Command::new(example("restart")).arg(folder.0.path()).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(run().ends_with("; crashing now\n"));
    assert_eq!(run(), "my job ended: Exited(Code(7))\n");
    assert_eq!(fs::read_dir(folder.path("state/attempts")).unwrap().count(), 0);
}
