//! Steps of the wall clock, as the agent and the stub see them.

use std::{fs, process::Command};

use framewarden_proto::v1::FrameState;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_step_changes_no_duration,
        a_step_times_no_frame_out,
        a_step_does_not_reorder_the_history,
        a_step_does_not_make_a_waiting_frame_stale;
}

const STEP: i64 = 7200;

fn site_with_clock(setup: Setup) -> Site {
    let site = Site::new(setup);
    fs::write(site.path("clock.c"), include_str!("../fixtures/clock.c")).unwrap();
    let flags = ["-shared", "-fPIC", "-o", "clock.so", "clock.c"];
    assert!(Command::new("cc").args(flags).current_dir(site.dir()).status().unwrap().success());
    site
}

/// Keepers keep the true clock, so all their times are as if from before the step.
fn with_clock(site: &Site, args: &[&str]) -> Command {
    let mut command = site.command(args);
    command.env("LD_PRELOAD", site.path("clock.so"));
    command
}

fn step(site: &Site, seconds: i64) {
    fs::write(site.path("clock-step"), seconds.to_string()).unwrap();
}

fn a_step_changes_no_duration(setup: Setup) {
    let rig = Rig::started_by(site_with_clock(setup), &[], with_clock);
    let frame = rig.sleeping("sleep 600");
    wait_until("the start", || rig.client.own_frame(&frame).run_seconds > 0.0);
    let written = rig.client.status(&frame).unwrap().llu_time;
    for seconds in [STEP, -STEP] {
        step(&rig.site, seconds);
        let info = rig.client.status(&frame).unwrap();
        let duration = rig.client.own_frame(&frame).run_seconds;
        assert!(duration > 0.0 && duration < 3600.0, "{duration}");
        assert!((info.llu_time - written - seconds).abs() < 30, "{written}, {}", info.llu_time);
    }

    // Without its keeper, it is the agent that times the frame.
    step(&rig.site, STEP);
    rig.keeper(&frame).signal(Signal::SIGKILL);
    assert!(rig.done(&frame).run_time < 3600);
}

fn a_step_times_no_frame_out(setup: Setup) {
    let site = site_with_clock(setup);
    // The frame outlasts a host report, which is when the stub judges its timeouts.
    let text = format!("echo {STEP} > clock-step; sleep 7");
    let limits = ["--timeout", "1h", "--llu-timeout", "1h", "--retries", "0"];
    let args = [&["run"], &limits[..], &["--", "sh", "-c", &text]].concat();
    let finished = Finished::from(with_clock(&site, &args).output().unwrap());
    assert_eq!((finished.code, site.read("clock-step").trim()), (Some(0), "7200"), "{finished:?}");
}

fn a_step_does_not_make_a_waiting_frame_stale(setup: Setup) {
    let flags = ["--max-starting", "1", "--prolog", &await_file("go")];
    let mut rig = Rig::started_by(site_with_clock(setup), &flags, with_clock);
    rig.launch("true");
    let waiting = rig.launch("true");
    assert_eq!(rig.client.state(&waiting), FrameState::Waiting);
    rig.crash();
    step(&rig.site, STEP);
    rig.agent.start_as(with_clock(&rig.site, &rig.agent.args()));
    rig.client = rig.agent.client();
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&waiting)), (0, 0));
}

fn a_step_does_not_reorder_the_history(setup: Setup) {
    let mut rig = Rig::start(setup, &["--history", "3"]);
    let finish = |rig: &Rig| {
        let frame = rig.launch("true");
        rig.wait_until_settled(&frame);
        rig.agent.state.join("history").join(rig.client.own_frame(&frame).attempt_id)
    };
    let records = [(); 3].map(|()| finish(&rig));
    wait_until("the history", || records.iter().all(|record| record.exists()));
    rig.crash();
    // The oldest ended before the clock was set back.
    let path = records[0].join("outcome.json");
    let mut outcome: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let ended = &mut outcome["record"]["ended"]["secs_since_epoch"];
    *ended = (ended.as_i64().unwrap() + STEP).into();
    fs::write(path, outcome.to_string()).unwrap();

    rig.restart();
    finish(&rig);
    wait_until("one to go", || !records.iter().all(|record| record.exists()));
    assert_eq!(records.map(|record| record.exists()), [false, true, true]);
}
