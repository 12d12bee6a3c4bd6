//! `run` books a job that names no memory by what its own frames hold, and an agent declines a
//! scheduler's launch by the same.

use framewarden_proto::rqd::RunFrame;
use serde_json::json;
use tonic::Code;

use super::run::{attempts, columns};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing: frames_wait_for_memory_and_none_is_killed_for_it;
    Once, Nothing:
        light_frames_fill_the_host_before_any_has_ended,
        the_next_run_and_a_resume_know_what_was_learned,
        a_launch_is_declined_if_its_layers_frames_would_not_fit,
        a_burst_of_light_frames_is_taken_whole_whatever_they_reserve;
}

const HOST: [&str; 5] = ["run", "--host-cores", "8", "--host-memory", "200M"];

/// They allocate late, so it takes a frame that has passed to show what they need.
fn frames_wait_for_memory_and_none_is_killed_for_it(setup: Setup) {
    let site = Site::new(setup);
    let text = format!("sleep 0.2; {}", hog::hold(60, 1.0));
    let run =
        |frames| site.output(&[&HOST[..], &["--json", "--frames", frames, "--", &text]].concat());
    run("1");
    let run = run("1-8");
    assert_eq!(columns(&run, &["exit_status"]), json!(vec![[0]; 8]), "{run:?}");
    for part in ["wait for memory: each is forecast to need 6", "Frames waited for memory during"] {
        assert_has(&run.err, part);
    }
    assert!(!run.err.contains("of memory."), "one figure would be a limit: {run:?}");
}

fn light_frames_fill_the_host_before_any_has_ended(setup: Setup) {
    let site = Site::new(setup);
    let text = "echo #IFRAME# >> here; until [ $(wc -l < here) = 8 ]; do sleep 0.05; done";
    let run = site.output(&[&HOST[..], &["--frames", "1-8", "--", text]].concat());
    assert_has(&run.out, "8 of 8 frames succeeded, in");
}

fn the_next_run_and_a_resume_know_what_was_learned(setup: Setup) {
    let site = Site::new(setup);
    let text = format!("[ #IFRAME# != 1 ] || {}; [ ! -e stall ] || sleep 600", hog::hold(70, 0.3));
    let command = |flags: &[&str]| site.command(&[&HOST[..], flags, &["--", &text]].concat());
    let first = Finished::from(command(&["--json", "--memory", "150M"]).output().unwrap());
    let peak_mib = attempts(&first)[0]["max_rss_kib"].as_u64().unwrap() >> 10;

    site.touch("stall");
    let mut next = command(&["--frames", "2-9"]).spawn().unwrap();
    wait_until("the forecast", || {
        let listed = site.output(&["ps"]).out;
        listed.contains(&format!("6 frames wait for memory: each is forecast to need {peak_mib}"))
    });
    Process::signal_pid(next.id(), Signal::SIGINT);
    next.wait().unwrap();
    std::fs::remove_file(site.path("stall")).unwrap();

    // The large frame has passed before, and the advice is for the whole job.
    let advice = |flags: &[&str]| {
        let out =
            Finished::from(command(&[&["--memory", "150M"], flags].concat()).output().unwrap()).out;
        out.split_once("ask for ").unwrap().1.split_once('M').unwrap().0.parse::<u64>().unwrap()
    };
    let whole = advice(&["--frames", "1"]);
    assert!(whole > peak_mib);
    assert_eq!(advice(&["--frames", "1-3", "--resume"]), whole);
}

fn of_layer(rig: &Rig, layer_id: &str, command: &str, reserved_mib: i64) -> RunFrame {
    RunFrame { layer_id: layer_id.into(), ..rig.site.frame(command, reserved_mib) }
}

fn a_launch_is_declined_if_its_layers_frames_would_not_fit(setup: Setup) {
    let rig = Rig::start(setup, &["--memory", "250M", "--cores", "8"]);
    let heavy = |command: &str| of_layer(&rig, "heavy", command, 1);
    assert_eq!(exit(&rig.done(&rig.send(heavy(&hog::hold(100, 0.5))))), (0, 0));
    // These hold nothing yet, and count for what the first one held.
    let [first, _second] = [(); 2].map(|()| rig.send(heavy("sleep 600")));
    let third = heavy("true");
    let refusal = rig.client.launch(&third).unwrap_err();
    assert_eq!(refusal.code(), Code::Aborted);
    assert_has(refusal.message(), "going by its layer, the frame will need 1");

    rig.client.launch(&first).expect("a repeat is no new frame");
    assert_eq!(exit(&rig.done(&rig.send(of_layer(&rig, "unknown", "true", 1)))), (0, 0));
    rig.killed(&first, "");
    assert_eq!(exit(&rig.done(&rig.send(third))), (0, 0));
}

fn a_burst_of_light_frames_is_taken_whole_whatever_they_reserve(setup: Setup) {
    let rig = Rig::start(setup, &["--memory", "2G", "--cores", "8"]);
    for _ in 0..8 {
        rig.client.launch(&of_layer(&rig, "light", "sleep 600", 1024)).unwrap();
    }
}
