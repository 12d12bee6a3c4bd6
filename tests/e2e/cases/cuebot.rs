//! What the agent does only for a scheduler that answers as a Cuebot.

use framewarden_proto::rqd::RunFrame;

use super::OVERBOARD;
use crate::{hog, rig::*};

crate::cases! {
    Once, Nothing:
        only_the_agents_own_memory_kills_reach_a_cuebot_as_a_signal,
        no_report_waits_for_a_search_that_fails_or_hangs,
        frames_that_cuebot_let_go_while_the_agent_was_down_are_killed,
        a_host_that_cuebot_knows_by_another_name_keeps_its_frames,
        without_a_clear_answer_no_frame_is_killed;
}

const ENFORCE: [&str; 2] = ["--hard-limit", "enforce"];
const KEEP_ALL: [&str; 2] = ["--kill-unbooked", "false"];

fn book(rig: &Rig, host: &str, frames: &[&RunFrame]) {
    let frames = frames.iter().copied().cloned().collect();
    rig.scheduler.heard().bookings = Some(Bookings { host: host.into(), frames, ..<_>::default() });
}

fn break_searches(rig: &Rig, fault: SearchFault) {
    rig.scheduler.heard().bookings.get_or_insert_default().fault = Some(fault);
}

fn outgrow_a_limit(rig: &Rig) -> RunFrame {
    rig.send(rig.site.frame(&hog::hold(64, 600.0), 16))
}

/// Returns once a new agent has asked this many times. Its first question is what the scheduler is.
fn start_and_wait_for_searches(rig: &mut Rig, count: usize) {
    rig.scheduler.heard().searches.clear();
    rig.restart();
    wait_until("its searches", || rig.scheduler.heard().searches.len() >= count);
    rig.scheduler.next_status();
}

fn is_running(rig: &Rig, frame: &RunFrame) -> bool {
    rig.client.own_frame(frame).state() == framewarden_proto::v1::FrameState::Running
}

fn only_the_agents_own_memory_kills_reach_a_cuebot_as_a_signal(setup: Setup) {
    for (memory_exit, own_kill) in [("auto", (1, 33)), ("status", (33, 9))] {
        let mut rig =
            Rig::start(setup, &[ENFORCE, KEEP_ALL, ["--memory-exit", memory_exit]].concat());
        rig.crash();
        book(&rig, "", &[]);
        start_and_wait_for_searches(&mut rig, 1);
        let hog = outgrow_a_limit(&rig);
        assert_eq!(exit(&rig.done(&hog)), own_kill);
        assert_has(&rig.log(&hog), "exitStatus          33");
        assert_eq!(rig.client.own_frame(&hog).outcome.unwrap().exit_status, 33);

        assert_eq!(exit(&rig.killed(&rig.launch(&hog::hold(1, 600.0)), OVERBOARD)), (33, 9));
        assert_eq!(exit(&rig.run("exit 33")), (33, 0));
    }
}

fn no_report_waits_for_a_search_that_fails_or_hangs(setup: Setup) {
    for fault in [SearchFault::Fails, SearchFault::Hangs] {
        let mut rig = Rig::start(setup, &[ENFORCE, KEEP_ALL].concat());
        rig.crash();
        book(&rig, "", &[]);
        start_and_wait_for_searches(&mut rig, 1);
        break_searches(&rig, fault);
        assert_eq!(exit(&rig.done(&outgrow_a_limit(&rig))), (1, 33));

        // This agent never learns that it is a Cuebot.
        rig.crash_and_restart();
        assert_eq!(exit(&rig.done(&outgrow_a_limit(&rig))), (33, 9));
    }
}

fn frames_that_cuebot_let_go_while_the_agent_was_down_are_killed(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let [wanted, dropped, replaced] = [(); 3].map(|()| rig.launch(&hog::hold(1, 600.0)));
    let successor = RunFrame { frame_name: "another".into(), ..replaced.clone() };
    let host = rig.client.own_host().name;
    rig.crash();
    book(&rig, &host, &[&wanted, &successor]);
    start_and_wait_for_searches(&mut rig, 3);

    for frame in [&dropped, &replaced] {
        let report = rig.done(frame);
        let ending = (exit(&report), attribute(&report, "cause"));
        assert_eq!(ending, ((286, 9), "frame_verification_failure"));
    }
    assert!(is_running(&rig, &wanted));
}

fn a_host_that_cuebot_knows_by_another_name_keeps_its_frames(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.launch(&hog::hold(1, 600.0));
    rig.crash();
    book(&rig, "renamed", &[&frame]);
    start_and_wait_for_searches(&mut rig, 3);
    assert!(is_running(&rig, &frame));
}

fn without_a_clear_answer_no_frame_is_killed(setup: Setup) {
    let mut rig = Rig::start(setup, &["--report-interval", "10ms"]);
    let frame = rig.launch(&hog::hold(1, 600.0));
    rig.crash();
    // An agent that took either answer for an empty list would kill after its third question.
    for fault in [None, Some(SearchFault::Fails)] {
        fault.into_iter().for_each(|fault| break_searches(&rig, fault));
        start_and_wait_for_searches(&mut rig, 4);
        assert!(is_running(&rig, &frame));
        rig.crash();
    }
}
