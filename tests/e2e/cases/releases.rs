//! Giving back part of a reservation.

use framewarden_proto::{rqd::RunFrame, v1};
use serde_json::json;
use tonic::Code;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        releases_add_up_and_survive_a_restart,
        #[cfg(unix)] the_stub_books_what_a_frame_gives_back;
    Once, Root:
        #[cfg(unix)] a_frame_may_release_only_its_own;
}

fn releases_add_up_and_survive_a_restart(setup: Setup) {
    let mut rig = Rig::start(setup, &["--cores", "4", "--gpus", "2"]);
    let frame = rig.send(RunFrame { num_cores: 400, num_gpus: 2, ..rig.frame("sleep 600") });
    let wants_gpu = RunFrame { num_gpus: 1, ..rig.frame("true") };
    let release = |rig: &Rig, flags: &[&str]| {
        rig.cli(&[&["release", &frame.frame_id, "--json"], flags].concat()).json()
    };
    let left = |cores: f64, gpus: u32, mib: i64| json!({ "left": { "cores": cores, "gpus": gpus, "memory_kib": mib * MIB }, "is_anything_left": cores > 0.0 });

    assert_eq!(release(&rig, &[]), left(4.0, 2, 512));
    assert_eq!(release(&rig, &["--cores", "1.5"]), left(2.5, 2, 512));
    assert_eq!(rig.client.launch(&wants_gpu).unwrap_err().code(), Code::Aborted);
    let request = v1::ReleaseRequest {
        frame: Some(v1::release_request::Frame::Id(frame.frame_id.clone())),
        request_id: "once".into(),
        resources: Some(v1::Resources { cores: 0.0, gpus: 1, memory_kib: 12 * 1024 }),
    };
    for _ in 0..2 {
        block_on(rig.client.api().release(request.clone())).unwrap();
        rig.crash_and_restart();
        assert_eq!(release(&rig, &[]), left(2.5, 1, 500));
    }
    assert_eq!(exit(&rig.done(&rig.send(wants_gpu))), (0, 0));

    assert_eq!(release(&rig, &["--all"]), left(0.0, 0, 0));
    assert_eq!((rig.client.booked_cores(), rig.sleepers()), (0, 1));
    rig.killed(&frame, "");
    let host = rig.client.own_host();
    assert_eq!((host.idle_cores, host.idle_gpus), (4.0, 2));
}

#[cfg(unix)]
fn the_stub_books_what_a_frame_gives_back(setup: Setup) {
    let farm = Farm::start(setup, &[&["--gpus", "1"], &["--gpus", "1"]]);
    // None can end before all six have had one of the two GPUs.
    let text = format!(
        "touch had-#IFRAME#; {} release --gpus 1 || exit; until [ $(ls had-* | wc -l) = 6 ]; do sleep 0.05; done",
        framewarden().display()
    );
    let job = farm.submit(&["--frames", "1-6", "--gpus", "1", "--retries", "0", "--", &text]);
    assert_eq!(job.code, Some(0), "{job:?}");
}

#[cfg(unix)]
fn a_frame_may_release_only_its_own(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let victim = rig.sleeping("echo $FRAMEWARDEN_TOKEN > token; sleep 600");
    assert!(!rig.log(&victim).contains(rig.site.read("token").trim()));
    let release = format!("{} release --cores 0.25", framewarden().display());
    let attempt = |user: &User, command: String| {
        let frame = rig.send(RunFrame { user_name: user.name.into(), ..rig.frame(&command) });
        (rig.done(&frame).exit_status, rig.output(&frame).concat())
    };
    assert_eq!(
        attempt(&BOB, release.clone()),
        (0, "The frame has 0.75 cores and 512 MiB left.".into())
    );
    assert_has(
        &attempt(&ALICE, format!("{release} {}", victim.frame_id)).1,
        "only with a frame's own token",
    );
    assert_has(
        &attempt(&BOB, format!("FRAMEWARDEN_TOKEN=$(cat token) {release}")).1,
        "is not that of a running frame of local user test-b",
    );
    assert_eq!(rig.client.booked_cores(), 100);
}
