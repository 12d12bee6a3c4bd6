//! However a frame takes memory, it is that frame that dies, and not its honest neighbour.

use framewarden_proto::rqd::RunFrame;

use super::{
    ENFORCE,
    pressure::{AGENT, assert_died_for_the_host, assert_untouched, capped, holding},
};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Cgroups:
        page_tables_count_against_their_frame,
        the_kernel_chooses_rightly_from_a_frames_first_instruction;
    Once, Cgroups:
        the_kernel_chooses_rightly_when_the_hog_is_many_processes,
        many_small_hogs_die_before_a_large_honest_frame,
        where_nothing_is_reserved_the_leaker_dies,
        a_limit_that_makes_a_frame_read_its_files_again_says_what_it_needs,
        the_kernels_caches_of_names_count_against_nobody;
    Once, Root:
        pipes_and_locked_files_count_against_their_frame;
}

const KERNEL: &str = "the kernel's OOM killer";

/// Leaves it to the agent, by taking less than the cap and more than the headroom leaves.
fn assert_dies_beside_an_honest_frame(rig: &Rig, how: &str) {
    let honest = holding(rig, 130, 150);
    let hog = rig.send(rig.site.frame(&hog::command(how, 120, 600.0), 16));
    let report = rig.done(&hog);
    assert_died_for_the_host(&report, AGENT);
    assert_has(attribute(&report, "evidence"), "over its reservation of 16 MiB");
    assert_untouched(rig, &honest);
}

fn page_tables_count_against_their_frame(setup: Setup) {
    assert_dies_beside_an_honest_frame(&capped(setup, &[]), "page-tables");
}

fn pipes_and_locked_files_count_against_their_frame(setup: Setup) {
    for how in ["pipes", "locked"] {
        assert_dies_beside_an_honest_frame(&capped(setup, &["--run-as", "agent"]), how);
    }
}

fn the_kernels_caches_of_names_count_against_nobody(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    // Each name that is not found is remembered, in about 200 bytes.
    let command =
        "seq 200000 | xargs sh -c 'for n; do [ -e x$n ]; done; true' sh; echo done; sleep 600";
    let frame = rig.launch(command);
    rig.wait_for_output(&frame, "done");
    let usage = rig.client.own_frame(&frame).usage.unwrap();
    assert!((1..8 * 1024).contains(&usage.kernel_kib), "{usage:?}");
}

fn oom_score_adj(rig: &Rig, frame: &RunFrame) -> i32 {
    let pid = rig.client.own_frame(frame).pid;
    Process { pid, command: String::new() }.read("oom_score_adj").trim().parse().unwrap()
}

/// An agent that will never act, and a frame that the kernel would take if left to itself.
fn with_a_large_honest_frame(setup: Setup) -> (Rig, RunFrame) {
    let rig = Rig::at(Site::capped(setup, 300), &["--pressure-headroom", "1M"]);
    rig.site.start_oom_decoys(93);
    let honest = holding(&rig, 160, 200);
    (rig, honest)
}

/// Creates `go` while the agent and the frame's keeper are stopped, and waits for the frame's end.
fn let_the_kernel_choose(rig: &Rig, frame: &RunFrame) {
    let stopped = [rig.agent.pid(), rig.keeper(frame).pid];
    stopped.iter().for_each(|pid| Process::signal_pid(*pid, Signal::SIGSTOP));
    let shell =
        rig.site.processes().into_iter().find(|p| p.command.contains("touch ended")).unwrap();
    rig.site.touch("go");
    // On cgroup v2 the kill takes the shell too.
    wait_until("a kill", || rig.site.path("ended").exists() || shell.read("cmdline").is_empty());
    stopped.iter().for_each(|pid| Process::signal_pid(*pid, Signal::SIGCONT));
}

fn the_kernel_chooses_rightly_from_a_frames_first_instruction(setup: Setup) {
    let (rig, honest) = with_a_large_honest_frame(setup);
    let burst = hog::hold(200, 0.0);
    // Where it may, it stops its keeper before that has measured anything.
    let first = "kill -STOP $PPID; cat /proc/self/oom_score_adj > score";
    let command = format!("{first}; {}; {burst}; touch ended", await_file("go"));
    let hog = rig.send(rig.site.frame(&command, 30));
    wait_until("its score", || rig.site.read("score") == "900\n");
    let_the_kernel_choose(&rig, &hog);
    assert_died_for_the_host(&rig.done(&hog), KERNEL);
    assert_untouched(&rig, &honest);
}

