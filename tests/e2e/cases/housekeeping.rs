//! Clean-up after each frame, and the drain that follows when it goes wrong.

use framewarden_proto::{
    rqd::{RqdStaticUnlockAllRequest, RunFrame},
    v1::{FrameState, HoldKind},
};
use serde_json::json;
use tonic::Code;

use super::run::columns;
use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        resources_stay_booked_through_housekeeping_and_a_restart,
        #[cfg(unix)] a_failure_or_a_timeout_drains_the_host;
    Once, Nothing:
        #[cfg(unix)] housekeeping_is_told_of_the_frame_and_gets_none_of_its_variables,
        a_frame_that_waited_for_failed_housekeeping_is_handed_back,
        an_admin_can_free_what_housekeeping_holds,
        a_drain_outlasts_unlocks_and_restarts,
        #[cfg(unix)] one_stuck_host_holds_up_no_other;
}

/// Housekeeping starts in `/`, so it is given whole paths.
fn in_site(site: &Site, text: &str) -> String {
    format!("{} {}; {text}", if cfg!(windows) { "cd /d" } else { "cd" }, site.dir().display())
}

fn with_housekeeping(setup: Setup, text: &str, flags: &[&str]) -> Rig {
    let site = Site::new(setup);
    let command = in_site(&site, text);
    Rig::at(site, &[&["--housekeeping", &command], flags].concat())
}

fn drain_reason(client: &Client) -> String {
    let hold = wait_for("a drain", || client.own_host().holds.pop());
    assert_eq!(hold.kind(), HoldKind::Drained);
    hold.reason
}

fn resources_stay_booked_through_housekeeping_and_a_restart(setup: Setup) {
    let mut rig = with_housekeeping(
        setup,
        &format!("echo $FRAMEWARDEN_FRAME_NAME >> cleaned; {}", await_file("go")),
        &["--cores", "3"],
    );
    let with_cores = |rig: &Rig, num_cores| rig.send(RunFrame { num_cores, ..rig.frame("true") });
    let first = with_cores(&rig, 200);
    assert_eq!(exit(&rig.done(&first)), (0, 0));
    assert_eq!(rig.client.status(&first).unwrap_err().code(), Code::NotFound);
    let needy = with_cores(&rig, 200);
    wait_until("housekeeping", || {
        rig.site.read("cleaned").lines().count() == 1
            && rig.client.own_host().undelivered_reports == 0
    });

    for restart in [false, true] {
        if restart {
            rig.crash_and_restart();
        }
        assert_eq!(
            [rig.client.state(&first), rig.client.state(&needy)],
            [FrameState::Housekeeping, FrameState::Waiting]
        );
        assert_eq!(rig.client.booked_cores(), 200);
    }
    assert_eq!(rig.cli(&["housekeeping", "list", "--json"]).json()[0]["held"]["cores"], 2.0);
    assert_eq!(exit(&rig.done(&with_cores(&rig, 100))), (0, 0));
    assert_eq!(rig.client.state(&needy), FrameState::Waiting);

    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&needy)), (0, 0));
    wait_until("an idle host", || rig.client.booked_cores() == 0);
    assert_eq!(
        (rig.site.read("cleaned").lines().count(), rig.client.own_host().holds),
        (3, vec![])
    );
    wait_until("no records", || {
        std::fs::read_dir(rig.agent.state.join("attempts")).unwrap().count() == 0
    });
    rig.site.wait_for_no_cgroups();
}

#[cfg(unix)]
fn a_failure_or_a_timeout_drains_the_host(setup: Setup) {
    let text =
        "echo cleaning; [ $FRAMEWARDEN_EXIT_STATUS = 0 ] || exit 3; setsid sleep 600 & sleep 600";
    let rig = with_housekeeping(setup, text, &["--housekeeping-timeout", "2s"]);
    for (command, why) in [("exit 1", "failed with exit code 3"), ("true", "timed out")] {
        let frame = rig.launch(command);
        let reason = drain_reason(&rig.client);
        assert_has(&reason, &format!("housekeeping after job.{} {why}", frame.frame_name));
        wait_until("the cores", || rig.client.booked_cores() == 0);
        assert_has(
            &std::fs::read_to_string(reason.rsplit_once("see ").unwrap().1).unwrap(),
            "cleaning",
        );
        assert_eq!(
            (rig.sleepers(), rig.client.launch(&rig.frame("true")).unwrap_err().code()),
            (0, Code::Aborted)
        );
        assert_eq!(rig.cli(&["undrain"]).code, Some(0));
    }
}

