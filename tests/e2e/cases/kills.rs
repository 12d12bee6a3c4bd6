//! A report means that the tree is gone.

use std::fs;

use tonic::Code;

use super::OVERBOARD;
use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        #[cfg(unix)] the_agent_says_which_containment_it_has,
        #[cfg(unix)] a_kill_reaches_daemons_and_stopped_processes,
        #[cfg(unix)] a_kill_outruns_a_tree_that_keeps_forking,
        a_frame_that_ends_leaves_nothing,
        a_kill_right_after_the_launch_is_never_a_success,
        #[cfg(unix)] a_grace_period_lets_the_whole_tree_save,
        #[cfg(unix)] sigkill_follows_the_grace_period;
    Everywhere, Root:
        #[cfg(unix)] an_agent_that_is_pid_1_leaves_no_zombies;
    Once, Nothing:
        #[cfg(unix)] a_memory_kill_gets_no_grace,
        #[cfg(unix)] a_frame_is_alive_until_its_tree_is_gone;
}

fn assert_nothing_is_left(rig: &Rig) {
    assert_eq!(rig.sleepers(), 0);
    rig.site.wait_for_no_cgroups();
    assert_eq!(rig.client.booked_cores(), 0);
    wait_until("only the agent to be left", || rig.site.processes().len() == 1);
}

#[cfg(unix)]
fn the_agent_says_which_containment_it_has(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let (host, has_cgroup) = (rig.client.own_host(), setup.backend != Backend::ProcessGroup);
    assert_eq!(host.containment, setup.backend.name());
    assert_eq!(host.containment_caveat.contains("escapes"), !has_cgroup);
    assert_has(&rig.agent.log(), &format!("containment: {}", setup.backend.name()));

    let frame = rig.frame("cat /proc/self/cgroup");
    let cgroups = rig.output_of(frame.clone()).concat();
    assert_eq!(cgroups.contains(&rig.client.own_frame(&frame).attempt_id), has_cgroup);
}

#[cfg(unix)]
fn a_kill_reaches_daemons_and_stopped_processes(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame =
        rig.launch("trap '' TERM HUP; (setsid env -i sleep 600 &); (sleep 600 &); sleep 600");
    wait_until("three sleepers", || rig.sleepers() == 3);
    rig.site.running("sleep 600")[0].signal(Signal::SIGSTOP);
    assert_eq!(exit(&rig.killed(&frame, "")), (1, 9));
    assert_nothing_is_left(&rig);
}

#[cfg(unix)]
fn a_kill_outruns_a_tree_that_keeps_forking(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping(
        "for n in 1 2; do (for i in $(seq 150); do setsid sleep 600 & done) & done; sleep 600",
    );
    rig.killed(&frame, "");
    assert_nothing_is_left(&rig);
}

fn a_frame_that_ends_leaves_nothing(setup: Setup) {
    // Under Wine the CPU time of a sleeping process can rise, so that it never looks idle.
    let rig = Rig::start(setup, &["--leftover-timeout", if cfg!(windows) { "0" } else { "10m" }]);
    // The leftover holds the output pipe open.
    let frame = rig.sleeping(&format!("setsid sleep 600 & {}; echo done", await_file("go")));
    let leftover = rig.site.running("sleep 600")[0].pid;
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
    assert_eq!(rig.output(&frame), ["done"]);
    // Wine knows the hard links of a program by any one of their names.
    let name = if cfg!(windows) { "" } else { "sleep" };
    assert_has(&rig.log(&frame), &format!("killedLeftover      {leftover} {name}"));
    assert_nothing_is_left(&rig);
}

fn a_kill_right_after_the_launch_is_never_a_success(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let launch_and_kill = |_| {
        let frame = rig.launch("sleep 600");
        rig.client.kill(&frame, OVERBOARD).unwrap();
        frame
    };
    for frame in (0..10).map(launch_and_kill).collect::<Vec<_>>() {
        assert_eq!(exit(&rig.done(&frame)), (33, 9));
    }
    assert_nothing_is_left(&rig);
}

#[cfg(unix)]
fn a_grace_period_lets_the_whole_tree_save(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let renderer = "trap 'sleep 0.3; echo saved; exit 0' TERM; sleep 600 & wait";
    // Alone, it exits 0. Under a wrapper, it outlives its parent.
    for command in [renderer.into(), format!("({renderer}); true")] {
        let frame = rig.sleeping(&command);
        assert_eq!(exit(&rig.killed(&frame, "")), (1, 9));
        assert_eq!(rig.output(&frame), ["saved"]);
    }
}

#[cfg(unix)]
fn sigkill_follows_the_grace_period(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "200ms"]);
    let report = rig.killed(&rig.sleeping("trap '' TERM; sleep 600 & wait"), "");
    assert_eq!(attribute(&report, "raw_exit"), "signal 9 (SIGKILL)");
    assert_nothing_is_left(&rig);
}

#[cfg(unix)]
fn an_agent_that_is_pid_1_leaves_no_zombies(setup: Setup) {
    let container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    // On v2, `unshare` would share the agent's cgroup and so keep the memory controller from it.
    let flags =
        if setup.backend != Backend::ProcessGroup { &["--containment", "auto"][..] } else { &[] };
    let rig = Rig::started_by(Site::new(setup), flags, |site, args| site.wrapped(&container, args));
    for round in 0..10 {
        let frame = rig.launch("(sleep 600 &); sleep 600");
        wait_until("two sleepers", || rig.sleepers() == 2);
        match round % 2 {
            0 => rig.client.kill(&frame, "").unwrap(),
            // Its orphans then fall to the agent.
            _ => rig.site.keepers().iter().for_each(|keeper| keeper.signal(Signal::SIGKILL)),
        }
        rig.done(&frame);
    }
    let namespace = |pid: u32, link: &str| fs::read_link(format!("/proc/{pid}/ns/{link}")).ok();
    let inside = namespace(rig.agent.pid(), "pid_for_children");
    wait_until("only the agent to be left", || {
        Process::all().filter(|p| namespace(p.pid, "pid") == inside).count() == 1
    });
}

#[cfg(unix)]
fn a_memory_kill_gets_no_grace(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let frame = rig.sleeping("trap 'echo got TERM' TERM; sleep 600 & wait; wait");
    assert_eq!(exit(&rig.killed(&frame, OVERBOARD)), (33, 9));
    assert_eq!(rig.output(&frame), [""; 0]);
}

#[cfg(unix)]
fn a_frame_is_alive_until_its_tree_is_gone(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let frame =
        rig.sleeping(&format!("trap 'echo got TERM' TERM; sleep 600 & wait; {}", await_file("go")));
    rig.client.kill(&frame, "").unwrap();
    rig.wait_for_output(&frame, "got TERM");
    rig.client.status(&frame).unwrap();
    rig.client.kill(&frame, "").unwrap();
    assert_eq!(rig.client.booked_cores(), 100);

    rig.site.touch("go");
    rig.done(&frame);
    assert_eq!(rig.client.status(&frame).unwrap_err().code(), Code::NotFound);
    assert_eq!(rig.client.kill(&frame, "").unwrap_err().code(), Code::NotFound);
}
