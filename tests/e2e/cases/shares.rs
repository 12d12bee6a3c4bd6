//! A frame gets the CPU time and the pids that it booked, and the agent needs none to kill.

use std::{fs, ops::RangeBounds};

use framewarden_proto::rqd::RunFrame;
use nix::unistd::{Pid, getsid};

use crate::rig::*;

crate::cases! {
    Everywhere, Cgroups:
        a_kill_its_record_and_its_report_need_no_new_pid,
        a_kill_and_its_report_need_no_new_descriptor;
    Once, Cgroups:
        busy_cpus_are_divided_by_booked_cores,
        a_pinned_frame_keeps_its_core,
        a_desktops_frames_give_way,
        a_fork_storm_stops_at_a_cap_that_its_log_names,
        fork_storms_leave_an_honest_frame_and_the_agent_their_pids,
        a_launch_without_pids_fails_and_leaves_nothing_booked;
    Once, Root:
        without_cgroups_a_user_cannot_have_every_pid;
}

const SPIN: &str = "while :; do :; done";

/// An agent whose frames all share one CPU.
fn on_one_cpu(setup: Setup, flags: &[&str]) -> Rig {
    Rig::started_by(Site::new(setup), flags, |site, args| {
        site.wrapped(&["taskset", "-c", "0"], args)
    })
}

fn spinning(rig: &Rig, processes: usize, frame: impl FnOnce(RunFrame) -> RunFrame) -> RunFrame {
    let command = format!("for _ in $(seq {processes}); do {SPIN} & done; echo spinning; wait");
    let frame = rig.send(frame(rig.frame(&command)));
    rig.wait_for_output(&frame, "spinning");
    frame
}

/// The processes of a frame that [`spinning`] started, the one that waits included.
fn spinners(rig: &Rig, frame: &RunFrame) -> Vec<u32> {
    let session = |pid: u32| getsid(Some(Pid::from_raw(pid.cast_signed()))).ok();
    let leader =
        wait_for("its pid", || Some(rig.client.own_frame(frame).pid).filter(|pid| *pid > 0));
    let of_frame = session(leader);
    Process::all().map(|process| process.pid).filter(|pid| session(*pid) == of_frame).collect()
}

/// From the kernel: the agent's figures can be a moment old, and it shares the CPU.
fn cpu_seconds(pids: &[u32]) -> f64 {
    let ticks = |pid| -> f64 {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum()
    };
    pids.iter().map(ticks).sum::<f64>() / 100.0
}

/// Waits until the first has had its due of the CPU time that the two got, over two seconds of it
/// or more. A virtual CPU that its host held back is charged to whichever ran, and made up for later.
fn wait_for_share(due: impl RangeBounds<f64>, read: impl Fn() -> [f64; 2]) {
    let before = read();
    wait_until("its share of the CPU", || {
        let now = read();
        let [first, second] = [now[0] - before[0], now[1] - before[1]];
        let (total, share) = (first + second, first / (first + second));
        let is_due = total > 2.0 && due.contains(&share);
        assert!(is_due || total < 20.0, "it got {share} of {total} s");
        is_due
    });
}

fn busy_cpus_are_divided_by_booked_cores(setup: Setup) {
    let rig = on_one_cpu(setup, &[]);
    let greedy = spinning(&rig, 16, |frame| frame);
    let honest = spinning(&rig, 1, |frame| RunFrame { num_cores: 300, ..frame });
    let [honest, greedy] = [&honest, &greedy].map(|frame| spinners(&rig, frame));
    wait_for_share(0.6..0.9, || [cpu_seconds(&honest), cpu_seconds(&greedy)]);
}

fn a_pinned_frame_keeps_its_core(setup: Setup) {
    let rig = on_one_cpu(setup, &[]);
    let greedy = spinning(&rig, 16, |frame| frame);
    let pinned = spinning(&rig, 1, |mut frame| {
        frame.environment.insert("CUE_THREADABLE".into(), "1".into());
        frame
    });
    assert_eq!(rig.client.own_frame(&pinned).cpus, [0]);
    let [pinned, greedy] = [&pinned, &greedy].map(|frame| spinners(&rig, frame));
    wait_for_share(0.65.., || [cpu_seconds(&pinned), cpu_seconds(&greedy)]);
}

fn a_desktops_frames_give_way(setup: Setup) {
    let rig = on_one_cpu(setup, &["--desktop", "true"]);
    let frame = spinners(&rig, &spinning(&rig, 16, |frame| RunFrame { num_cores: 800, ..frame }));
    assert_eq!(frame.len(), 17);
    let mut artist = rig.site.outsider(&format!("exec taskset -c 0 sh -c '{SPIN}'"));
    wait_for_share(0.85.., || [cpu_seconds(&[artist.id()]), cpu_seconds(&frame)]);
    artist.kill().unwrap();
    artist.wait().unwrap();
}

