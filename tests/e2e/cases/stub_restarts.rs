//! A stub's jobs outlive it, and can be looked into afterwards.

use std::fs::{self, File};

use serde_json::json;

use super::run::columns;
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_job_goes_on_after_its_stub_is_stopped_and_after_it_is_killed,
        a_job_resumes_after_detach_and_after_its_submitter_dies,
        a_job_whose_submitter_dies_with_the_stub_is_cancelled,
        an_ended_job_gives_each_failures_cause_and_host, a_damaged_record_costs_only_itself,
        a_stub_that_cannot_store_says_so_and_goes_on_when_it_can,
        a_job_that_cannot_start_says_why, a_dead_agent_is_named_and_gets_no_frames,
        the_first_format_opens_whole;
}

/// Each frame notes that it ran, and then waits until its file is there.
const GATED: &str =
    "echo #IFRAME# >> ran; until [ -e go-#IFRAME# ] || [ -e go ]; do sleep 0.05; done";

fn ran(farm: &Farm) -> String {
    let mut frames: Vec<_> = farm.site.read("ran").lines().map(String::from).collect();
    frames.sort();
    frames.join(" ")
}

fn a_job_goes_on_after_its_stub_is_stopped_and_after_it_is_killed(setup: Setup) {
    let mut farm = Farm::start(setup, &[&["--cores", "1"], &["--cores", "1"]]);
    let submitter = farm.submission(&["--json", "--frames", "1-6", "--", GATED]).spawn().unwrap();
    wait_until("two frames", || ran(&farm) == "1 2");
    let mut follower = farm.command(&["follow", "echo", "--json"]);
    let followed = File::create(farm.site.path("followed")).unwrap();
    let follower = follower.stdout(followed).spawn().unwrap();
    farm.site.touch("go-2");
    wait_until("the follower's first line", || !farm.site.read("followed").is_empty());

    for (signal, ends, then) in
        [(Signal::SIGTERM, "go-3", "1 2 3"), (Signal::SIGKILL, "go-4", "1 2 3 4")]
    {
        wait_until("the next frame", || ran(&farm) == then);
        farm.stop_stub(signal);
        farm.site.touch(ends);
        wait_until("an ending that no stub hears of", || {
            farm.agents.iter().any(|agent| agent.client().own_host().undelivered_reports > 0)
        });
        farm.start_stub(&[]);
    }
    farm.site.touch("go");
    let [submitted, followed] =
        [submitter, follower].map(|client| Finished::from(client.wait_with_output().unwrap()));
    for job in [submitted, Finished { out: farm.site.read("followed"), ..followed }] {
        let once_each: Vec<_> = (1..=6).map(|frame| [frame, 1, 0]).collect();
        assert_eq!(
            columns(&job, &["frame", "attempt", "exit_status"]),
            json!(once_each),
            "{job:?}"
        );
        assert_eq!(job.code, Some(0));
    }
    assert_eq!(ran(&farm), "1 2 3 4 5 6");
    for agent in &farm.agents {
        wait_until("every acknowledgement", || agent.client().own_host().undelivered_reports == 0);
    }
}

fn a_job_resumes_after_detach_and_after_its_submitter_dies(setup: Setup) {
    let farm = Farm::start(setup, &[&["--cores", "1"]]);
    let job = ["--frames", "1-4", "--", GATED];
    farm.site.touch("go-1");
    assert_eq!(farm.submit(&[&["--detach"], &job[..]].concat()).code, Some(0));
    wait_until("the second frame", || ran(&farm) == "1 2");
    let resume = [&["--resume"], &job[..]].concat();
    assert_has(&farm.submit(&resume).err, "echo is running already, with frames 1-4");
    farm.ask(&["cancel", "echo"]);

    let mut submitter = farm.submission(&resume).spawn().unwrap();
    wait_until("the second frame again", || ran(&farm) == "1 2 2");
    farm.site.touch("go-2");
    wait_until("the third frame", || ran(&farm) == "1 2 2 3");
    submitter.kill().unwrap();
    submitter.wait().unwrap();
    let last = farm.submission(&resume).spawn().unwrap();
    wait_until("the third frame again", || ran(&farm) == "1 2 2 3 3");
    farm.site.touch("go");
    assert_has(
        &Finished::from(last.wait_with_output().unwrap()).err,
        "2 of 4 frames passed before",
    );
    assert_eq!((farm.submit(&resume).code, &*ran(&farm)), (Some(0), "1 2 2 3 3 4"));
}

fn a_job_whose_submitter_dies_with_the_stub_is_cancelled(setup: Setup) {
    let mut farm = Farm::start(setup, &[&[]]);
    let mut submitter = farm.submission(&["--", "sleep", "600"]).spawn().unwrap();
    wait_until("the frame", || farm.sleepers() == 1);
    farm.crash_stub();
    submitter.kill().unwrap();
    submitter.wait().unwrap();
    farm.start_stub(&[]);
    farm.wait_for_stub_to_say("sleep is over");
    assert_has(&farm.ask(&["jobs"]).out, "cancelled");
    assert_eq!(farm.sleepers(), 0);
}

fn an_ended_job_gives_each_failures_cause_and_host(setup: Setup) {
    let mut farm = Farm::start(setup, &[&[]]);
    let text = "case #IFRAME# in 2) echo no texture; exit 7;; 3) sleep 600;; esac";
    let flags =
        ["--name", "shot", "--frames", "1-3", "--retries", "0", "--timeout", "3s", "--", text];
    farm.submit(&flags);
    farm.wait_for_stub_to_say("shot 2 failed on");
    farm.crash_stub();
    farm.start_stub(&[]);

    let followed = farm.ask(&["follow", "shot"]);
    let host = format!("host: {}", farm.agents[0].address);
    for part in
        ["frame 2, attempt 1: status 7", "] no texture", "frame_timed_out", &host, "Left: 2-3"]
    {
        assert_has(&followed.out, part);
    }
    assert!(followed.code == Some(1) && !followed.out.contains("in 0."), "{followed:?}");
    let statuses = columns(&farm.ask(&["follow", "shot", "--json"]), &["exit_status"]);
    assert_eq!(statuses, json!([[0], [7], [1]]));
}

