//! The report says why a frame ended.

use framewarden_proto::{rqd::*, v1::KillCause};

use super::{ENFORCE, OVERBOARD, TIMED_OUT, UNGUARDED};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        #[cfg(unix)] only_the_wait_status_gives_a_signal,
        the_cause_is_in_the_log_the_status_and_the_report,
        an_enforced_limit_is_33_whatever_the_wrapper_does,
        the_limit_is_the_larger_of_the_hard_limit_and_the_reservation;
    Everywhere, Cgroups:
        #[cfg(unix)] a_kernel_kill_for_the_host_is_33_whatever_the_wrapper_does,
        #[cfg(unix)] a_neighbours_kernel_kill_is_not_put_down_to_a_frame_that_ends_then;
    Everywhere, Swap:
        #[cfg(unix)] swap_counts_against_an_enforced_limit;
    Once, Cgroups:
        #[cfg(unix)] a_limit_kills_under_a_parent_that_disables_the_oom_killer,
        #[cfg(unix)] a_kernel_kill_is_found_even_if_the_keeper_was_dead;
    Once, Nothing:
        each_kill_message_has_its_status,
        the_cause_field_beats_the_message,
        #[cfg(unix)] the_first_cause_wins,
        a_memory_kill_can_be_reported_as_a_signal,
        limits_are_not_enforced_by_default;
}

#[cfg(unix)]
fn only_the_wait_status_gives_a_signal(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    for (command, expected) in [
        ("true", (0, 0)),
        ("exit 7", (7, 0)),
        ("exit 33", (33, 0)),
        ("exit 255", (255, 0)),
        ("ulimit -c 0; kill -SEGV $$", (1, 11)),
        ("ulimit -c 0; sh -c 'kill -SEGV $$'; exit $?", (139, 0)),
        ("kill -KILL $$", (1, 9)),
        ("sh -c 'kill -KILL $$'; exit $?", (1, 9)),
        ("kill -40 $$", (1, 40)),
    ] {
        let report = rig.run(command);
        assert_eq!((exit(&report), attribute(&report, "cause")), (expected, ""), "{command}");
    }
}

fn the_cause_is_in_the_log_the_status_and_the_report(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    let report = rig.killed(&frame, OVERBOARD);
    assert_eq!(exit(&report), (33, 9));
    let facts = ["cause", "evidence", "raw_exit"].map(|name| attribute(&report, name));
    assert_eq!(facts, ["frame_overboard", OVERBOARD, KILLED]);

    for line in [
        "exitStatus          33",
        "killCause           frame_overboard",
        &format!("rawExit             {KILLED}"),
        OVERBOARD,
    ] {
        assert_has(&rig.log(&frame), line);
    }
    let status = rig.client.own_frame(&frame);
    let cause = status.cause.unwrap();
    assert_eq!((cause.kind(), &*cause.evidence), (KillCause::FrameOverboard, OVERBOARD));
    assert_eq!(status.outcome.unwrap().exit_status, 33);
}

fn an_enforced_limit_is_33_whatever_the_wrapper_does(setup: Setup) {
    let rig = Rig::start(setup, ENFORCE);
    let neighbour = rig.sleeping("sleep 600");
    for wrapper in ["HOG; exit 0", "HOG & sleep 600"] {
        let frame = rig.send(rig.site.frame(&wrapper.replace("HOG", &hog::hold(200, 600.0)), 32));
        let report = rig.done(&frame);
        assert_eq!((exit(&report), attribute(&report, "cause")), ((33, 9), "frame_overboard"));
        assert_has(attribute(&report, "evidence"), "limit of 64 MiB");
        assert!(report.frame.unwrap().max_rss > 48 * MIB);
    }
    assert_eq!(rig.sleepers(), 1);
    rig.client.status(&neighbour).unwrap();
}

fn the_limit_is_the_larger_of_the_hard_limit_and_the_reservation(setup: Setup) {
    let rig = Rig::start(setup, ENFORCE);
    let mut raised = rig.site.frame(&hog::hold(60, 0.3), 128);
    raised.hard_memory_limit = 16 * MIB;
    assert_eq!(rig.output_of(raised), ["holding"]);
    let mut unlimited = rig.site.frame(&hog::hold(60, 0.3), 0);
    unlimited.hard_memory_limit = -1;
    assert_eq!(rig.output_of(unlimited), ["holding"]);
}