#[cfg(unix)]
fn housekeeping_is_told_of_the_frame_and_gets_none_of_its_variables(setup: Setup) {
    let rig = with_housekeeping(setup, "{ env; echo uid=$(id -u); } > draft; mv draft told", &[]);
    let frame = rig.sleeping("sleep 600");
    rig.killed(&frame, super::OVERBOARD);
    let told =
        wait_for("housekeeping", || Some(rig.site.read("told")).filter(|told| !told.is_empty()));
    let own_uid = format!("uid={}\n", nix::unistd::geteuid());
    for part in [
        &format!("FRAMEWARDEN_FRAME_ID={}\n", frame.frame_id),
        "_EXIT_STATUS=33\n",
        "_CAUSE=frame_overboard\n",
        "_USER=test-a\n",
        &own_uid,
    ] {
        assert_has(&told, part);
    }
    assert!(
        !told.contains("CUE_MEMORY") && !told.contains("TOKEN") && !told.contains("hunter2"),
        "{told}"
    );
}

fn a_frame_that_waited_for_failed_housekeeping_is_handed_back(setup: Setup) {
    let rig = with_housekeeping(
        setup,
        &format!("echo x >> cleaned; {}; exit 1", await_file("go")),
        &["--cores", "1"],
    );
    rig.run("true");
    let waiting = rig.launch("touch ran");
    rig.site.touch("go");
    let report = rig.done(&waiting);
    assert_eq!((exit(&report), report.host.unwrap().nimby_locked), ((286, 9), true));
    wait_until("the cores", || rig.client.booked_cores() == 0);
    assert_eq!((rig.site.path("ran").exists(), &*rig.site.read("cleaned")), (false, "x\n"));
}

fn an_admin_can_free_what_housekeeping_holds(setup: Setup) {
    let rig = with_housekeeping(setup, "sleep 600", &["--cores", "1"]);
    let first = rig.launch("true");
    rig.done(&first);
    let waiting = rig.launch("true");
    assert_eq!(rig.client.state(&waiting), FrameState::Waiting);

    let answer = rig.cli(&["release", &first.frame_id, "--all", "--json"]).json();
    assert_eq!(answer["is_anything_left"], false);
    assert_eq!(exit(&rig.done(&waiting)), (0, 0));
    assert_eq!(rig.client.state(&first), FrameState::Housekeeping);
}

fn a_drain_outlasts_unlocks_and_restarts(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let running = rig.sleeping("sleep 600");
    assert_has(&rig.cli(&["drain", "new", "disks"]).out, "drained: new disks");
    rig.crash_and_restart();
    block_on(rig.client.rqd().unlock_all(RqdStaticUnlockAllRequest {})).unwrap();
    assert!(rig.scheduler.next_status().host.unwrap().nimby_locked);
    assert_has(rig.client.launch(&rig.frame("true")).unwrap_err().message(), "new disks");
    assert_eq!(rig.client.state(&running), FrameState::Running);

    assert_eq!(rig.cli(&["undrain", "--json"]).json()["holds"], json!([]));
    rig.crash_and_restart();
    assert!(!rig.run("true").host.unwrap().nimby_locked);
}

/// The scenario of `docs/frames.md`.
#[cfg(unix)]
fn one_stuck_host_holds_up_no_other(setup: Setup) {
    let mut farm = Farm::without_agents(setup);
    farm.start_stub(&["--agents", "3"]);
    let hanging = in_site(&farm.site, "[ -e mended ] || exec sleep 600");
    for housekeeping in [&hanging, "true", "true"] {
        farm.add_agent(farm.address, &["--cores", "1", "--housekeeping", housekeeping]);
    }
    let (stuck, client) = (farm.agents[0].address.to_string(), farm.agents[0].client());
    let on_stuck = |args: &[&str]| farm.site.output(&[args, &["--agent", &stuck]].concat());
    let uses_stuck = |frames| {
        let job = farm.submit(&["--frames", frames, "--json", "--", "true"]);
        assert_eq!(job.code, Some(0), "{job:?}");
        columns(&job, &["agent"]).to_string().contains(&stuck)
    };
    assert!(uses_stuck("1-3"));
    assert!(!uses_stuck("1-8"));
    assert_has(&on_stuck(&["housekeeping", "list"]).out, "1 core");

    let id = on_stuck(&["housekeeping", "list", "--json"]).json()[0]["attempt_id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(on_stuck(&["housekeeping", "kill", &id, "--json"]).json()["result"], "killed");
    assert_eq!(
        on_stuck(&["housekeeping", "kill", &id, "--json"]).json()["result"],
        "already_finished"
    );
    assert_has(&drain_reason(&client), "was killed by");
    assert_eq!((farm.sleepers(), client.booked_cores()), (0, 0));
    assert!(!uses_stuck("1-8"));

    farm.site.touch("mended");
    on_stuck(&["undrain"]);
    farm.wait_for_stub_to_say("takes frames again");
    assert!(uses_stuck("1-3"));
}
