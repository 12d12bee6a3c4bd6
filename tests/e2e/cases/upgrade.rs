//! Replacing a released agent by this one, under frames whose keepers stay the release's.

use std::{fs, path::PathBuf, process::Command};

use framewarden_proto::{
    rqd::RunFrame,
    v1::{FrameState, KillCause, KillFrameRequest, KillResult},
};

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, OldBinary:
        frames_of_the_release_end_under_this_version;
    Once, OldBinary:
        a_frame_that_the_release_paused_for_memory_goes_on;
}

/// The frames that the release leaves.
struct Frames {
    /// Ends while no agent runs.
    unwatched: RunFrame,
    finishing: RunFrame,
    withdrawn: RunFrame,
    greedy: RunFrame,
    unlicensed: RunFrame,
    /// Loses its keeper after the upgrade.
    orphaned: RunFrame,
    in_housekeeping: RunFrame,
    waiting: RunFrame,
}

fn frames_of_the_release_end_under_this_version(setup: Setup) {
    let mut rig = start_release(Site::new(setup));
    let frames = launch(&rig);
    let Frames { finishing, withdrawn, greedy, unlicensed, orphaned, .. } = &frames;
    let adopted = [finishing, withdrawn, greedy, unlicensed, orphaned];
    let pids = adopted.map(|frame| rig.client.own_frame(frame).pid);

    // As a package manager does, which takes the keepers' executable from under them.
    fs::remove_file(rig.site.path("release")).unwrap();
    rig.agent.stop(Signal::SIGTERM);
    rig.site.touch("down");
    wait_until("a footer", || rig.log(&frames.unwatched).contains("exitStatus"));
    rig.restart();

    for (frame, pid) in adopted.into_iter().zip(pids) {
        wait_until("its adoption", || rig.client.state(frame) == FrameState::Running);
        assert_eq!(rig.client.own_frame(frame).pid, pid);
        assert_has(&executable(&rig.keeper(frame)).to_string_lossy(), "/release (deleted)");
    }
    assert_eq!(rig.client.state(&frames.in_housekeeping), FrameState::Housekeeping);
    assert_eq!(rig.client.state(&frames.waiting), FrameState::Waiting);
    assert_ended(&rig, &frames.unwatched, (6, 0), "");

    kill_for_a_caller(&rig, withdrawn);
    kill_for_memory(&rig, greedy, finishing);
    rig.keeper(orphaned).signal(Signal::SIGKILL);
    assert_ended(&rig, orphaned, (286, 0), "lost");

    rig.site.touch("finish");
    assert_ended(&rig, finishing, (7, 0), "");
    assert_eq!(rig.output(finishing), ["before", "after"]);
    assert_ended(&rig, unlicensed, (330, 0), "");
    assert_eq!(rig.client.own_frame(unlicensed).outcome.unwrap().exit_rule, "licence");

    assert_eq!(rig.client.state(&frames.waiting), FrameState::Waiting);
    rig.site.touch("cleaned-up");
    assert_ended(&rig, &frames.waiting, (5, 0), "");
    assert_eq!(rig.output(&frames.waiting), ["started"]);
    assert_nothing_is_left(&rig, &frames);
}

fn a_frame_that_the_release_paused_for_memory_goes_on(setup: Setup) {
    let (site, release) = (Site::new(setup), old_binary().unwrap());
    let pausing = ["--pressure", "pause", "--pressure-pause-after", "1s"];
    let help = site.program(&release, &["serve", "--help"]).output().unwrap().stdout;
    // The first release paused nothing.
    if !String::from_utf8_lossy(&help).contains(pausing[2]) {
        return;
    }
    let flags = ["--memory", "400M", "--pressure-headroom", "70M"];
    let mut rig = Rig::started_by(site, &flags, |site, args| {
        site.program(&release, &[args, &pausing].concat())
    });
    super::pressure::holding(&rig, 170, 200);
    // It may wait for as long as it has run, which is far longer than a restart takes.
    let command = format!("sleep 20; {}", hog::command("growing", 140, 600.0));
    let greedy = rig.send(rig.site.frame(&command, 16));
    super::pauses::wait_for_pause(&rig, &greedy, "memory_pressure");
    rig.crash_and_restart();
    wait_until("it to go on", || rig.agent.log().contains("goes on"));
    rig.wait_for_output(&greedy, "holding");
    rig.killed(&greedy, "");
    let log = rig.log(&greedy);
    let wait = log.lines().find(|line| line.starts_with("paused ")).unwrap();
    let seconds = wait.split(" for ").nth(1).and_then(|rest| rest.split_once("s:"));
    assert!(seconds.unwrap().0.parse::<f64>().unwrap() < 20.0, "{wait}");
}

