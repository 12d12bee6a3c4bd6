//! Frames that are paused by a caller.

use std::time::Instant;

use framewarden_proto::{rqd::RunFrame, v1};
use serde_json::Value;

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        a_paused_tree_stands_still_across_a_restart_and_goes_on,
        a_paused_frame_can_be_killed,
        #[cfg(unix)] a_paused_tree_does_not_outlive_its_keeper;
    Once, Nothing:
        #[cfg(unix)] a_pause_trips_no_timeout,
        #[cfg(unix)] a_paused_frame_hears_sigterm;
}

pub(super) fn status(rig: &Rig, frame: &RunFrame) -> Value {
    rig.cli(&["status", &frame.frame_id, "--json"]).json()
}

pub(super) fn wait_for_pause(rig: &Rig, frame: &RunFrame, cause: &str) {
    wait_until("the pause", || status(rig, frame)["pause"]["cause"] == cause);
}

/// Returns when the same work, started now, has had all the time that it needs.
fn let_time_pass(rig: &Rig) {
    assert_eq!(exit(&rig.run(&hog::hold(1, 0.5))), (0, 0));
}

fn a_paused_tree_stands_still_across_a_restart_and_goes_on(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.launch(&format!("echo ready&& {}", await_file("go")));
    rig.wait_for_output(&frame, "ready");
    assert_has(&rig.cli(&["pause", &frame.frame_id, "--reason", "lunch"]).out, "is paused");
    rig.site.touch("go");
    rig.crash_and_restart();
    let_time_pass(&rig);
    let paused = status(&rig, &frame);
    assert_eq!([&paused["state"], &paused["pause"]["evidence"]], ["running", "lunch"]);
    assert_has(&rig.cli(&["ps"]).out, "paused");
    assert_eq!(rig.client.booked_cores(), 100);

    assert_eq!(rig.cli(&["resume", &frame.frame_id]).code, Some(0));
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
    assert_has(&rig.cli(&["logs", &frame.frame_id]).out, ": lunch");
    assert_has(&rig.cli(&["pause", &frame.frame_id]).err, "is not running");
}

fn paused(rig: &Rig, command: &str) -> RunFrame {
    let frame = rig.launch(command);
    rig.wait_for_output(&frame, "holding");
    assert_eq!(rig.cli(&["pause", &frame.frame_id]).code, Some(0));
    frame
}

fn a_paused_frame_can_be_killed(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = paused(&rig, &hog::hold(1, 600.0));
    assert_eq!(exit(&rig.killed(&frame, super::OVERBOARD)), (33, 9));
}

#[cfg(unix)]
fn a_paused_tree_does_not_outlive_its_keeper(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = paused(&rig, "(setsid sleep 600 &); echo holding; sleep 600");
    let (before, began) = (rig.client.own_frame(&frame).run_seconds, Instant::now());
    wait_until("a pause worth counting", || began.elapsed().as_secs() >= 2);
    rig.keeper(&frame).signal(Signal::SIGKILL);
    assert_eq!((exit(&rig.done(&frame)), rig.sleepers()), ((286, 0), 0));
    let after = rig.client.own_frame(&frame).run_seconds;
    assert!(after < before + 1.5, "it ran for {before} s, and reports {after} s");
}

#[cfg(unix)]
fn a_paused_frame_hears_sigterm(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let frame = paused(
        &rig,
        "trap 'echo saved > work; exit' TERM; echo holding; while :; do sleep 0.1; done",
    );
    rig.killed(&frame, "");
    assert_eq!(rig.site.read("work"), "saved\n");
}

#[cfg(unix)]
fn a_pause_trips_no_timeout(setup: Setup) {
    let rig = Rig::start(setup, &["--hung-after", "4s"]);
    let limits = Some(v1::Limits { timeout_ms: 5000, log_timeout_ms: 4000, ..<_>::default() });
    let booked = paused(&rig, "echo holding; sleep 600");
    let request = v1::LaunchRequest { limits, ..rig.site.request(&await_file("go")) };
    let id = rig.client.start(&request).unwrap().attempt_id;
    wait_until("the pause", || rig.cli(&["pause", &id]).code == Some(0));
    let (began, first) = (Instant::now(), rig.client.status(&booked).unwrap().llu_time);
    wait_until("every limit to pass", || began.elapsed().as_secs() >= 6);
    assert!(rig.client.status(&booked).unwrap().llu_time >= first + 5);

    rig.site.touch("go");
    rig.cli(&["resume", &id]);
    let ended = rig.client.ending(&id);
    assert_eq!((ended.outcome.unwrap().exit_status, ended.run_seconds < 5.0), (0, true));
}