#[cfg(unix)]
fn a_kernel_kill_for_the_host_is_33_whatever_the_wrapper_does(setup: Setup) {
    // The frames' own limit is far off, so the cause must not be put down to it.
    let rig = Rig::at(Site::capped(setup, 200), UNGUARDED);
    rig.site.start_oom_decoys(30);
    let neighbour = rig.sleeping("sleep 600");
    let assert_killed_for_the_host = |frame: &RunFrame| {
        let report = rig.done(frame);
        let facts = (exit(&report), attribute(&report, "cause"));
        assert_eq!(facts, ((33, 9), "host_under_oom"), "{}", frame.command);
    };
    let hog = hog::hold(400, 600.0);
    for wrapper in ["exec HOG", "HOG", "HOG; exit 0"] {
        assert_killed_for_the_host(&rig.launch(&wrapper.replace("HOG", &hog)));
    }

    // No sample shows this one, and its wrapper lives on for a later sample, and exits 0.
    let unseen = rig.launch_between_samples(&hog, "sleep 601; exit 0");
    rig.wait_for_sample_of(&unseen, "sleep 601");
    rig.site.running("sleep 601").iter().for_each(|sleep| sleep.signal(Signal::SIGTERM));
    assert_killed_for_the_host(&unseen);
    assert_eq!(exit(&rig.killed(&neighbour, "")), (1, 9));
}

#[cfg(unix)]
fn a_neighbours_kernel_kill_is_not_put_down_to_a_frame_that_ends_then(setup: Setup) {
    let rig = Rig::at(Site::capped(setup, 200), UNGUARDED);
    rig.site.start_oom_decoys(30);
    // One is sampled at its peak. The other's peak is in no sample, and is only inferred.
    let rest = format!("echo freed; {}", await_file("go"));
    let hog = hog::hold(50, 600.0);
    let seen = rig.launch(&format!("{hog}; {rest}"));
    wait_until("a sample at the peak", || rig.client.status(&seen).unwrap().rss > 48 * MIB);
    rig.site.running(&hog)[0].signal(Signal::SIGTERM);
    let innocents = [seen, rig.launch_between_samples(&hog::hold(50, 0.0), &rest)];
    for innocent in &innocents {
        rig.wait_for_output(innocent, "freed");
        wait_until("a sample", || rig.client.status(innocent).unwrap().rss < 30 * MIB);
    }
    // A third has the largest process on the host, which ends by itself just as the victim dies.
    let reader = "dd if=pipe of=/dev/null bs=24M iflag=fullblock";
    let bystander = rig.launch(&format!("mkfifo pipe; echo made; {reader}; {}", await_file("go")));
    rig.wait_for_output(&bystander, "made");
    let victim = rig.launch(&format!(
        "exec 3>pipe; head -c 23M /dev/zero >&3; {}; exec {}",
        await_file("grow"),
        hog::hold(400, 600.0)
    ));
    wait_until("a sample", || rig.client.status(&bystander).unwrap().rss > 20 * MIB);
    rig.site.touch("grow");
    assert_eq!(exit(&rig.done(&victim)), (33, 9));

    rig.site.touch("go");
    for innocent in innocents.iter().chain([&bystander]) {
        assert_eq!(exit(&rig.done(innocent)), (0, 0));
    }
}

#[cfg(unix)]
fn swap_counts_against_an_enforced_limit(setup: Setup) {
    let rig = Rig::at(Site::capped(setup, 100), UNGUARDED);
    rig.site.sandbox.as_ref().unwrap().allow_swap(400);
    let report = rig.done(&rig.send(rig.site.frame(&hog::hold(200, 600.0), 70)));
    assert_eq!(exit(&report), (33, 9));
}

#[cfg(unix)]
fn a_limit_kills_under_a_parent_that_disables_the_oom_killer(setup: Setup) {
    let rig = Rig::start(setup, ENFORCE);
    rig.site.sandbox.as_ref().unwrap().disable_oom_killer();
    assert_eq!(exit(&rig.done(&rig.send(rig.site.frame(&hog::hold(100, 600.0), 16)))), (33, 9));
}