fn start_release(site: Site) -> Rig {
    let release = site.path("release");
    // By another process: one of our threads could fork while we had it open for writing.
    assert!(
        Command::new("cp").arg(old_binary().unwrap()).arg(&release).status().unwrap().success()
    );
    let housekeeping = format!(
        "cd {}; echo $FRAMEWARDEN_FRAME_ID >> cleaned; [ $FRAMEWARDEN_EXIT_STATUS != 4 ] || {}",
        site.dir().display(),
        await_file("cleaned-up")
    );
    let flags = [
        ["--cores", "16"],
        ["--memory", "200M"],
        ["--exit-rules", "licence=330:^no licence$"],
        ["--housekeeping", &housekeeping],
    ];
    Rig::started_by(site, flags.as_flattened(), |site, args| site.program(&release, args))
}

fn launch(rig: &Rig) -> Frames {
    let running = |command: &str| {
        let frame = rig.send(rig.site.frame(&format!("echo before; {command}"), 16));
        rig.wait_for_output(&frame, "before");
        wait_until("its pid", || rig.client.own_frame(&frame).pid > 0);
        frame
    };
    let after = |file: &str, command: &str| running(&format!("{}; {command}", await_file(file)));
    // Ten cores are all that the six running frames leave, so a second such frame has to wait.
    let large = |command: &str, state: FrameState| {
        let frame = rig.send(RunFrame { num_cores: 1000, ..rig.site.frame(command, 16) });
        wait_until(state.as_str_name(), || rig.client.state(&frame) == state);
        frame
    };
    let frames = Frames {
        unwatched: after("down", "exit 6"),
        finishing: after("finish", "echo after; exit 7"),
        withdrawn: running("(setsid sleep 600 &); sleep 600"),
        greedy: after("grow", &format!("{}; exit 0", hog::command("growing", 400, 600.0))),
        unlicensed: after("finish", "echo no licence; exit 3"),
        orphaned: running("(setsid sleep 600 &); sleep 600"),
        in_housekeeping: large("exit 4", FrameState::Housekeeping),
        waiting: large("echo started; exit 5", FrameState::Waiting),
    };
    rig.wait_until_settled(&frames.in_housekeeping);
    wait_until("housekeeping to start", || !rig.site.read("cleaned").is_empty());
    frames
}

/// Empty once the process has gone.
fn executable(process: &Process) -> PathBuf {
    fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default()
}

/// The report is this version's, and the footer is the keeper's.
#[track_caller]
fn assert_ended(rig: &Rig, frame: &RunFrame, expected: (i32, i32), cause: &str) {
    let report = rig.done(frame);
    assert_eq!((exit(&report), attribute(&report, "cause")), (expected, cause));
    let log = rig.log(frame);
    assert_has(&log, &format!("exitStatus          {}\n", expected.0));
    if !cause.is_empty() {
        assert_has(&log, &format!("killCause           {cause}\n"));
    }
}

fn kill_for_a_caller(rig: &Rig, frame: &RunFrame) {
    let request = KillFrameRequest {
        attempt: Some(key(frame)),
        cause: KillCause::BookingWithdrawn.into(),
        reason: "it is booked elsewhere".into(),
        wait_ms: u32::MAX,
        ..KillFrameRequest::default()
    };
    let answer = block_on(rig.client.api().kill_frame(request)).unwrap().into_inner();
    assert_eq!(answer.result(), KillResult::Killed);
    assert_ended(rig, frame, (286, 9), "booking_withdrawn");
    assert_has(&rig.log(frame), "it is booked elsewhere");
    // An agent that had to kill the tree itself would not know how the command ended.
    assert_eq!(attribute(&rig.done(frame), "raw_exit"), KILLED);
}

/// The release's keeper measures the frame for this version, and gets the memory snapshot from it.
fn kill_for_memory(rig: &Rig, frame: &RunFrame, neighbour: &RunFrame) {
    rig.site.touch("grow");
    assert_ended(rig, frame, (33, 9), "host_under_oom");
    assert_eq!(attribute(&rig.done(frame), "raw_exit"), KILLED);
    for part in [
        "the agent, to protect the host",
        "of the budget's 200 MiB available",
        &format!("job.{}: ", neighbour.frame_name),
    ] {
        assert_has(&rig.log(frame), part);
    }
}

fn assert_nothing_is_left(rig: &Rig, frames: &Frames) {
    let count = |folder| fs::read_dir(rig.agent.state.join(folder)).map_or(0, Iterator::count);
    wait_until("every attempt to be archived", || count("attempts") == 0);
    wait_until("the keepers to leave", || rig.site.keepers().is_empty());
    assert_eq!((count("history"), count("damaged")), (8, 0));
    assert_eq!((rig.client.booked_cores(), rig.site.frame_cgroups()), (0, Vec::new()));
    let is_the_agents =
        |process: &Process| executable(process) == framewarden().canonicalize().unwrap();
    wait_until("the frames' processes to go", || rig.site.processes().iter().all(is_the_agents));

    assert_eq!(rig.site.read("cleaned").lines().count(), 8);
    assert_eq!(rig.scheduler.heard().completions.len(), 8);
    assert_eq!(exit(&rig.done(&frames.in_housekeeping)), (4, 0));
    assert_eq!(exit(&rig.run("true")), (0, 0));
}
