//! A seeded run of frames through crashes, outages and shortages. `docs/faults.md` has the method.

mod crashes;
mod dispatcher;
mod gate;
mod kernel;
mod ledger;
mod oracle;
mod outages;
mod plan;
mod regressions;
mod scheduler;
mod shortages;
mod stalls;
mod step_watcher;
mod watcher;

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use gate::Gate;
use ledger::Ledger;
use outages::Outages;
use regressions::*;
use scheduler::LossyScheduler;
use stalls::{Output, Stall};
use step_watcher::StepWatcher;
use tonic::transport::Endpoint;

use crate::rig::{self, Agent, Client, Setup, Site, block_on, fresh_address, number_from_env};

crate::cases! {
    Everywhere, Root:
        nothing_is_lost_or_run_twice;
    Once, Root:
        a_full_state_disk_costs_an_accepted_frame_none_of_its_records,
        a_keeper_holds_the_outcome_once_the_spares_are_spent,
        a_crash_while_removing_an_attempt_leaves_nothing,
        a_crash_while_writing_the_host_note_leaves_no_temp_file,
        an_oom_kill_outlives_the_keeper_and_the_agent_that_found_it,
        a_kill_that_overtakes_the_order_still_has_its_cause_recorded,
        a_second_keeper_does_not_inherit_a_frozen_cgroup,
        a_command_that_hangs_before_exec_does_not_pass_for_its_dead_keeper;
    Once, Cgroups:
        the_cgroup_of_a_finished_attempt_is_swept_up;
}

const HISTORY: usize = 32;
const FLAGS: &[&str] = &[
    "--hard-limit",
    "enforce",
    "--pressure",
    "off",
    "--kill-grace",
    "250ms",
    // On a busy host, a daemon that was only starting would be at work at any short deadline.
    "--leftover-timeout",
    "0",
    "--hold-after-failed-launches",
    "0",
];

/// What the threads of a run share.
struct Run {
    seed: u64,
    /// The run goes on until it has had at least this many frames and kills of the agent.
    frames: usize,
    kills: usize,
    /// How many frames there are between two outages, on average.
    spacing: usize,
    /// Held for as long as an outage, a stall or a shortage lasts.
    one_fault: Mutex<()>,
    /// Every `open` below this path waits, until the path is taken away.
    stall: Stall,
    folder: PathBuf,
    agent: SocketAddr,
    gate: Gate,
    ledger: Ledger,
    has_failed: AtomicBool,
}

impl Run {
    fn state(&self) -> PathBuf {
        self.folder.join("state-disk/state")
    }

    fn logs(&self) -> PathBuf {
        self.folder.join("log-disk/share/logs")
    }

    /// Where that folder is while it has vanished.
    fn vanished_logs(&self) -> PathBuf {
        self.logs().with_file_name("vanished")
    }

    fn temp(&self) -> PathBuf {
        self.folder.join("temp-disk/temp")
    }

    /// Where frames say that they ran, or got a signal. It is never full.
    fn marks(&self) -> PathBuf {
        self.folder.join("marks")
    }

    /// It connects again after each crash of the agent.
    fn client(&self) -> Client {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.agent)).unwrap();
        Client(block_on(async { endpoint.connect_lazy() }))
    }

    /// Each thread and each frame has a stream of its own, so that timing changes no choice.
    fn rng(&self, stream: u64) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed.rotate_left(32) ^ stream).fork()
    }

    #[track_caller]
    fn wait_for<T>(&self, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
        rig::wait_for(what, || {
            assert!(!self.has_failed.load(SeqCst), "another thread of the run has failed");
            look()
        })
    }

    #[track_caller]
    fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        self.wait_for(what, || holds().then_some(()));
    }

    /// Until `count` have been accepted, or `is_enough`. Each has a timeout of its own.
    fn wait_for_frames(&self, count: usize, is_enough: impl Fn() -> bool) {
        let accepted = || self.ledger.counter(dispatcher::ACCEPTED);
        for due in accepted()..=count {
            self.wait_until("another frame", || is_enough() || accepted() >= due);
        }
    }
}

