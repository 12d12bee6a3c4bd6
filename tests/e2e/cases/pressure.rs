//! When the host runs short of memory, the guilty frame dies and is told why.

use std::fs;

use framewarden_proto::{
    host::HardwareState,
    report::FrameCompleteReport,
    rqd::{RqdStaticUnlockAllRequest, RunFrame},
    v1::HoldKind,
};
use tonic::Code;

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Cgroups:
        only_the_frame_over_its_reservation_dies,
        #[cfg(unix)] the_kernel_is_steered_to_the_same_victim,
        #[cfg(unix)] the_guard_needs_no_free_descriptor_or_pid,
        heavy_file_io_kills_nothing;
    Everywhere, Nothing:
        the_memory_setting_bounds_the_host;
    Everywhere, Swap:
        #[cfg(unix)] with_swap_the_guilty_die_and_the_innocent_swap,
        #[cfg(unix)] with_swap_a_thrashing_frame_is_the_last_resort;
    Once, Cgroups:
        a_frame_past_its_soft_limit_goes_before_one_that_is_only_over,
        a_frame_within_its_reservation_is_the_last_resort,
        an_outsiders_growth_holds_the_host_and_kills_no_frame,
        tmpfs_is_not_available_memory,
        a_dry_run_only_says_what_it_would_do;
    Once, Root:
        #[cfg(unix)] a_host_whose_memory_cannot_be_read_is_held_until_it_can;
}

const CAP_MIB: u64 = 300;
/// Wide enough that the agent is first even in an emulated guest.
const HEADROOM: &[&str] = &["--pressure-headroom", "80M"];
pub(super) const AGENT: &str = "the agent, to protect the host";

pub(super) fn capped(setup: Setup, flags: &[&str]) -> Rig {
    Rig::at(Site::capped(setup, CAP_MIB), &[HEADROOM, flags].concat())
}

pub(super) fn holding(rig: &Rig, mib: usize, reserved_mib: i64) -> RunFrame {
    let frame = rig.send(rig.site.frame(&format!("exec {}", hog::hold(mib, 600.0)), reserved_mib));
    rig.wait_for_output(&frame, "holding");
    frame
}

fn growing(rig: &Rig, reserved_mib: i64) -> RunFrame {
    rig.send(
        rig.site.frame(&format!("{}; exit 0", hog::command("growing", 400, 600.0)), reserved_mib),
    )
}

#[track_caller]
pub(super) fn assert_died_for_the_host(report: &FrameCompleteReport, by: &str) {
    let facts = (exit(report), attribute(report, "cause"), attribute(report, "decided_by"));
    assert_eq!(facts, ((33, 9), "host_under_oom", by));
}

/// An earlier kill would have won, so this shows that there was none.
#[track_caller]
pub(super) fn assert_untouched(rig: &Rig, frame: &RunFrame) {
    assert_eq!(attribute(&rig.killed(frame, ""), "cause"), "user_request");
}

fn is_locked(rig: &Rig) -> bool {
    rig.client.host().host.unwrap().nimby_locked
}

fn only_the_frame_over_its_reservation_dies(setup: Setup) {
    let rig = capped(setup, &[]);
    let (honest, small) = (holding(&rig, 130, 150), rig.sleeping("sleep 600"));
    // It stops short of the cap, so the kernel cannot come before an agent that was held up.
    let greedy = rig.send(rig.site.frame(&hog::command("growing", 120, 600.0), 16));
    let report = rig.done(&greedy);
    assert_died_for_the_host(&report, AGENT);
    assert!(!report.host.unwrap().nimby_locked);

    let (log, status) = (rig.log(&greedy), rig.cli(&["status", &greedy.frame_id]).out);
    let neighbour = format!("job.{}: 13", honest.frame_name);
    for part in [
        AGENT,
        "over its reservation of 16 MiB",
        "of the cgroup's 300 MiB available",
        &neighbour,
        "within its reservation of 150 MiB",
        "--hog growing",
        "█",
    ] {
        assert_has(&log, part);
        assert_has(&status, part);
    }
    assert_eq!(exit(&rig.run("true")), (0, 0));
    assert_untouched(&rig, &honest);
    assert_untouched(&rig, &small);
}

