//! Narrow windows, each hit on purpose.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    thread,
};

use framewarden_proto::rqd::RunFrame;
use nix::sys::signal::Signal;

use super::{
    count_entries,
    kernel::{Fanotify, PausedOpen},
};
use crate::{
    cases::{OVERBOARD, TIMED_OUT, UNGUARDED},
    hog,
    rig::*,
};

fn on_small_disk(setup: Setup, flags: &[&str]) -> (Rig, Disk) {
    let site = Site::new(setup);
    let disk = Disk::small(&site, "state");
    (Rig::at(site, flags), disk)
}

fn kill_keepers(rig: &Rig) {
    rig.site.keepers().iter().for_each(|keeper| keeper.signal(Signal::SIGKILL));
    wait_until("the keepers to die", || rig.site.keepers().is_empty());
}

/// Kills the agent in the first `open` that `is_it` picks, of those that `cause` leads to.
fn crash_at(
    rig: &mut Rig,
    opens: Fanotify,
    is_it: impl Fn(&Path) -> bool + Sync,
    cause: impl FnOnce(&mut Rig),
) {
    let find = || -> PausedOpen {
        wait_for("the moment to crash", || {
            std::iter::from_fn(|| opens.next()).find(|open| is_it(&open.path()))
        })
    };
    let _paused = thread::scope(|scope| {
        let finder = scope.spawn(find);
        cause(rig);
        finder.join().unwrap()
    });
    rig.crash();
}

fn is_temp_file_of(record: &str, path: &Path) -> bool {
    path.file_prefix().unwrap() == record && path.extension().is_some_and(|end| end == "draft")
}

pub(super) fn a_full_state_disk_costs_an_accepted_frame_none_of_its_records(setup: Setup) {
    let (mut rig, disk) = on_small_disk(setup, &["--cores", "2", "--kill-grace", "1h"]);
    let killed = rig.sleeping("trap '' TERM; sleep 600");
    let ending = rig.sleeping(&format!("sleep 600 & echo x >> runs; {}; exit 7", await_file("go")));
    rig.scheduler.stop();
    disk.fill();
    rig.client.kill(&killed, TIMED_OUT).unwrap();
    rig.site.touch("go");
    wait_until("one frame to end", || rig.client.booked_cores() == 100);
    rig.crash();
    kill_keepers(&rig);
    rig.scheduler.resume();
    rig.restart();
    assert_eq!(attribute(&rig.done(&killed), "cause"), "frame_timed_out");
    assert_eq!(exit(&rig.done(&ending)), (7, 0));

    // Both are in the history, so a late copy of a launch is still known for one.
    wait_until("the history", || count_entries(&disk.path.join("history")) == 2);
    disk.make_room();
    rig.crash_and_restart();
    rig.send(ending);
    rig.run("true");
    assert_eq!((rig.client.booked_cores(), &*rig.site.read("runs")), (0, "x\n"));
}

pub(super) fn a_keeper_holds_the_outcome_once_the_spares_are_spent(setup: Setup) {
    let (mut rig, disk) = on_small_disk(setup, &[]);
    let killed = rig.sleeping("sleep 600");
    let ending = rig.sleeping(&format!("sleep 600 & {}; exit 7", await_file("go")));
    fs::remove_dir_all(disk.path.join("spares")).unwrap();
    disk.fill();
    assert_eq!(exit(&rig.killed(&killed, OVERBOARD)), (33, 9));
    wait_until("the first keeper to leave", || rig.site.keepers().len() == 1);

    rig.crash();
    disk.make_room();
    disk.fill();
    rig.site.touch("go");
    wait_until("the frame to end", || rig.log(&ending).contains("exitStatus"));
    rig.restart();
    assert_eq!(exit(&rig.done(&ending)), (7, 0));
    wait_until("the second keeper to leave", || rig.site.keepers().is_empty());
}

pub(super) fn a_crash_while_removing_an_attempt_leaves_nothing(setup: Setup) {
    let (mut rig, disk) = on_small_disk(setup, &["--housekeeping", "true"]);
    let opens = Fanotify::new();
    opens.watch_disk(&disk.path);
    // Housekeeping's own attempt is removed, where a frame's is archived.
    let is_half_removed = |dir: &Path| {
        let is_whole = dir.extension().is_none() && dir.join("order.json").exists();
        dir.join("outcome.json").exists() && !is_whole
    };
    crash_at(&mut rig, opens, is_half_removed, |rig| drop(rig.launch("true")));
    rig.restart();
    wait_until("no attempts", || count_entries(&disk.path.join("attempts")) == 0);
    assert_eq!(count_entries(&disk.path.join("damaged")), 0);
}

pub(super) fn a_crash_while_writing_the_host_note_leaves_no_temp_file(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let (opens, mut caller) = (Fanotify::new(), None);
    opens.watch_files_in(&rig.agent.state);
    let drain = |rig: &mut Rig| {
        let words = ["drain", "for a test", "--agent", &rig.agent.address.to_string()];
        caller = rig.site.command(&words).stderr(Stdio::null()).spawn().ok();
    };
    crash_at(&mut rig, opens, |path| is_temp_file_of("host", path), drain);
    caller.unwrap().wait().unwrap();

    let temp_files = |rig: &Rig| {
        let entries = fs::read_dir(&rig.agent.state).unwrap().flatten();
        entries.filter(|entry| is_temp_file_of("host", &entry.path())).count()
    };
    assert_eq!(temp_files(&rig), 1);
    rig.restart();
    assert_eq!(temp_files(&rig), 0);
}

