//! Our own API, and the commands that use it.

use framewarden_proto::{rqd::RunFrame, v1};
use serde_json::{Value, json};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        ps_status_and_kill_serve_people_and_scripts,
        mistakes_are_explained,
        a_frames_text_cannot_drive_the_terminal,
        a_watch_follows_frames_to_their_end,
        the_agent_answers_health_checks;
}

fn json_of(rig: &Rig, args: &[&str]) -> Value {
    rig.cli(&[args, &["--json"]].concat()).json()
}

fn ps_status_and_kill_serve_people_and_scripts(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    rig.run("exit 7");
    let frame = rig.sleeping("sleep 600");
    let states = |args| {
        json_of(&rig, args)
            .as_array()
            .unwrap()
            .iter()
            .map(|f| f["state"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(states(&["ps"]), ["finished", "running"]);
    assert_eq!(states(&["ps", "--running"]), ["running"]);
    assert_eq!(json_of(&rig, &["status"])["idle_cores"], 63.0);

    assert_eq!(
        rig.cli(&[
            "kill",
            &frame.frame_id[..13],
            "--cause",
            "FrameOverboard",
            "--reason",
            "too big"
        ])
        .code,
        Some(0)
    );
    assert_eq!(exit(&rig.done(&frame)), (33, 9));
    let status = json_of(&rig, &["status", &frame.frame_name]);
    let facts = ["exit_status", "cause", "evidence", "raw_signal", "raw_exit_code"]
        .map(|key| status[key].clone());
    assert_eq!(
        facts,
        [json!(33), json!("frame_overboard"), json!("too big"), json!(9), Value::Null]
    );

    let table = rig.cli(&["ps"]).out;
    let last: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert!(table.starts_with("ID ") && last.ends_with(&["33", "frame_overboard"]), "{table}");
    assert_has(
        &rig.cli(&["status", last[0]]).out,
        "is finished with status 33, signal 9 (frame_overboard)",
    );
    // Killing it again changes nothing.
    assert_eq!(
        json_of(&rig, &["kill", frame.frame_name.trim_end_matches("-render")])["cause"],
        "frame_overboard"
    );
}

fn mistakes_are_explained(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let nobody = fresh_address().to_string();
    for (finished, code, why) in [
        (rig.cli(&["status", "zzz"]), 1, "no running or recent frame matches \"zzz\""),
        (rig.cli(&["kill", ""]), 1, "no running or recent frame"),
        (rig.cli(&["kill", "zzz", "--cause", "lost"]), 2, "the causes are frame_overboard,"),
        (rig.site.output(&["ps", "--agent", &nobody]), 1, "Connection refused"),
        (
            rig.site.output(&["ps", "--agent", &rig.scheduler.address.to_string()]),
            1,
            "not a framewarden agent",
        ),
    ] {
        assert_eq!(finished.code, Some(code), "{finished:?}");
        assert_has(&finished.err, why);
    }
}

fn a_frames_text_cannot_drive_the_terminal(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame =
        rig.send(RunFrame { job_name: "a\x1b[2J".into(), ..rig.frame("sleep 600; : '\x1b[2J'") });
    rig.killed(&frame, "\x1b[2J");
    rig.agent.wait_to_say("ended with");
    for text in [rig.cli(&["ps"]).out, rig.cli(&["status", &frame.frame_id]).out, rig.agent.log()] {
        assert!(text.contains("[2J") && !text.contains('\x1b'), "{text:?}");
    }
}

fn a_watch_follows_frames_to_their_end(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let watch = |id: &str| {
        block_on(rig.client.api().watch_frames(v1::WatchFramesRequest { id: id.into() }))
            .unwrap()
            .into_inner()
    };
    let next = |stream: &mut tonic::Streaming<v1::WatchFramesResponse>| {
        block_on(stream.message()).unwrap().and_then(|m| m.frame)
    };
    rig.wait_until_settled(&rig.launch("true"));
    let mut all = watch("");
    let frame = rig.sleeping("sleep 600");
    let mut one = watch(&frame.frame_id);
    assert_eq!(next(&mut one).unwrap().state(), v1::FrameState::Running);
    assert_eq!(next(&mut all).unwrap().frame_id, frame.frame_id);

    rig.client.kill(&frame, super::TIMED_OUT).unwrap();
    let last = std::iter::from_fn(|| next(&mut one)).last().unwrap();
    assert_eq!(
        (last.state(), last.cause.unwrap().kind()),
        (v1::FrameState::Finished, v1::KillCause::FrameTimedOut)
    );
    assert_eq!(
        std::iter::from_fn(|| next(&mut all)).find_map(|frame| frame.outcome).unwrap().exit_status,
        1
    );
}

fn the_agent_answers_health_checks(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    for service in ["", "framewarden.v1.Agent", "rqd.RqdInterface"] {
        let answer = block_on(
            HealthClient::new(rig.client.0.clone())
                .check(HealthCheckRequest { service: service.into() }),
        );
        assert_eq!(answer.unwrap().get_ref().status(), ServingStatus::Serving);
    }
}