#[cfg(unix)]
fn the_kernel_is_steered_to_the_same_victim(setup: Setup) {
    let rig = Rig::at(Site::capped(setup, CAP_MIB), &["--pressure-headroom", "1M"]);
    // Above the honest frame, and below the score that the greedy one is about to get.
    rig.site.start_oom_decoys(96);
    // Left to itself, the kernel would take the larger.
    let honest = holding(&rig, 170, 200);
    let command = format!(
        "{} & {}; {}; exit 0",
        hog::hold(30, 600.0),
        await_file("go"),
        hog::hold(200, 600.0)
    );
    let greedy = rig.send(rig.site.frame(&command, 8));
    let score = |frame| {
        Process { pid: rig.client.own_frame(frame).pid, command: String::new() }
            .read("oom_score_adj")
    };
    wait_until("the score to rise", || score(&greedy) == "1000\n");
    assert!((330..350).contains(&score(&honest).trim().parse::<i32>().unwrap()));

    // A stopped agent is as slow as an agent can be.
    Process::signal_pid(rig.agent.pid(), Signal::SIGSTOP);
    rig.site.touch("go");
    wait_until("the footer", || rig.log(&greedy).contains("exitStatus"));
    Process::signal_pid(rig.agent.pid(), Signal::SIGCONT);
    assert_died_for_the_host(&rig.done(&greedy), "the kernel's OOM killer");
    assert_has(&rig.log(&greedy), "over its reservation of 8 MiB");
    assert_untouched(&rig, &honest);
}

#[cfg(unix)]
fn the_guard_needs_no_free_descriptor_or_pid(setup: Setup) {
    let rig = capped(setup, &[]);
    let honest = holding(&rig, 130, 150);
    let grow =
        format!("echo ready; {}; exec {}", await_file("go"), hog::command("growing", 120, 600.0));
    let greedy = rig.send(rig.site.frame(&grow, 16));
    rig.wait_for_output(&greedy, "ready");
    let limit = |files: &str, tasks: &str| {
        let limits = [format!("--nofile={files}:"), format!("--nproc={tasks}:")];
        let args = ["--pid", &rig.agent.pid().to_string(), &limits[0], &limits[1]];
        assert!(rig.site.program("prlimit".as_ref(), &args).status().unwrap().success());
    };
    limit("3", "1");
    rig.site.touch("go");
    wait_until("the footer", || rig.log(&greedy).contains("exitStatus"));
    limit("1024", "4096");
    assert_died_for_the_host(&rig.done(&greedy), AGENT);
    assert!(!rig.agent.log().contains("cannot be seen"));
    assert_untouched(&rig, &honest);
}

