//! A launch is answered at once, and then goes through states that can each be seen and killed.

use framewarden_proto::{
    rqd::RunFrame,
    v1::FrameState::{self, Preparing, Running, Waiting},
};
use serde_json::json;

use super::{OVERBOARD, run::columns};
use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        #[cfg(unix)] the_prolog_runs_like_the_frame_and_exports_to_it,
        #[cfg(unix)] a_prolog_that_fails_or_overruns_leaves_nothing,
        every_state_survives_a_restart;
    Once, Nothing:
        a_slow_prolog_holds_up_only_its_own_slot,
        #[cfg(unix)] a_kill_before_running_means_that_the_command_never_starts,
        a_frame_left_waiting_through_a_long_outage_is_not_started,
        #[cfg(unix)] the_stub_tries_another_agent_and_then_gives_the_reason;
}

/// Waits for a file named after its frame.
fn slow_prolog() -> String {
    format!("echo $frame >> prologs; {}", await_file("$frame"))
}

fn slow_rig(setup: Setup, slots: &str) -> Rig {
    Rig::start(setup, &["--prolog", &slow_prolog(), "--max-starting", slots])
}

#[track_caller]
fn wait_for_states<const N: usize>(rig: &Rig, frames: [&RunFrame; N], states: [FrameState; N]) {
    wait_until(&format!("{states:?}"), || frames.map(|frame| rig.client.state(frame)) == states);
}

fn wait_for_prolog(rig: &Rig, frame: &RunFrame) {
    wait_until("the prolog", || rig.site.read("prologs").contains(&frame.frame_name));
}

#[cfg(unix)]
fn the_prolog_runs_like_the_frame_and_exports_to_it(setup: Setup) {
    let whereabouts = "echo $(id -u) $CUE_MEMORY $(cat /proc/self/cgroup)";
    let prolog = format!(
        "{whereabouts}; sleep 600 & printf 'LICENCE=a b\\nshow=new\\n' >> $FRAMEWARDEN_EXPORTS"
    );
    let rig = Rig::start(setup, &["--prolog", &prolog]);
    let output = rig.output_of(rig.frame(&format!("{whereabouts}; echo \"$LICENCE, $show\"")));
    assert_eq!((&output[0], &*output[2]), (&output[1], "a b, new"));
    assert!(!output[0].starts_with("0 "));
    assert_eq!(rig.sleepers(), 0);
}

#[cfg(unix)]
fn a_prolog_that_fails_or_overruns_leaves_nothing(setup: Setup) {
    let rig =
        Rig::start(setup, &["--prolog", "echo trying; eval \"$DO\"", "--prolog-timeout", "2s"]);
    let cases = [
        ("setsid sleep 600 & exit 3", "prolog_failed", "exit code 3"),
        ("echo nonsense > $FRAMEWARDEN_EXPORTS", "prolog_failed", "line 1 of FRAMEWARDEN_EXPORTS"),
        ("setsid sleep 600 & sleep 600", "prolog_timed_out", "ran for over 2s"),
    ];
    let frames = cases.map(|(action, ..)| {
        rig.send(RunFrame {
            environment: [("DO".into(), action.into())].into(),
            ..rig.frame("touch ran")
        })
    });
    for (frame, (_, failure, why)) in frames.iter().zip(cases) {
        let report = rig.done(frame);
        assert_eq!((exit(&report), attribute(&report, "launch_failure")), ((256, 0), failure));
        assert_has(attribute(&report, "evidence"), why);
        assert_eq!(rig.output(frame), ["trying"]);
    }
    assert_eq!((rig.sleepers(), rig.site.path("ran").exists()), (0, false));
    rig.site.wait_for_no_cgroups();
}

fn every_state_survives_a_restart(setup: Setup) {
    let mut rig = slow_rig(setup, "1");
    let frames =
        [(); 3].map(|()| rig.launch(&format!("echo $frame >> runs; {}; exit 7", await_file("go"))));
    let [first, second, third] = frames.each_ref();
    rig.site.touch(&first.frame_name);
    wait_for_prolog(&rig, second);
    rig.crash_and_restart();
    wait_for_states(&rig, [first, second, third], [Running, Preparing, Waiting]);
    assert_eq!(rig.client.host().core_info.unwrap().idle_cores, 6100);

    for name in [&second.frame_name, &third.frame_name, "go"] {
        rig.site.touch(name);
    }
    assert_eq!(frames.each_ref().map(|frame| exit(&rig.done(frame))), [(7, 0); 3]);
    assert_eq!(["prologs", "runs"].map(|file| rig.site.read(file).lines().count()), [3, 3]);
}

