//! A restarted scheduler says what it still holds, and the agent releases the rest.

use framewarden_proto::{rqd::RunFrame, v1};
use serde_json::json;
use tonic::{Code, Status};

use super::run::columns;
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        only_reservations_from_before_the_fence_are_released,
        an_older_scheduler_is_refused,
        a_stub_without_the_last_ones_jobs_clears_every_agent,
        the_stub_releases_a_frame_that_it_did_not_book,
        #[cfg(unix)] the_stub_retries_a_frame_that_its_agent_has_forgotten;
}

fn reconcile(
    rig: &Rig,
    scheduler_epoch: u64,
    fence: u64,
    keep: &[&RunFrame],
) -> Result<v1::ReconcileResponse, Status> {
    let request = v1::ReconcileRequest {
        scheduler_epoch,
        fence,
        keep: keep.iter().copied().map(key).collect(),
    };
    block_on(rig.client.api().reconcile(request)).map(tonic::Response::into_inner)
}

fn only_reservations_from_before_the_fence_are_released(setup: Setup) {
    let mut rig = Rig::start(setup, &["--history", "0"]);
    let [kept, forgotten] = [(); 2].map(|()| rig.sleeping("sleep 600"));
    let (fence, never_sent) = (rig.client.own_host().fence, rig.frame("true"));
    let later = rig.sleeping("sleep 600");

    let answer = reconcile(&rig, 5, fence, &[&kept, &never_sent]).unwrap();
    assert_eq!((answer.released, answer.unknown), (vec![key(&forgotten)], vec![key(&never_sent)]));
    let report = rig.done(&forgotten);
    assert_eq!(
        (exit(&report), attribute(&report, "cause")),
        ((286, 9), "frame_verification_failure")
    );

    // Even an agent with no record of the fence's reservations numbers new ones above it.
    assert_eq!(rig.cli(&["reconcile", "--keep-none"]).out, "Killing 2 frames.\n");
    for frame in [kept, later] {
        rig.done(&frame);
    }
    wait_until("no records", || {
        std::fs::read_dir(rig.agent.state.join("attempts")).unwrap().count() == 0
    });
    rig.crash_and_restart();
    let newest = rig.sleeping("sleep 600");
    assert_eq!(reconcile(&rig, 5, fence, &[]).unwrap().released, []);
    assert_eq!(
        rig.cli(&["reconcile", "--keep", &newest.frame_id, "--json"]).json(),
        json!({ "released": [] })
    );
    assert_eq!(rig.client.state(&newest), v1::FrameState::Running);
}

fn an_older_scheduler_is_refused(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    reconcile(&rig, 5, 0, &[]).unwrap();
    let frame = rig.sleeping("sleep 600");
    rig.crash_and_restart();
    assert_eq!(reconcile(&rig, 4, u64::MAX, &[]).unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(
        (rig.client.state(&frame), rig.client.own_host().scheduler_epoch),
        (v1::FrameState::Running, 5)
    );
}

fn a_stub_without_the_last_ones_jobs_clears_every_agent(setup: Setup) {
    let mut farm = Farm::start(setup, &[&["--cores", "1"], &["--cores", "1"]]);
    farm.submit(&["--detach", "--frames", "1-2", "--", "sleep", "600"]);
    wait_until("both frames", || farm.sleepers() == 2);

    farm.crash_stub();
    farm.start_stub(&["--epoch", "1"]);
    wait_until("both refusals", || {
        farm.site.read("stub.log").matches("is not ours to use").count() == 2
    });
    assert_eq!(farm.sleepers(), 2);

    farm.crash_stub();
    std::fs::remove_dir_all(farm.site.path("stub")).unwrap();
    farm.start_stub(&[]);
    assert_eq!(farm.submit(&["--frames", "1-4", "--", "true"]).code, Some(0));
    wait_until("the old frames to die", || farm.sleepers() == 0);
    for agent in &farm.agents {
        wait_until("the cause", || agent.log().contains("frame_verification_failure"));
    }
}

fn the_stub_releases_a_frame_that_it_did_not_book(setup: Setup) {
    let farm = Farm::start(setup, &[&[], &[]]);
    farm.submit(&["--detach", "--frames", "1-2", "--", "sleep", "600"]);
    wait_until("both frames", || farm.sleepers() == 2);
    let (agent, unbooked) = (farm.agents[0].client(), farm.site.frame("sleep 600", 64));
    agent.launch(&unbooked).unwrap();
    let cause = wait_for("the unbooked frame's end", || {
        Some(agent.own_frame(&unbooked)).filter(|frame| frame.outcome.is_some())?.cause
    });
    assert_eq!((cause.kind(), farm.sleepers()), (v1::KillCause::FrameVerificationFailure, 2));
}

#[cfg(unix)]
fn the_stub_retries_a_frame_that_its_agent_has_forgotten(setup: Setup) {
    let mut farm = Farm::start(setup, &[&[]]);
    let client =
        farm.submission(&["--json", "--", "[ -e again ] || exec sleep 600"]).spawn().unwrap();
    wait_until("the frame", || farm.sleepers() == 1);
    farm.site.touch("again");
    let agent = &mut farm.agents[0];
    agent.stop(Signal::SIGKILL);
    std::fs::remove_dir_all(&agent.state).unwrap();
    agent.start(&farm.site);
    let job = Finished::from(client.wait_with_output().unwrap());
    assert_eq!(columns(&job, &["exit_status", "cause"]), json!([[286, "lost"], [0, null]]));
}