#[cfg(unix)]
fn a_host_whose_memory_cannot_be_read_is_held_until_it_can(setup: Setup) {
    let site = Site::new(setup);
    let (path, figures) = (site.path("meminfo"), fs::read("/proc/meminfo").unwrap());
    fs::write(&path, &figures).unwrap();
    // The rig gives the agent a mount namespace of its own.
    let cover = ["sh", "-c", r#"mount --bind meminfo /proc/meminfo && exec "$@""#, "sh"];
    let rig = Rig::started_by(site, &["--memory", "200M"], |site, args| site.wrapped(&cover, args));
    let grow = format!("{}; exec {}", await_file("go"), hog::command("growing", 400, 600.0));
    let greedy = rig.send(rig.site.frame(&grow, 16));

    fs::write(&path, "").unwrap();
    let hold = wait_for("a hold", || rig.client.own_host().holds.pop());
    assert_eq!((hold.kind(), hold.is_fault), (HoldKind::MemoryUnreadable, true));
    assert_has(&hold.reason, "cannot read /proc/meminfo");
    assert_eq!(rig.client.launch(&rig.frame("true")).unwrap_err().code(), Code::Aborted);
    assert_eq!(rig.client.host().host.unwrap().total_mem, 200 * 1024);
    rig.site.touch("go");
    assert_died_for_the_host(&rig.done(&greedy), AGENT);

    fs::write(&path, &figures).unwrap();
    wait_until("the holds to end", || !is_locked(&rig));
    assert_eq!(exit(&rig.run("true")), (0, 0));
}

fn heavy_file_io_kills_nothing(setup: Setup) {
    let rig = Rig::at(Site::capped(setup, 150), &[]);
    let guilty = holding(&rig, 30, 8);
    let io =
        rig.site.frame("dd if=/dev/zero of=f bs=1M count=300 conv=fsync && cat f f >/dev/null", 1);
    assert_eq!(exit(&rig.done(&rig.send(io))), (0, 0));
    assert_untouched(&rig, &guilty);
    assert!(!rig.agent.log().contains("taking no frames"));
}

fn the_memory_setting_bounds_the_host(setup: Setup) {
    let rig = Rig::start(setup, &["--memory", "200M"]);
    let honest = holding(&rig, 120, 130);
    let greedy = growing(&rig, 16);
    assert_died_for_the_host(&rig.done(&greedy), AGENT);
    assert_has(&rig.log(&greedy), "of the budget's 200 MiB available");
    assert_untouched(&rig, &honest);
}

#[cfg(unix)]
fn with_swap_the_guilty_die_and_the_innocent_swap(setup: Setup) {
    let rig = capped(setup, &["--pressure-stall", "100%"]);
    rig.site.sandbox.as_ref().unwrap().allow_swap(400);
    assert_died_for_the_host(&rig.done(&growing(&rig, 16)), AGENT);
    let honest = holding(&rig, 340, 400);
    wait_until("the host to lock", || is_locked(&rig));
    assert_untouched(&rig, &honest);
}

#[cfg(unix)]
fn with_swap_a_thrashing_frame_is_the_last_resort(setup: Setup) {
    let rig = Rig::at(Site::capped(setup, 150), &["--pressure-stall", "10%"]);
    rig.site.sandbox.as_ref().unwrap().allow_swap(400);
    let frame = rig.send(rig.site.frame(&hog::command("churning", 220, 600.0), 400));
    assert_died_for_the_host(&rig.done(&frame), AGENT);
    let host = rig.client.own_frame(&frame).outcome.unwrap().scene.unwrap().host.unwrap();
    assert!(host.stall > 0.1 && host.free_swap_kib > 100 * 1024, "{host:?}");
}

fn a_frame_past_its_soft_limit_goes_before_one_that_is_only_over(setup: Setup) {
    let rig = capped(setup, &[]);
    // The older has more work to lose, and the least claim.
    let (far_over, just_over) = (holding(&rig, 90, 16), holding(&rig, 100, 80));
    let honest = holding(&rig, 50, 64);
    assert_died_for_the_host(&rig.done(&far_over), AGENT);
    assert_untouched(&rig, &just_over);
    assert_untouched(&rig, &honest);
}

fn a_frame_within_its_reservation_is_the_last_resort(setup: Setup) {
    for (free_retry, status) in [("false", 33), ("true", 286)] {
        let rig = capped(setup, &["--free-retry-within-reservation", free_retry]);
        let small = holding(&rig, 20, 32);
        let report = rig.done(&rig.send(rig.site.frame(&hog::command("growing", 255, 600.0), 400)));
        assert_eq!((exit(&report), attribute(&report, "cause")), ((status, 9), "host_under_oom"));
        assert_has(attribute(&report, "evidence"), "within its reservation of 400 MiB");
        assert_eq!(exit(&rig.done(&growing(&rig, 16))), (33, 9));
        assert_untouched(&rig, &small);
    }
}

fn an_outsiders_growth_holds_the_host_and_kills_no_frame(setup: Setup) {
    let rig = capped(setup, &[]);
    let honest = holding(&rig, 150, 160);
    let mut outsider = rig.site.outsider(&format!("exec {}", hog::hold(120, 600.0)));
    wait_until("a critical shortage", || {
        rig.client.own_host().pressure.unwrap().available_kib < 36 * 1024
    });

    let host = rig.scheduler.next_status().host.unwrap();
    assert_eq!((host.nimby_locked, host.state()), (true, HardwareState::Up));
    block_on(rig.client.rqd().unlock_all(RqdStaticUnlockAllRequest {})).unwrap();
    let refusal = rig.client.launch(&rig.frame("true")).unwrap_err();
    assert_eq!(refusal.code(), Code::Aborted);
    assert_has(refusal.message(), "memory is short");
    assert_eq!(rig.client.own_host().holds[0].kind(), HoldKind::MemoryPressure);
    assert_has(&rig.cli(&["status"]).out, "memory is short");
    #[cfg(unix)]
    wait_until("the outsider to be named, and the kernel to be steered to it", || {
        let named = format!("(pid {}) 12", outsider.id());
        let frame = Process { pid: rig.client.own_frame(&honest).pid, command: String::new() };
        rig.cli(&["status"]).out.contains(&named) && frame.read("oom_score_adj") == "0\n"
    });
    // A repeat is still a repeat.
    rig.send(honest.clone());
    rig.scheduler.next_status();

    outsider.kill().unwrap();
    outsider.wait().unwrap();
    wait_until("the host to unlock", || !rig.scheduler.next_status().host.unwrap().nimby_locked);
    assert_eq!(exit(&rig.run("true")), (0, 0));
    assert_untouched(&rig, &honest);
}

fn tmpfs_is_not_available_memory(setup: Setup) {
    let rig = capped(setup, &[]);
    let file = tempfile::Builder::new().prefix("framewarden-test-").tempdir_in("/dev/shm").unwrap();
    let fill = format!("dd if=/dev/zero of={}/f bs=1M count=230 2>&1", file.path().display());
    assert!(rig.site.outsider(&fill).wait().unwrap().success());
    wait_until("the host to lock", || is_locked(&rig));
    wait_until("the files to be named", || rig.cli(&["status"]).out.contains("files in /dev/shm"));
    fs::remove_file(file.path().join("f")).unwrap();
    wait_until("the host to unlock", || !is_locked(&rig));
}

fn a_dry_run_only_says_what_it_would_do(setup: Setup) {
    let rig = capped(setup, &["--pressure", "dry-run"]);
    let greedy = holding(&rig, 230, 16);
    let line = format!("dry run: would kill job.{}", greedy.frame_name);
    wait_until("the warning", || rig.agent.log().contains(&line));
    assert!(!rig.scheduler.next_status().host.unwrap().nimby_locked);
    assert_eq!(exit(&rig.run("true")), (0, 0));
    assert_untouched(&rig, &greedy);
    assert_eq!(rig.agent.log().matches(&line).count(), 1);
}
