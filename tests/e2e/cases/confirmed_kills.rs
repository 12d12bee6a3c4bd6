//! A kill says what happened, and hits only the attempt that it names.

use std::fs::File;

use framewarden_proto::{
    rqd::RunFrame,
    v1::{FrameState, KillResult},
};
use serde_json::json;
use tonic::Code;

use super::run::columns;
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        #[cfg(unix)] the_answer_says_what_happened,
        a_late_kill_spares_the_retry,
        a_kill_that_overtakes_its_launch_cancels_it,
        a_job_dies_with_its_client_unless_detached,
        #[cfg(unix)] an_interrupted_client_waits_for_its_frames_to_die,
        #[cfg(unix)] an_interrupt_before_the_stub_answers_cancels_the_job;
}

const FOREVER: u32 = u32::MAX;

#[cfg(unix)]
fn the_answer_says_what_happened(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let frame = rig.sleeping("(setsid sleep 600 &); sleep 600");
    wait_until("both", || rig.sleepers() == 2);
    let answer = rig.client.confirm_kill(&frame, FOREVER);
    assert_eq!((answer.result(), rig.sleepers()), (KillResult::Killed, 0));
    let again = rig.client.confirm_kill(&frame, FOREVER);
    assert_eq!(
        (again.result(), again.frame.unwrap().cause),
        (KillResult::AlreadyFinished, answer.frame.unwrap().cause)
    );

    let ended = rig.launch("exit 7");
    rig.done(&ended);
    let answer = rig.cli(&["kill", &ended.frame_id, "--json"]).json();
    assert_eq!(
        json!([answer["result"], answer["exit_status"], answer["cause"]]),
        json!(["already_finished", 7, null])
    );

    let stubborn = rig.sleeping("trap '' TERM; sleep 600");
    assert_eq!(rig.client.confirm_kill(&stubborn, 0).result(), KillResult::Pending);
    let waited = rig.cli(&["kill", &stubborn.frame_id, "--wait", "50ms"]);
    assert_eq!((waited.code, waited.out.starts_with("Not gone yet")), (Some(1), true));
    assert_eq!(rig.client.confirm_kill(&rig.frame("true"), FOREVER).result(), KillResult::Unknown);
}

fn a_late_kill_spares_the_retry(setup: Setup) {
    // With no history, the first attempt is not even known any more.
    for (history, result) in [("10", KillResult::AlreadyFinished), ("0", KillResult::Unknown)] {
        let rig = Rig::start(setup, &["--history", history]);
        let first = rig.launch("exit 7");
        rig.done(&first);
        let retry = rig.send(RunFrame {
            start_time: first.start_time + 1,
            command: "sleep 600".into(),
            ..first.clone()
        });
        wait_until("the answer", || rig.client.confirm_kill(&first, FOREVER).result() == result);
        wait_until("the retry", || rig.client.state(&retry) == FrameState::Running);
        assert_eq!(rig.client.confirm_kill(&retry, FOREVER).result(), KillResult::Killed);
    }
}

fn a_kill_that_overtakes_its_launch_cancels_it(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.frame("echo x >> runs");
    let attempt = format!("{},{},{}", frame.resource_id, frame.frame_id, frame.start_time);
    assert_eq!(rig.cli(&["kill", "--attempt", &attempt, "--json"]).json()["result"], "unknown");
    rig.crash_and_restart();
    let refusal = rig.client.launch(&frame).unwrap_err();
    assert_eq!((refusal.code(), rig.client.booked_cores()), (Code::FailedPrecondition, 0));

    rig.output_of(RunFrame { start_time: frame.start_time + 1, ..frame });
    assert_eq!(rig.site.read("runs"), "x\n");
}

fn a_job_dies_with_its_client_unless_detached(setup: Setup) {
    let farm = Farm::start(setup, &[&["--cores", "2"], &["--cores", "2"]]);
    let detached = farm.submit(&["--detach", "--name", "kept", "--", "sleep", "600"]);
    let mut client = farm
        .submission(&["--frames", "1-9", "--name", "dropped", "--", "sleep", "600"])
        .spawn()
        .unwrap();
    wait_until("a full farm", || farm.sleepers() == 4);

    client.kill().unwrap();
    client.wait().unwrap();
    farm.wait_for_stub_to_say("dropped is over with 0 of 9 frames done; none is running");
    assert_eq!(farm.sleepers(), 1);

    let cancel = |id| farm.ask(&["cancel", id]);
    assert_eq!(cancel(detached.out.trim()).code, Some(0));
    farm.wait_for_stub_to_say("kept is over");
    assert_eq!((farm.sleepers(), cancel(detached.out.trim()).code), (0, Some(0)));
    assert_has(&cancel("other").err, "there is no job \"other\"");
}

#[cfg(unix)]
fn an_interrupted_client_waits_for_its_frames_to_die(setup: Setup) {
    let farm = Farm::start(setup, &[&["--cores", "1"], &["--cores", "1"]]);
    let client =
        farm.submission(&["--frames", "1-9", "--json", "--", "sleep", "600"]).spawn().unwrap();
    wait_until("two frames", || farm.sleepers() == 2);
    Process::signal_pid(client.id(), Signal::SIGINT);
    let job = Finished::from(client.wait_with_output().unwrap());
    assert_eq!((job.code, farm.sleepers()), (Some(130), 0));
    assert_eq!(columns(&job, &["cause"]), json!([["user_request"], ["user_request"]]));
}

#[cfg(unix)]
fn an_interrupt_before_the_stub_answers_cancels_the_job(setup: Setup) {
    let farm = Farm::start(setup, &[&[]]);
    for (name, flag) in [("followed", "--json"), ("detached", "--detach")] {
        farm.signal_stub(Signal::SIGSTOP);
        let mut command = farm.submission(&["--name", name, flag, "--", "sleep", "600"]);
        let client = command.stderr(File::create(farm.site.path(name)).unwrap()).spawn().unwrap();
        let process = Process { pid: client.id(), command: String::new() };
        wait_until("the client to catch signals", || process.catches(Signal::SIGTERM));
        process.signal(Signal::SIGINT);
        wait_until("the client to notice", || farm.site.read(name).contains("Stopping"));

        farm.signal_stub(Signal::SIGCONT);
        assert_eq!(client.wait_with_output().unwrap().status.code(), Some(130));
        farm.wait_for_stub_to_say(&format!("{name} is over with 0 of 1"));
        assert_eq!(farm.sleepers(), 0);
    }
}