fn a_slow_prolog_holds_up_only_its_own_slot(setup: Setup) {
    let rig = slow_rig(setup, "2");
    let [slow, second, third, fourth] = [(); 4].map(|()| rig.launch("sleep 600"));
    wait_for_states(
        &rig,
        [&slow, &second, &third, &fourth],
        [Preparing, Preparing, Waiting, Waiting],
    );
    // To Cuebot they are all running.
    assert_eq!(rig.client.host().frames.len(), 4);
    assert_eq!(rig.cli(&["status", &fourth.frame_id, "--json"]).json()["state"], "waiting");

    rig.site.touch(&second.frame_name);
    wait_for_states(
        &rig,
        [&slow, &second, &third, &fourth],
        [Preparing, Running, Preparing, Waiting],
    );
    rig.site.touch(&third.frame_name);
    rig.site.touch(&fourth.frame_name);
    wait_for_states(
        &rig,
        [&slow, &second, &third, &fourth],
        [Preparing, Running, Running, Running],
    );
}

#[cfg(unix)]
fn a_kill_before_running_means_that_the_command_never_starts(setup: Setup) {
    // With a grace period, the prolog gets to exit 0 after the kill.
    let rig = Rig::start(
        setup,
        &[
            "--prolog",
            &format!("trap '' TERM; {}", slow_prolog()),
            "--max-starting",
            "1",
            "--kill-grace",
            "1h",
        ],
    );
    let [preparing, waiting] = [(); 2].map(|()| rig.launch("touch ran"));
    wait_for_prolog(&rig, &preparing);
    assert_eq!(exit(&rig.killed(&waiting, OVERBOARD)), (33, 9));
    assert_has(&rig.log(&waiting), OVERBOARD);

    rig.client.kill(&preparing, "").unwrap();
    rig.site.touch(&preparing.frame_name);
    let report = rig.done(&preparing);
    assert_eq!((exit(&report), attribute(&report, "raw_exit"), report.run_time), ((1, 9), "", 0));
    assert_eq!(
        (rig.site.read("prologs").lines().count(), rig.site.path("ran").exists()),
        (1, false)
    );
    assert_eq!((rig.client.booked_cores(), rig.scheduler.heard().completions.len()), (0, 2));
}

fn a_frame_left_waiting_through_a_long_outage_is_not_started(setup: Setup) {
    for (was_alive, status) in [(true, 0), (false, 286)] {
        let mut rig = slow_rig(setup, "1");
        let [preparing, waiting] = [(); 2].map(|()| rig.launch("true"));
        wait_for_prolog(&rig, &preparing);
        let order = rig.record(&waiting).join("order.json");
        rig.crash();
        super::recovery::edit(&order, |order| {
            // The host may have booted too recently for an uptime to be that old.
            order["accepted_uptime"].take();
            order["accepted"]["secs_since_epoch"] = 1.into();
        });
        if !was_alive {
            let lock =
                std::fs::File::options().append(true).open(rig.agent.state.join("lock")).unwrap();
            lock.set_len(0).unwrap();
            lock.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
        }
        rig.restart();
        rig.site.touch(&preparing.frame_name);
        rig.site.touch(&waiting.frame_name);
        assert_eq!([rig.done(&preparing).exit_status, rig.done(&waiting).exit_status], [0, status]);
    }
}

#[cfg(unix)]
fn the_stub_tries_another_agent_and_then_gives_the_reason(setup: Setup) {
    let farm =
        Farm::start(setup, &[&["--prolog", "exit 1"], &["--prolog", "[ $CUE_IFRAME != 2 ]"]]);
    let job = farm.submit(&["--frames", "1-2", "--retries", "5", "--json", "--", "true"]);
    assert_eq!(job.code, Some(1));
    assert_eq!(
        columns(&job, &["frame", "exit_status", "launch_failure"]),
        json!([
            [1, 256, "prolog_failed"],
            [1, 0, null],
            [2, 256, "prolog_failed"],
            [2, 256, "prolog_failed"]
        ])
    );
    assert_has(
        &job.err,
        "FAILED: no agent could start it\n  why: the prolog failed: it ended with exit code 1",
    );
}