fn the_kernel_chooses_rightly_when_the_hog_is_many_processes(setup: Setup) {
    let (rig, honest) = with_a_large_honest_frame(setup);
    // No process of it is a fifth as large as the honest frame, and it is within its reservation.
    let small = hog::hold(10, 600.0);
    let many = format!("for _ in $(seq 8); do {small} & done; {}", await_file("go"));
    let more = format!("for _ in $(seq 4); do {} & done", hog::hold(30, 600.0));
    let hog = rig.send(rig.site.frame(&format!("{many}; {more}; wait"), 100));
    wait_until("eight processes", || rig.output(&hog).len() == 8);
    wait_until("the score to rise", || oom_score_adj(&rig, &hog) > 890);
    Process::signal_pid(rig.agent.pid(), Signal::SIGSTOP);
    rig.site.touch("go");
    wait_until("a footer", || {
        [&hog, &honest].iter().any(|frame| rig.log(frame).contains("exitStatus"))
    });
    Process::signal_pid(rig.agent.pid(), Signal::SIGCONT);
    assert_untouched(&rig, &honest);
    assert_died_for_the_host(&rig.done(&hog), KERNEL);
}

fn many_small_hogs_die_before_a_large_honest_frame(setup: Setup) {
    let rig = capped(setup, &[]);
    let honest = holding(&rig, 150, 160);
    let command =
        format!("echo ready; {}; exec {}", await_file("go"), hog::command("growing", 15, 600.0));
    let hogs: Vec<_> = (0..12).map(|_| rig.send(rig.site.frame(&command, 2))).collect();
    hogs.iter().for_each(|hog| rig.wait_for_output(hog, "ready"));
    rig.site.touch("go");

    let has_ended = |hog: &&RunFrame| rig.client.own_frame(hog).outcome.is_some();
    let has_settled =
        |hog: &RunFrame| has_ended(&hog) || rig.output(hog).contains(&"holding".into());
    wait_until("the shortage to end", || {
        let pressure = || rig.client.own_host().pressure;
        // The memory of one that is killed is back before it has an outcome.
        hogs.iter().filter(has_ended).count() >= 6
            && hogs.iter().all(has_settled)
            && pressure().is_none_or(|now| now.available_kib >= now.headroom_kib)
    });
    assert!(hogs.iter().filter(has_ended).all(|hog| exit(&rig.done(hog)) == (33, 9)));
    assert_untouched(&rig, &honest);
}

fn where_nothing_is_reserved_the_leaker_dies(setup: Setup) {
    let rig = capped(setup, &[]);
    // It is the oldest, and so has the most work to lose.
    let leak = format!("{}; exec {}", await_file("go"), hog::command("growing", 110, 600.0));
    let leaker = rig.send(rig.site.frame(&leak, 0));
    let steady: Vec<_> = (0..3).map(|_| holding(&rig, 45, 0)).collect();
    for frame in &steady {
        wait_until("a steady history", || {
            let history = rig.client.own_frame(frame).usage.unwrap().history_kib;
            history.len() > 3 && history[history.len() / 2] > 45 * 1024
        });
    }
    rig.site.touch("go");
    assert_died_for_the_host(&rig.done(&leaker), AGENT);
    steady.iter().for_each(|frame| assert_untouched(&rig, frame));
}

fn a_limit_that_makes_a_frame_read_its_files_again_says_what_it_needs(setup: Setup) {
    let rig = Rig::start(setup, ENFORCE);
    let write = "dd if=/dev/zero of=f bs=1M count=40 oflag=direct 2>/dev/null";
    let command = format!("{write}; for _ in $(seq 6); do cat f >/dev/null; done; rm f");
    let cramped = rig.send(rig.site.frame(&command, 8));
    assert_eq!(exit(&rig.done(&cramped)), (0, 0));
    let usage = rig.client.own_frame(&cramped).usage.unwrap();
    assert!(usage.needed_memory_kib > 40 * 1024, "{usage:?}");
    if rig.site.sandbox.as_ref().unwrap().counts_refaults() {
        assert!(usage.reread_kib > 64 * 1024, "{usage:?}");
        assert_has(&rig.log(&cramped), "memoryThrashing     its memory limit left too little room");
        assert_has(&rig.cli(&["status", &cramped.frame_id]).out, "it needs about");
    }

    // A frame's limit is twice its reservation.
    let needed_mib = usage.needed_memory_kib.cast_signed() / MIB;
    let roomy = rig.send(rig.site.frame(&command, needed_mib / 2 + 1));
    rig.done(&roomy);
    assert_eq!(rig.client.own_frame(&roomy).usage.unwrap().reread_kib, 0);
}
