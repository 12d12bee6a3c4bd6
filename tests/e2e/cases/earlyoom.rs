//! The real earlyoom, at its default levels, in a pid namespace where it can signal only the test's
//! own processes. There `/proc/meminfo` is a file of the test's, of a machine with 4,000 MiB.

use std::{fs::File, os::unix::fs::FileExt, process::Command};

use framewarden_proto::rqd::RunFrame;

use super::pressure::{AGENT, assert_died_for_the_host, assert_untouched, holding};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Earlyoom:
        a_frame_that_earlyoom_kills_reports_33;
    Once, Earlyoom:
        other_signals_and_successes_are_not_taken_for_earlyooms,
        the_agent_ends_a_shortage_before_earlyoom_does,
        a_users_process_of_that_name_counts_for_nothing;
}

/// earlyoom never kills itself. So with this score it kills only what has raised its own higher.
const EARLYOOM: &str = "echo 500 > /proc/self/oom_score_adj; exec earlyoom -r 0 2> earlyoom.log";

fn start(setup: Setup, flags: &[&str], earlyoom: &str, is_there_first: bool) -> Rig {
    let site = Site::new(setup);
    set_available(&site, 3000);
    let wait = if is_there_first {
        site.touch("earlyoom");
        "until grep -sq SIGKILL earlyoom.log; do sleep 0.05; done"
    } else {
        ":"
    };
    let init = format!(
        r#"mount --bind meminfo /proc/meminfo || exit; ({}; {earlyoom}) & {wait}; "$@""#,
        await_file("earlyoom")
    );
    let wrapper =
        ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", &init, "sh"];
    Rig::started_by(site, flags, |site, args| site.wrapped(&wrapper, args))
}

/// In place and at one length, so that no reader finds half a file.
fn set_available(site: &Site, mib: u64) {
    let kib = mib << 10;
    let text = format!(
        "MemTotal: 4096000 kB\nMemAvailable: {kib:8} kB\nAnonPages: {:8} kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n",
        4_096_000 - kib
    );
    let file = File::options().write(true).create(true).truncate(false).open(site.path("meminfo"));
    file.unwrap().write_all_at(text.as_bytes(), 0).unwrap();
}

/// `RENDER` in `command` stands for a process of 40 MiB that earlyoom would choose.
fn rendering(rig: &Rig, command: &str) -> RunFrame {
    let render = format!("choom -n 1000 -- {}", hog::hold(40, 600.0));
    let frame = rig.send(rig.site.frame(&command.replace("RENDER", &render), 64));
    rig.wait_for_output(&frame, "holding");
    frame
}

/// Until its keeper has listed it since this call began, whatever it was doing then.
fn wait_for_listing(rig: &Rig, frame: &RunFrame) {
    for _ in 0..3 {
        let measured = || rig.client.own_frame(frame).usage.map(|usage| usage.measured_seconds);
        let before = measured();
        wait_until("a listing", || measured() > before);
    }
}

fn a_frame_that_earlyoom_kills_reports_33(setup: Setup) {
    // Below 10 % it sends SIGTERM, and below 5 % SIGKILL.
    for (available, command) in [
        (390, "exec RENDER"),
        (100, "RENDER; exit $?"),
        (390, "RENDER; exit 0"),
        (390, "RENDER; sleep 600"),
    ] {
        let rig = start(setup, &["--pressure", "off"], EARLYOOM, false);
        let (neighbour, frame) = (holding(&rig, 20, 32), rendering(&rig, command));
        set_available(&rig.site, available);
        wait_for_listing(&rig, &frame);
        rig.site.touch("earlyoom");
        wait_until("its end", || rig.client.own_frame(&frame).outcome.is_some());
        assert_died_for_the_host(&rig.done(&frame), "earlyoom");
        assert_has(&rig.log(&frame), "down to the 400 MiB at which earlyoom kills");
        assert_has(&rig.site.read("earlyoom.log"), " to process ");
        assert_untouched(&rig, &neighbour);
    }
}

fn other_signals_and_successes_are_not_taken_for_earlyooms(setup: Setup) {
    let rig = start(setup, &["--pressure", "off"], EARLYOOM, false);
    let end = |render: &str, then: &str| {
        let go = format!("go-{}", fastrand::u32(..));
        let frame = rendering(&rig, &format!("{render} & {}; {then}", await_file(&go)));
        wait_for_listing(&rig, &frame);
        rig.site.touch(&go);
        let report = rig.done(&frame);
        assert_eq!(attribute(&report, "cause"), "", "{then}");
        exit(&report).0
    };
    let signals =
        || ["TERM", "KILL"].map(|name| end("RENDER", &format!("kill -{name} $!; wait $!")));

    // The host is low, and has no earlyoom.
    set_available(&rig.site, 100);
    assert!(signals().iter().all(|status| ![0, 33].contains(status)));

    // It has one, and is a tenth of its memory above that one's level.
    set_available(&rig.site, 800);
    rig.site.touch("earlyoom");
    wait_until("earlyoom to start", || rig.site.read("earlyoom.log").contains("SIGKILL"));
    assert!(signals().iter().all(|status| ![0, 33].contains(status)));

    // It is at the level, and what ends is not what earlyoom would choose.
    set_available(&rig.site, 390);
    assert_eq!(end(&hog::hold(40, 600.0), "kill -USR1 $!; wait; exit 0"), 0);
}

fn the_agent_ends_a_shortage_before_earlyoom_does(setup: Setup) {
    let rig = start(setup, &["--pressure-headroom", "100M"], EARLYOOM, true);
    let (honest, greedy) = (holding(&rig, 20, 32), holding(&rig, 40, 8));
    set_available(&rig.site, 480);
    assert_died_for_the_host(&rig.done(&greedy), AGENT);
    assert_has(&rig.log(&greedy), "the host had 80 MiB of 3.5 GiB left");
    assert_untouched(&rig, &honest);
    assert!(!rig.site.read("earlyoom.log").contains(" to process "));
}

fn a_users_process_of_that_name_counts_for_nothing(setup: Setup) {
    let has_namespaces = Command::new("setpriv")
        .args(["--reuid", &ALICE.uid.to_string(), "unshare", "--map-root-user", "true"])
        .status()
        .is_ok_and(|status| status.success());
    for namespace in
        ["", "unshare --map-root-user"].into_iter().take(1 + usize::from(has_namespaces))
    {
        let as_user = format!("exec setpriv --reuid {} {namespace} earlyoom", ALICE.uid);
        let rig = start(setup, &[], &EARLYOOM.replace("exec earlyoom", &as_user), true);
        set_available(&rig.site, 1200);
        let bound = wait_for("a new reading", || {
            rig.client.own_host().pressure.filter(|bound| bound.available_kib <= 1200 << 10)
        });
        assert_eq!((bound.total_kib, bound.available_kib), (4000 << 10, 1200 << 10));
    }
}