pub(super) fn an_oom_kill_outlives_the_keeper_and_the_agent_that_found_it(setup: Setup) {
    if setup.backend == Backend::ProcessGroup {
        return eprintln!("only a cgroup keeps the evidence of an OOM kill");
    }
    let mut rig = Rig::start(setup, UNGUARDED);
    // Its output goes nowhere, since nobody will be reading it.
    let hog =
        format!("echo up; exec >/dev/null 2>&1; {}; {}", await_file("go"), hog::hold(200, 600.0));
    let frame = rig.send(rig.site.frame(&hog, 32));
    rig.wait_for_output(&frame, "up");
    let record = rig.record(&frame);
    rig.crash();
    kill_keepers(&rig);
    rig.site.touch("go");
    wait_until("the kernel's kill", || rig.site.processes().is_empty());

    let opens = Fanotify::new();
    opens.watch_files_in(&record);
    crash_at(&mut rig, opens, |path| is_temp_file_of("outcome", path), Rig::restart);
    rig.restart();
    assert_eq!(exit(&rig.done(&frame)), (33, 9));
}

pub(super) fn the_cgroup_of_a_finished_attempt_is_swept_up(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    let cgroups = rig.site.frame_cgroups();
    assert!(!cgroups.is_empty());
    rig.killed(&frame, "");
    rig.crash();
    rig.site.wait_for_no_cgroups();
    // As if they had been busy for longer than the keeper waits.
    cgroups.iter().for_each(|cgroup| fs::create_dir(cgroup).unwrap());
    rig.restart();
    assert_eq!(rig.site.frame_cgroups().len(), 0);
}

/// Runs `check` on each kind of cgroup, with a frame whose keeper is paused at its log and whose
/// cgroup is frozen, as a kill that was cut short leaves it.
fn with_frozen_cgroup(setup: Setup, check: impl Fn(Rig, RunFrame, PausedOpen)) {
    for backend in Backend::all().filter(|backend| *backend != Backend::ProcessGroup) {
        let rig = Rig::start(Setup { backend, ..setup }, &[]);
        let (frame, opens) = (rig.frame("echo x >> runs"), Fanotify::new());
        fs::create_dir(&frame.log_dir).unwrap();
        fs::set_permissions(&frame.log_dir, fs::Permissions::from_mode(0o777)).unwrap();
        opens.watch_files_in(frame.log_dir.as_ref());
        let frame = rig.send(frame);
        let keeper = wait_for("the log's opening", || opens.next());
        drop(opens);
        wait_until("a cgroup to freeze", || {
            let switches = [("freezer.state", "FROZEN"), ("cgroup.freeze", "1")];
            let freeze = |cgroup: &PathBuf| {
                switches.iter().any(|(file, word)| fs::write(cgroup.join(file), word).is_ok())
            };
            rig.site.frame_cgroups().iter().any(freeze)
        });
        check(rig, frame, keeper);
    }
}

pub(super) fn a_second_keeper_does_not_inherit_a_frozen_cgroup(setup: Setup) {
    with_frozen_cgroup(setup, |mut rig, frame, keeper| {
        rig.crash();
        kill_keepers(&rig);
        drop(keeper);
        rig.restart();
        assert_eq!((exit(&rig.done(&frame)), &*rig.site.read("runs")), ((0, 0), "x\n"));
    });
}

pub(super) fn a_command_that_hangs_before_exec_does_not_pass_for_its_dead_keeper(setup: Setup) {
    with_frozen_cgroup(setup, |rig, frame, keeper| {
        let pid = keeper.pid;
        drop(keeper);
        // Until `exec`, the command has its keeper's name.
        wait_until("the command's fork", || rig.site.keepers().len() == 2);
        Process::signal_pid(pid, Signal::SIGKILL);
        assert_eq!(attribute(&rig.done(&frame), "cause"), "lost");
        assert_eq!((rig.site.keepers().len(), &*rig.site.read("runs")), (0, ""));
    });
}

pub(super) fn a_kill_that_overtakes_the_order_still_has_its_cause_recorded(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    // So that the attempt is not archived.
    rig.scheduler.stop();
    let (frame, opens) = (rig.frame("sleep 600"), Fanotify::new());
    opens.watch_files_in(&rig.agent.state);
    thread::scope(|scope| {
        scope.spawn(|| rig.agent.client().launch(&frame).unwrap());
        // The agent also opens files there for other reasons, before the launch comes.
        let is_admitted = || {
            let request = framewarden_proto::v1::GetFrameRequest { id: frame.frame_id.clone() };
            block_on(rig.client.api().get_frame(request)).is_ok()
        };
        let spare = wait_for("a spare to be made, ahead of the order", || {
            opens.next().filter(|_| is_admitted())
        });
        drop(opens);
        rig.client.kill(&frame, TIMED_OUT).unwrap();
        drop(spare);
    });
    wait_until("the cause", || rig.record(&frame).join("kill.json").exists());
}