/// Stops the other threads of a run if this one panics.
struct AbortOnPanic<'a>(&'a Run);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() && !self.0.has_failed.swap(true, SeqCst) {
            // Before the paused opens are let go.
            let processes = rig::describe_processes(&self.0.folder);
            eprintln!("--- processes\n{processes}--- frames\n{}", self.0.ledger.unfinished());
            self.0.stall.end();
        }
    }
}

/// Moves a fault to a random moment. Nothing depends on how long it takes.
fn sleep_randomly(rng: &mut fastrand::Rng, max_millis: u64) {
    thread::sleep(Duration::from_micros(rng.u64(..max_millis * 1000)));
}

fn make_folder(path: &Path, mode: u32) {
    fs::create_dir_all(path).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn count_entries(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

fn nothing_is_lost_or_run_twice(setup: Setup) {
    let (site, began) = (Site::new(setup), Instant::now());
    let (state, reports) = (site.path("state-disk/state"), fresh_address());
    let (temp, history) = (site.path("temp-disk/temp"), HISTORY.to_string());
    let own_flags = [
        "--state-dir",
        state.to_str().unwrap(),
        "--temp-dir",
        temp.to_str().unwrap(),
        "--history",
        &history,
    ];
    let mut agent = Agent::new(&site, "agent", reports, &[FLAGS, &own_flags].concat());
    let run = Arc::new(Run {
        seed: number_from_env("FRAMEWARDEN_FAULT_SEED", 1),
        frames: number_from_env("FRAMEWARDEN_FAULT_FRAMES", 60),
        kills: number_from_env("FRAMEWARDEN_FAULT_KILLS", 1),
        spacing: number_from_env("FRAMEWARDEN_FAULT_SPACING", 10),
        one_fault: Mutex::default(),
        stall: Stall::default(),
        folder: site.dir().to_owned(),
        agent: agent.address,
        gate: Gate::default(),
        ledger: Ledger::default(),
        has_failed: AtomicBool::new(false),
    });
    make_folder(&run.marks(), 0o777);
    let mut outages = Outages::new(&run, &site, LossyScheduler::start(reports, run.clone()));
    let output = Output::new(&site);
    let _step_watcher = StepWatcher::start(run.clone());
    output.start_agent(&site, &mut agent);

    let (are_crashes_done, are_faults_done) = (AtomicBool::new(false), AtomicBool::new(false));
    let are_frames_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let outages = scope.spawn(|| {
            let _abort = AbortOnPanic(&run);
            outages.inject_until(&run, &site, || are_crashes_done.load(SeqCst));
        });
        let slots = (0..number_from_env("FRAMEWARDEN_FAULT_SLOTS", 6)).map(|_| {
            scope.spawn(|| {
                let _abort = AbortOnPanic(&run);
                dispatcher::fill_slot(&run, &site, || are_faults_done.load(SeqCst));
            })
        });
        let slots: Vec<_> = slots.collect();
        scope.spawn(|| {
            let _abort = AbortOnPanic(&run);
            watcher::follow(&run, || are_frames_done.load(SeqCst));
        });
        let _abort = AbortOnPanic(&run);
        crashes::inject_all(&run, &site, &mut agent, &output);
        are_crashes_done.store(true, SeqCst);
        outages.join().unwrap();
        are_faults_done.store(true, SeqCst);
        slots.into_iter().for_each(|slot| slot.join().unwrap());
        are_frames_done.store(true, SeqCst);
    });

    oracle::check_that_nothing_is_left(&run, &site, &agent);
    oracle::check_usage_records(&run, &agent);
    assert!(run.ledger.counter(scheduler::SEARCHES) > 0, "the agent never asked for its bookings");
    let failures = oracle::judge_all(&run);
    println!("\n{setup}, seed {}, {:.0?}\n{}", run.seed, began.elapsed(), run.ledger.counters());
    assert!(failures.is_empty(), "{} frames went wrong:\n{}", failures.len(), failures.join("\n"));
}