#[cfg(unix)]
fn a_kernel_kill_is_found_even_if_the_keeper_was_dead(setup: Setup) {
    let mut rig = Rig::start(setup, ENFORCE);
    let frame = rig.send(
        rig.site
            .frame(&format!("echo up; {}; exec {}", await_file("go"), hog::hold(100, 600.0)), 16),
    );
    rig.wait_for_output(&frame, "up");
    rig.crash();
    rig.site.keepers()[0].signal(Signal::SIGKILL);
    // On v2 the hog would take minutes to crawl up to where the kernel kills.
    for cgroup in rig.site.sandbox.as_ref().unwrap().frame_cgroups() {
        let _ = std::fs::write(cgroup.join("memory.high"), "max");
    }
    rig.site.touch("go");
    wait_until("the kernel's kill", || rig.site.processes().is_empty());
    rig.restart();
    let report = rig.done(&frame);
    assert_eq!((exit(&report), attribute(&report, "cause")), ((33, 9), "frame_overboard"));
}

fn each_kill_message_has_its_status(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let quoting = format!("User: , Pid: , Hostname: , Reason: \n{OVERBOARD}");
    for (message, status, cause) in [
        (OVERBOARD, 33, "frame_overboard"),
        ("This frame is using way more than it had reserved.", 33, "frame_overboard"),
        ("Frame killed by host under OOM pressure", 33, "host_under_oom"),
        ("Frame killed by host under Oom pressure", 33, "host_under_oom"),
        (TIMED_OUT, 1, "frame_timed_out"),
        ("Frame LLU timed out", 1, "frame_llu_timed_out"),
        ("Frame failed to be verified on the database", 286, "frame_verification_failure"),
        ("An accounting error occured when booking this frame.", 286, "booking_withdrawn"),
        ("Compensation: RQD launch failed after DB commit", 286, "booking_withdrawn"),
        ("kill-before-release: host1 was marked as down.", 286, "booking_withdrawn"),
        ("kill-before-reset: clearing orphaned frame", 286, "booking_withdrawn"),
        (&quoting, 1, "user_request"),
        ("", 1, "user_request"),
    ] {
        let report = rig.killed(&rig.launch("sleep 600"), message);
        assert_eq!((exit(&report), attribute(&report, "cause")), ((status, 9), cause), "{message}");
    }
}

fn the_cause_field_beats_the_message(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let mut frames = running_frame_client::RunningFrameClient::new(rig.client.0.clone());
    // A number from some later version falls back on the message.
    for (kill_cause, status) in [(KillCause::HostUnderOom.into(), 33), (999, 1)] {
        let (first, second) = (rig.launch("sleep 600"), rig.launch("sleep 600"));
        let (frame_id, message) = (first.frame_id.clone(), TIMED_OUT.to_owned());
        let request =
            RqdStaticKillRunningFrameRequest { frame_id, message: message.clone(), kill_cause };
        block_on(rig.client.rqd().kill_running_frame(request)).unwrap();
        block_on(frames.kill(RunningFrameKillRequest {
            run_frame: Some(second.clone()),
            message,
            kill_cause,
        }))
        .unwrap();
        assert_eq!([exit(&rig.done(&first)), exit(&rig.done(&second))], [(status, 9); 2]);
    }
}

#[cfg(unix)]
fn the_first_cause_wins(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let frame = rig.sleeping("trap '' TERM; sleep 600");
    rig.client.kill(&frame, TIMED_OUT).unwrap();
    // The memory kill ends the grace period, and does not replace the cause.
    let report = rig.killed(&frame, OVERBOARD);
    assert_eq!((exit(&report), attribute(&report, "cause")), ((1, 9), "frame_timed_out"));
}

fn a_memory_kill_can_be_reported_as_a_signal(setup: Setup) {
    let rig = Rig::start(setup, &["--memory-exit", "signal"]);
    let frame = rig.sleeping("sleep 600");
    assert_eq!(exit(&rig.killed(&frame, OVERBOARD)), (1, 33));
    assert_has(&rig.log(&frame), "exitSignal          33");
}

fn limits_are_not_enforced_by_default(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    assert_eq!(rig.output_of(rig.site.frame(&hog::hold(100, 0.3), 16)), ["holding"]);
}
