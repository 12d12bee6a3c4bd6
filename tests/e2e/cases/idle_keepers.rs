//! Brief frames share a keeper, one after another, and nothing else.

use std::{collections::HashSet, fs};

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        a_frame_has_nothing_of_the_one_that_had_its_keeper;
    Once, Nothing:
        an_idle_keeper_that_is_killed_costs_no_frame,
        idle_keepers_leave_with_their_agent;
    Once, Cgroups:
        the_agent_removes_the_cgroups_that_a_keeper_leaves;
}

/// The keeper's pid, and then what a frame inherits.
const INHERITANCE: &str = "echo $PPID; umask; grep -E '^(Sig[BI]|[UG]id)' /proc/self/status; ls /proc/self/fd $TMPDIR/* 2>&-";

/// Runs a brief frame, until its keeper is seen to wait for another.
fn idle_keeper(rig: &Rig) -> Process {
    wait_for("an idle keeper", || {
        let pid: u32 = rig.output_of(rig.frame("echo $PPID"))[0].parse().unwrap();
        wait_until("the keeper to finish", || rig.site.keepers().is_empty());
        Process::all().find(|found| found.pid == pid && found.command == "framewarden-idle-keeper")
    })
}

fn a_frame_has_nothing_of_the_one_that_had_its_keeper(setup: Setup) {
    let rig = Rig::start(setup, &["--log-umask", "027"]);
    let inherited = || {
        let frame = rig.launch(&format!("{INHERITANCE}; true"));
        let peak_mib = rig.done(&frame).frame.unwrap().max_rss / 1024;
        (rig.output(&frame), peak_mib)
    };
    let (fresh, _) = inherited();
    // With an engine's calls, a frame is seldom brief.
    let is_reused = setup.backend != Backend::Image;
    let mut used = HashSet::new();
    wait_until("two frames to have one keeper", || {
        let large = "echo $PPID; touch $TMPDIR/file; dd if=/dev/zero of=/dev/null bs=80M count=1 status=none";
        // Idle keepers take turns, so with one frame of each kind two would never swap.
        for _ in 0..=used.len().min(8) {
            used.insert(rig.output_of(rig.frame(large)).remove(0));
        }
        wait_until("the keeper to finish", || rig.site.keepers().is_empty());
        let (lines, peak_mib) = inherited();
        assert_eq!(lines[1..], fresh[1..]);
        assert!(peak_mib < 30, "{peak_mib} MiB");
        used.contains(&lines[0]) || !is_reused
    });
}

fn an_idle_keeper_that_is_killed_costs_no_frame(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let keeper = idle_keeper(&rig);
        keeper.signal(signal);
        wait_until("its end", || keeper.read("stat").is_empty());
        assert_eq!(exit(&rig.run("exit 7")), (7, 0));
    }
}

fn idle_keepers_leave_with_their_agent(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let keeper = idle_keeper(&rig);
    rig.crash();
    wait_until("it to leave", || keeper.read("cmdline").is_empty());
}

fn the_agent_removes_the_cgroups_that_a_keeper_leaves(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping(&format!("sleep 600 & {}; kill $!", await_file("go")));
    let cgroups = rig.site.frame_cgroups();
    Process::signal_pid(rig.agent.pid(), Signal::SIGSTOP);
    rig.site.touch("go");
    rig.site.wait_for_no_cgroups();
    // As if it had died just after it gave the outcome.
    cgroups.iter().for_each(|cgroup| fs::create_dir(cgroup).unwrap());
    Process::signal_pid(rig.agent.pid(), Signal::SIGCONT);
    assert_eq!((exit(&rig.done(&frame)), cgroups.is_empty()), ((0, 0), false));
    rig.site.wait_for_no_cgroups();
}