fn a_damaged_record_costs_only_itself(setup: Setup) {
    let mut farm = Farm::start(setup, &[&["--cores", "1"]]);
    farm.site.touch("go-1");
    farm.site.touch("go-2");
    let id = farm.submit(&["--detach", "--frames", "1-4", "--", GATED]).out;
    wait_until("the third frame", || ran(&farm) == "1 2 3");
    farm.crash_stub();
    let file = farm.site.path(&format!("stub/jobs/{}.jsonl", id.trim()));
    let damaged = fs::read_to_string(&file).unwrap().replacen("{\"judged\"", "\0\0", 1);
    fs::write(&file, damaged + "\n{\"booked\":{\"ke").unwrap();
    fs::write(farm.site.path("stub/jobs/other.jsonl"), "\0\0\0").unwrap();

    farm.start_stub(&[]);
    farm.site.touch("go");
    assert_has(&farm.ask(&["follow", "echo"]).out, "4 of 4 frames succeeded");
    assert_eq!(ran(&farm), "1 2 3 4");
    assert!(farm.site.path("stub/jobs/other.damaged").exists());
}

fn a_stub_that_cannot_store_says_so_and_goes_on_when_it_can(setup: Setup) {
    let farm = Farm::start(setup, &[&["--cores", "2"]]);
    farm.submit(&["--detach", "--name", "other", "--", "sleep", "600"]);
    farm.submit(&["--detach", "--frames", "1-3", "--", GATED]);
    wait_until("both frames", || ran(&farm) == "1" && farm.sleepers() == 1);
    let [jobs, away] = ["stub/jobs", "stub/away"].map(|name| farm.site.path(name));
    fs::rename(&jobs, &away).unwrap();
    // Or the stub would make the folder again.
    fs::write(&jobs, "").unwrap();
    farm.site.touch("go");
    wait_until("the reason", || farm.ask(&["jobs"]).out.contains("The stub can store nothing"));
    farm.ask(&["cancel", "other"]);
    wait_until("the kill, which waits for no disk", || farm.sleepers() == 0);
    assert_eq!(ran(&farm), "1");

    // In one step, for the same reason.
    let link = farm.site.path("stub/link");
    std::os::unix::fs::symlink(&away, &link).unwrap();
    fs::rename(&link, &jobs).unwrap();
    assert_has(&farm.ask(&["follow", "echo"]).out, "3 of 3 frames succeeded");
}

fn a_job_that_cannot_start_says_why(setup: Setup) {
    let mut farm = Farm::start(setup, &[]);
    let mut submitter = farm.submission(&["--", "true"]);
    let submitter =
        submitter.stderr(File::create(farm.site.path("told")).unwrap()).spawn().unwrap();
    wait_until("the first reason", || farm.site.read("told").contains("is waiting for 1 agent"));

    let check = format!("echo no licence; test -e {}", farm.site.path("mended").display());
    let check = ["--health-check", &check, "--health-check-interval", "1s"];
    let held = format!("Agent {} takes no frames", farm.add_agent(farm.address, &check).address);
    wait_until("the second", || {
        farm.site.read("told").contains(&format!("No frame can start. {held}"))
    });
    assert_has(&farm.ask(&["jobs"]).out, &held);
    farm.site.touch("mended");
    assert!(submitter.wait_with_output().unwrap().status.success());
}

fn a_dead_agent_is_named_and_gets_no_frames(setup: Setup) {
    let mut farm = Farm::start(setup, &[&["--cores", "1"], &["--cores", "1"]]);
    assert_eq!(farm.submit(&["--", "true"]).code, Some(0));
    farm.agents[0].stop(Signal::SIGKILL);
    let dead = format!("Agent {} does not answer", farm.agents[0].address);
    farm.wait_for_stub_to_say(&dead);
    let job = farm.submit(&["--frames", "1-4", "--", "true"]);
    assert_has(&job.err, &dead);
    assert_has(&job.out, "4 of 4 frames succeeded");
}

/// It has a job that has ended, and one that was stopped with a frame of each fate.
fn the_first_format_opens_whole(setup: Setup) {
    let mut farm = Farm::without_agents(setup);
    fs::create_dir_all(farm.site.path("stub/jobs")).unwrap();
    for (name, text) in [
        ("format", "1\n"),
        ("jobs/ended.jsonl", include_str!("../../fixtures/stub/1/ended.jsonl")),
        ("jobs/live.jsonl", include_str!("../../fixtures/stub/1/live.jsonl")),
    ] {
        fs::write(farm.site.path("stub").join(name), text).unwrap();
    }
    farm.start_stub(&[]);
    let jobs = farm.ask(&["jobs", "--json"]).json();
    let counts =
        |at: usize| ["frames", "running", "succeeded", "failed"].map(|key| jobs[at][key].clone());
    assert_eq!(json!([counts(0), counts(1)]), json!([[2, 0, 1, 1], [12, 3, 5, 1]]));
    let attempts = columns(&farm.ask(&["follow", "ended", "--json"]), &["exit_status", "cause"]);
    assert_eq!(attempts, json!([[0, null], [1, "frame_timed_out"]]));
}