fn limit_tasks(rig: &Rig, limit: &str) {
    rig.site.sandbox.as_ref().unwrap().limit_tasks(limit);
}

fn a_fork_storm_stops_at_a_cap_that_its_log_names(setup: Setup) {
    let site = Site::new(setup);
    site.sandbox.as_ref().unwrap().limit_tasks("200");
    let rig = Rig::at(site, &[]);
    let storm = rig.launch("sh -c 'while :; do sleep 600 & done'; echo refused; exec sleep 601");
    rig.wait_for_output(&storm, "refused");

    let neighbour = rig.launch("for _ in $(seq 20); do /bin/true || exit 9; done");
    assert_eq!(exit(&rig.done(&neighbour)), (0, 0));
    assert!(!rig.log(&neighbour).contains("taskLimit"));
    wait_until("its status to tell of the cap", || {
        rig.cli(&["status", &storm.frame_id]).out.contains("the frame had 100, which is the most")
    });
    rig.killed(&storm, "");
    assert_has(&rig.log(&storm), "taskLimit           a process or thread could not start");
}

fn fork_storms_leave_an_honest_frame_and_the_agent_their_pids(setup: Setup) {
    for (storms, is_honest_first) in [(2, false), (10, false), (10, true)] {
        let site = Site::new(setup);
        site.sandbox.as_ref().unwrap().limit_tasks("600");
        let rig = Rig::at(site, &[]);
        let honest = |children: u32| {
            let forks = format!("for _ in $(seq {children}); do sleep 600 & done");
            rig.launch(&format!("{}; sh -ec '{forks}'", await_file("go")))
        };
        // Alone at its start, a frame may have far more than its share by cores.
        let first = is_honest_first.then(|| honest(250));
        let storm = "sh -c 'while :; do sleep 600 & done'; echo refused; exec sleep 601";
        let storms: Vec<_> = (0..storms).map(|_| rig.launch(storm)).collect();
        storms.iter().for_each(|storm| rig.wait_for_output(storm, "refused"));

        let honest = first.unwrap_or_else(|| honest(5));
        rig.site.touch("go");
        assert_eq!(exit(&rig.done(&honest)), (0, 0));
        assert!(!rig.log(&honest).contains("taskLimit"));
        assert!(!rig.agent.log().contains("taking no frames"));
    }
}

fn without_cgroups_a_user_cannot_have_every_pid(setup: Setup) {
    let rig = Rig::start(Setup { backend: Backend::ProcessGroup, ..setup }, &[]);
    let number = |text: &str| text.trim().parse::<u64>().unwrap();
    let limit = rig.output_of(rig.frame("awk '/processes/ { print $4 }' /proc/self/limits"));
    assert!(number(&limit[0]) < number(&fs::read_to_string("/proc/sys/kernel/pid_max").unwrap()));
    assert_has(&rig.client.own_host().containment_caveat, "capped only for each user");
}

fn a_kill_its_record_and_its_report_need_no_new_pid(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let [killed, orphaned] = [(); 2].map(|()| rig.sleeping("sleep 600 & exec sleep 601"));
    let keeper = rig.keeper(&orphaned);
    limit_tasks(&rig, "1");

    assert_eq!(exit(&rig.killed(&killed, "")), (1, 9));
    rig.wait_until_settled(&killed);
    let id = rig.client.own_frame(&killed).attempt_id;
    wait_until("its record", || rig.agent.state.join(format!("history/{id}/kill.json")).exists());
    keeper.signal(Signal::SIGKILL);
    assert_eq!((exit(&rig.done(&orphaned)), rig.sleepers()), ((286, 0), 0));
}

fn a_launch_without_pids_fails_and_leaves_nothing_booked(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    limit_tasks(&rig, "1");
    let frame = rig.frame("true");
    // The host may be on hold by now.
    if rig.client.launch(&frame).is_ok() {
        let report = rig.done(&frame);
        assert_eq!(exit(&report), (256, 0));
        assert_has(attribute(&report, "evidence"), "Resource temporarily unavailable");
    }
    limit_tasks(&rig, "max");
    wait_until("an open host", || rig.client.own_host().holds.is_empty());
    assert_eq!((exit(&rig.run("true")), rig.client.booked_cores()), ((0, 0), 0));
}

fn a_kill_and_its_report_need_no_new_descriptor(setup: Setup) {
    let rig = Rig::start(setup, &["--run-as", "agent"]);
    let frame = rig.sleeping("sleep 600 & sleep 601");
    let keeper = rig.keeper(&frame);
    rig.scheduler.next_status();
    // `poll` refuses more descriptors than the limit. Those below this one are all in use.
    limit_descriptors(keeper.pid, 6);
    limit_descriptors(rig.agent.pid(), 3);

    let report = rig.killed(&frame, super::TIMED_OUT);
    assert_eq!((attribute(&report, "cause"), rig.sleepers()), ("frame_timed_out", 0));
    assert!(report.host.unwrap().total_mem > 0);
}
