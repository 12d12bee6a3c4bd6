//! What `run` and the stub do about frames that fail, and what they say.

use std::process::Stdio;

use serde_json::json;

use super::run::{attempts, columns};
use crate::{hog, rig::*};

crate::cases! {
    Once, Nothing:
        the_error_is_shown_once_and_a_hopeless_job_stops,
        the_summary_tells_twenty_kinds_of_failure,
        a_crash_shows_its_own_last_lines_and_not_its_reports,
        a_leak_raises_only_its_own_booking,
        what_a_retry_needed_is_given_to_the_frames_after_it,
        a_retry_gets_no_limit_that_nobody_asked_for,
        a_broken_host_fails_no_frame,
        a_frame_that_is_sent_a_signal_stays_dead;
}

fn the_error_is_shown_once_and_a_hopeless_job_stops(setup: Setup) {
    let site = Site::new(setup);
    let run = |flags: &[&str], command: &[&str]| {
        site.output(&[&["run", "--host-cores", "2"], flags, &["--"], command].concat())
    };
    for command in [&["blendr -f #IFRAME#"][..], &["blendr", "#IFRAME#"], &["$(mktemp -u)/blendr"]]
    {
        let run = run(&["--frames", "1-300"], command);
        assert_eq!(run.out.matches("not found").count(), 1, "{run:?}");
        assert!(run.out.lines().chain(run.err.lines()).count() < 40, "{run:?}");
        assert_has(&run.err, "Stopped early");
        assert_has(&run.out, "Left: 1-300 ");
    }

    let text = "echo loading; [ #IFRAME# = 12 ] || { echo no texture \\##IFRAME#; exit 3; }";
    let run = run(&["--frames", "1-12", "--keep-going", "--retries", "0"], &[text]);
    assert_eq!(run.out.matches("] no texture").count(), 1, "{run:?}");
    assert_has(&run.out, "1 of 12 frames succeeded, 11 failed");
    assert!(!run.out.contains("RenderQ") && !run.out.contains("CUE_"), "{run:?}");
}

fn the_summary_tells_twenty_kinds_of_failure(setup: Setup) {
    let run = Site::new(setup).output(&[
        "run",
        "--frames",
        "1-23",
        "--retries",
        "0",
        "--",
        "exit $((#IFRAME# + 40))",
    ]);
    assert_eq!(run.out.matches("  log: ").count(), 20, "{run:?}");
    assert_has(&run.out, "Failed in other ways: 3 attempts.");
}

fn a_crash_shows_its_own_last_lines_and_not_its_reports(setup: Setup) {
    let text = "for n in 1 2; do yes '' | head -n 20000 > $TMPDIR/$n.crash.txt; done; \
                echo last words; kill -SEGV $$";
    let site = Site::new(setup);
    let run = site.output(&["run", "--retries", "0", "--name", "job", "--", text]);
    assert!(site.read("framewarden-logs/job.0001-render.rqlog").len() > 64 << 10);
    assert_has(&run.out, "] last words\n\n");
}

fn a_leak_raises_only_its_own_booking(setup: Setup) {
    let site = Site::new(setup);
    let text =
        format!("[ #IFRAME# != 1 ] || exec {}; echo $CUE_MEMORY >> booked", hog::hold(300, 600.0));
    let flags =
        ["run", "--frames", "1-4", "--memory", "32M", "--host-memory", "128M", "--host-cores", "1"];
    let run = site.output(&[&flags[..], &["--", &text]].concat());
    assert_eq!(site.read("booked"), "32768\n".repeat(3), "{run:?}");
    assert_has(&run.out, "3 of 4 frames succeeded");
    assert_has(&run.out, "Next time, ask for");
}

fn what_a_retry_needed_is_given_to_the_frames_after_it(setup: Setup) {
    let site = Site::new(setup);
    let text = format!("echo $CUE_MEMORY >> booked; exec {}", hog::hold(40, 0.3));
    let flags = ["run", "--frames", "1-2", "--memory", "32M", "--host-cores", "1", "--"];
    let run = site.output(&[&flags[..], &[&text]].concat());
    assert_has(&run.out, "2 of 2 frames succeeded, 1 retried");
    let booked: Vec<u32> = site.read("booked").lines().map(|kib| kib.parse().unwrap()).collect();
    assert!(
        booked[..2] == [32 << 10, 64 << 10] && (40 << 10..=64 << 10).contains(&booked[2]),
        "{booked:?}"
    );
}

fn a_retry_gets_no_limit_that_nobody_asked_for(setup: Setup) {
    let text = format!(
        "[ -e again ] || {{ touch again; exit 33; }}; [ $CUE_MEMORY = 0 ] && {}",
        hog::hold(150, 1.0)
    );
    let run = Site::new(setup).output(&["run", "--json", "--", &text]);
    assert_has(&run.err, "retrying with 32 MiB");
    assert_eq!(columns(&run, &["exit_status"]), json!([[33], [0]]));
}

fn a_broken_host_fails_no_frame(setup: Setup) {
    let farm = Farm::start(setup, &[&["--cores", "1"], &["--cores", "1", "--set-env", "BROKEN=1"]]);
    // The sound host is busy until the other has had every chance.
    let text = format!("[ -z $BROKEN ] || {{ echo >> broken; exit 2; }}; {}", await_file("go"));
    let job = farm.submission(&["--frames", "1-20", "--json", "--", &text]).spawn().unwrap();
    wait_until("three failures", || farm.site.read("broken").len() >= 3);
    farm.site.touch("go");
    let job = Finished::from(job.wait_with_output().unwrap());
    assert_eq!((job.code, attempts(&job).len()), (Some(0), 23), "{job:?}");
    assert_has(&job.err, "fails frame after frame");
}

fn a_frame_that_is_sent_a_signal_stays_dead(setup: Setup) {
    let site = Site::new(setup);
    let run = site
        .command(&["run", "--json", "--", "sleep", "600"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_for("the frame", || site.running("sleep 600").pop()).signal(Signal::SIGTERM);
    let run = Finished::from(run.wait_with_output().unwrap());
    assert_eq!(columns(&run, &["exit_status", "exit_signal"]), json!([[1, 15]]));
}
