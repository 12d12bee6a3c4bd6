//! The faults that no agent is started in: no pid, no descriptor, no temporary folder, no figures
//! from the kernel, and nobody to read its output.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use super::{
    Run,
    dispatcher::{ACCEPTED, REFUSED, kill_during},
    ledger::Exhausted,
    make_folder,
    scheduler::NOT_STARTED,
    sleep_randomly,
    stalls::Output,
};
use crate::rig::{Agent, Site, limit_descriptors};

/// There is a round of these for this many outages.
const OUTAGES_PER_ROUND: usize = 50;
const MAX_FRAMES_BETWEEN: usize = 12;
const MAX_SHORTAGE_MILLIS: u64 = 400;
/// If every slot has a frame that waits the shortage out, no launch comes to be failed.
const MAX_WAIT_FOR_A_LAUNCH: Duration = Duration::from_secs(3);
const MAX_TRIES: usize = 8;

pub(super) fn rounds(run: &Run) -> usize {
    run.frames.div_ceil(OUTAGES_PER_ROUND * run.spacing)
}

pub(super) fn inject_round(
    run: &Run,
    site: &Site,
    agent: &Agent,
    output: &Output,
    rng: &mut fastrand::Rng,
) {
    let _one_at_a_time = run.one_fault.lock().unwrap();
    if let Some(sandbox) = &site.sandbox {
        let pids = Exhausted { pids: true, ..Exhausted::default() };
        inject(run, rng, "pids", pids, || {
            sandbox.limit_tasks("1");
            || sandbox.limit_tasks("max")
        });
    }
    let descriptors = Exhausted { descriptors: true, ..Exhausted::default() };
    inject(run, rng, "descriptors", descriptors, || {
        limit_descriptors(agent.pid(), 3);
        || limit_descriptors(agent.pid(), 1024)
    });

    let unread = kill_during(run, site, || output.stop_reading());
    run.wait_for_frames(run.ledger.counter(ACCEPTED) + MAX_FRAMES_BETWEEN, || false);
    drop(unread);
    run.ledger.count("times that the agent's output was not read");

    let in_agents_mounts = |words: &[&str]| {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &agent.pid().to_string()]).args(words);
        assert!(command.arg("/proc/meminfo").status().unwrap().success());
    };
    // It opens, and each read of it fails.
    let unreadable = format!("/proc/{}/mem", agent.pid());
    kill_during(run, site, || in_agents_mounts(&["mount", "--bind", &unreadable]));
    sleep_randomly(rng, MAX_SHORTAGE_MILLIS);
    in_agents_mounts(&["umount", "--lazy"]);
    run.ledger.count("times that /proc/meminfo could not be read");

    let vanished = run.temp().with_file_name("vanished");
    kill_during(run, site, || {
        run.ledger.set_exhausted(Exhausted { temp: true, ..Exhausted::default() });
        fs::rename(run.temp(), &vanished).unwrap();
    });
    sleep_randomly(rng, MAX_SHORTAGE_MILLIS);
    make_folder(&run.temp(), 0o1777);
    run.ledger.set_exhausted(Exhausted::default());
    run.wait_until("the old temporary folder to go", || fs::remove_dir_all(&vanished).is_ok());
    run.ledger.count("times that the temporary folder vanished");
}

/// `begin` returns what ends the shortage. It is repeated until it has failed a launch.
fn inject<End: FnOnce()>(
    run: &Run,
    rng: &mut fastrand::Rng,
    name: &str,
    exhausted: Exhausted,
    begin: impl Fn() -> End,
) {
    let has_failed_a_launch = (0..MAX_TRIES).any(|_| inject_once(run, rng, exhausted, &begin));
    assert!(has_failed_a_launch, "no shortage of {name} failed a launch");
    run.ledger.count(format!("shortages of {name}"));
}

/// It lasts until a launch has failed, and a while. Returns whether one did.
fn inject_once<End: FnOnce()>(
    run: &Run,
    rng: &mut fastrand::Rng,
    exhausted: Exhausted,
    begin: impl FnOnce() -> End,
) -> bool {
    let ledger = &run.ledger;
    run.wait_for_frames(ledger.counter(ACCEPTED) + rng.usize(6..MAX_FRAMES_BETWEEN), || false);
    let length = Duration::from_millis(rng.u64(..MAX_SHORTAGE_MILLIS));
    let failures = || ledger.counter(REFUSED) + ledger.counter(NOT_STARTED);
    let (began, before) = (Instant::now(), failures());
    ledger.set_exhausted(exhausted);
    let end = begin();
    run.wait_until("the end of a shortage", || {
        let has_failed_a_launch = failures() > before;
        ledger.state().may_wait_for_room = has_failed_a_launch;
        began.elapsed() > if has_failed_a_launch { length } else { MAX_WAIT_FOR_A_LAUNCH }
    });
    let has_failed_a_launch = failures() > before;
    end();
    ledger.set_exhausted(Exhausted::default());
    has_failed_a_launch
}
