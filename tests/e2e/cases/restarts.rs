//! Frames outlive the agent.

use super::{ENFORCE, OVERBOARD};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        frames_are_adopted_and_report_their_true_status,
        a_cause_survives_an_outage_and_a_crash,
        a_limit_holds_while_the_agent_is_down,
        two_agents_leave_each_others_frames_alone;
    Once, Nothing:
        a_crash_right_after_the_answer_still_runs_the_frame_once,
        a_finished_frame_is_remembered_and_not_run_again,
        a_resent_launch_is_still_a_repeat_after_a_restart,
        a_state_directory_takes_one_agent;
}

fn frames_are_adopted_and_report_their_true_status(setup: Setup) {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut rig = Rig::start(setup, &[]);
        let late = rig.launch(&format!(
            "echo before; {}; echo during; {}; exit 7",
            await_file("down"),
            await_file("up")
        ));
        let early =
            rig.launch(&format!("echo before; {}; echo during; exit 3", await_file("down")));
        let endless = rig.sleeping("sleep 600");
        rig.wait_for_output(&late, "before");
        rig.wait_for_output(&early, "before");

        rig.agent.stop(signal);
        rig.site.touch("down");
        rig.wait_for_output(&late, "during");
        wait_until("one keeper to finish", || rig.site.keepers().len() == 2);
        rig.restart();

        assert_eq!(rig.client.booked_cores(), 200);
        rig.client.status(&late).unwrap();
        assert_eq!(exit(&rig.done(&early)), (3, 0));
        rig.site.touch("up");
        assert_eq!(exit(&rig.done(&late)), (7, 0));
        assert_eq!([rig.output(&early), rig.output(&late)], [["before", "during"]; 2]);
        assert_eq!(exit(&rig.killed(&endless, OVERBOARD)), (33, 9));
        assert_eq!((rig.sleepers(), rig.client.booked_cores()), (0, 0));
        rig.site.wait_for_no_cgroups();
    }
}

fn a_cause_survives_an_outage_and_a_crash(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    rig.scheduler.stop();
    rig.client.kill(&frame, OVERBOARD).unwrap();
    rig.crash();
    // The kill was acknowledged, so it needs no agent any more.
    wait_until("the frame to die", || rig.sleepers() == 0);
    rig.restart();
    rig.scheduler.resume();
    assert_eq!(exit(&rig.done(&frame)), (33, 9));
}

fn a_limit_holds_while_the_agent_is_down(setup: Setup) {
    let mut rig = Rig::start(setup, ENFORCE);
    let frame = rig.send(
        rig.site.frame(&format!("echo up; {}; {}", await_file("go"), hog::hold(200, 600.0)), 32),
    );
    rig.wait_for_output(&frame, "up");
    rig.crash();
    rig.site.touch("go");
    wait_until("the keeper to finish", || rig.site.keepers().is_empty());
    rig.restart();
    assert_eq!(exit(&rig.done(&frame)), (33, 9));
}

fn two_agents_leave_each_others_frames_alone(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let ours = rig.sleeping("sleep 600");
    let mut other = Agent::new(&rig.site, "other", rig.scheduler.address, &[]);
    other.start(&rig.site);
    let theirs = rig.site.frame("sleep 600", 64);
    other.client().launch(&theirs).unwrap();
    wait_until("both frames", || rig.sleepers() == 2);

    // With its state gone, an agent sweeps up everything that it takes for its own.
    other.stop(Signal::SIGKILL);
    rig.crash();
    std::fs::remove_dir_all(&other.state).unwrap();
    other.start(&rig.site);
    assert_eq!(rig.sleepers(), 1);
    rig.restart();
    assert_eq!(exit(&rig.killed(&ours, OVERBOARD)), (33, 9));
}

fn a_crash_right_after_the_answer_still_runs_the_frame_once(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    for round in 0..10 {
        let frame = rig.launch(&format!("echo x >> runs-{round}; exit 7"));
        rig.crash_and_restart();
        rig.send(frame.clone());
        assert_eq!(exit(&rig.done(&frame)), (7, 0));
        assert_eq!(rig.site.read(&format!("runs-{round}")), "x\n");
    }
}

fn a_finished_frame_is_remembered_and_not_run_again(setup: Setup) {
    let mut rig = Rig::start(setup, &["--history", "2"]);
    let frames = [(); 3].map(|()| {
        let frame = rig.launch("echo x >> runs; exit 7");
        rig.wait_until_settled(&frame);
        frame
    });
    let count = |folder: &str| std::fs::read_dir(rig.agent.state.join(folder)).unwrap().count();
    wait_until("the history to be trimmed", || (count("attempts"), count("history")) == (0, 2));
    rig.crash_and_restart();

    // The first has left the history.
    rig.send(frames[0].clone());
    rig.send(frames[2].clone());
    assert_eq!(rig.client.own_frame(&frames[2]).outcome.unwrap().exit_status, 7);
    rig.run("true");
    assert_eq!(
        (rig.site.read("runs").lines().count(), rig.scheduler.heard().completions.len()),
        (3, 4)
    );
}

fn a_resent_launch_is_still_a_repeat_after_a_restart(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.launch(&format!("echo x >> runs; echo up; {}; exit 7", await_file("go")));
    let resent = rig.send(framewarden_proto::rqd::RunFrame {
        start_time: frame.start_time + 1,
        ..frame.clone()
    });
    rig.wait_for_output(&frame, "up");
    rig.crash();
    rig.site.touch("go");
    wait_until("the frame to end", || rig.site.keepers().is_empty());
    rig.restart();
    rig.send(resent);
    assert_eq!(exit(&rig.done(&frame)), (7, 0));
    assert_eq!((rig.client.booked_cores(), &*rig.site.read("runs")), (0, "x\n"));
}

fn a_state_directory_takes_one_agent(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    let second = rig.site.output(&["serve", "--state-dir", "./state/", "--listen", "127.0.0.1:0"]);
    assert_eq!(second.code, Some(1));
    assert_has(&second.err, "another agent is using the state directory");
    rig.client.status(&frame).unwrap();
}
