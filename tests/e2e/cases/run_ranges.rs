//! Getting through a range with `run`: chunks, output files, and resuming.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
};

use serde_json::json;

use super::run::{attempts, columns};
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_chunk_spans_a_gap_only_for_a_command_that_can_tell,
        a_frame_that_writes_no_file_has_failed,
        a_job_resumes_after_an_interrupt_a_crash_and_a_failure, a_resume_goes_by_what_really_ran,
        a_chunk_is_retried_from_the_frame_that_failed, a_stopped_chunk_resumes_from_what_it_lacks,
        a_renderer_that_skips_images_passes_on_a_retry, an_image_that_is_cut_short_is_no_success,
        a_second_run_is_refused_or_keeps_its_own_logs, the_clock_ticks_while_a_frame_runs;
}

fn a_chunk_spans_a_gap_only_for_a_command_that_can_tell(setup: Setup) {
    let site = Site::new(setup);
    let flags = ["run", "--host-cores", "1", "--chunk", "3", "--frames", "1-4,7-11x2", "--"];
    for text in ["echo #FRAME_START#-#FRAME_END#/$CUE_CHUNK >> ends", "echo #FRAMESPEC# >> specs"] {
        assert_has(&site.output(&[&flags[..], &[text]].concat()).out, "7 of 7 frames succeeded");
    }
    assert_eq!(site.read("ends"), "1-3/3\n4-4/1\n7-7/1\n9-9/1\n11-11/1\n");
    assert_eq!(site.read("specs"), "1-3\n4,7,9\n11\n");
}

fn a_frame_that_writes_no_file_has_failed(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("out.0003"), "from an earlier run").unwrap();
    let text = "case #IFRAME# in 1) echo x > out.0001;; 2) echo Traceback;; 4) : > out.0004;; esac";
    let flags = ["run", "--json", "--frames", "1-4", "--retries", "0", "--output", "out.#ZFRAME#"];
    let run = site.output(&[&flags[..], &["--", text]].concat());
    let missing = json!([1, "output_missing"]);
    assert_eq!(
        columns(&run, &["exit_status", "cause"]),
        json!([[0, null], missing, missing, missing])
    );
    for part in ["] Traceback", "still the old file", "it is empty", "Left: 2-4"] {
        assert_has(&run.err, part);
    }
}

fn a_job_resumes_after_an_interrupt_a_crash_and_a_failure(setup: Setup) {
    let site = Site::new(setup);
    let text = "[ -e stall-#IFRAME# ] && sleep 600; [ -e fail-#IFRAME# ] && exit 1; \
                for n in $(seq #FRAME_START# #FRAME_END#); do echo $n | tee -a made > $n.png; done";
    let flags = [
        "run",
        "--frames",
        "1-10",
        "--chunk",
        "2",
        "--host-cores",
        "1",
        "--output",
        "#IFRAME#.png",
    ];
    let resume = [&flags[..], &["--resume", "--", text]].concat();
    for (stall, signal) in [("stall-3", Signal::SIGINT), ("stall-7", Signal::SIGKILL)] {
        site.touch(stall);
        let run = site.command(&resume).stdout(Stdio::piped()).spawn().unwrap();
        wait_until("the stall", || site.running("sleep 600").len() == 1);
        Process::signal_pid(run.id(), signal);
        let run = Finished::from(run.wait_with_output().unwrap());
        assert_eq!(run.out.contains("Left: 3-10 "), signal == Signal::SIGINT, "{run:?}");
        wait_until("nothing to be left", || site.processes().is_empty());
        fs::remove_file(site.path(stall)).unwrap();
    }
    site.touch("fail-7");
    assert_has(&site.output(&resume).out, "Left: 7 ");
    fs::remove_file(site.path("fail-7")).unwrap();
    assert_eq!([(); 2].map(|()| site.output(&resume).code), [Some(0); 2]);
    let made = || site.read("made").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(made(), "1 2 3 4 5 6 8 9 10 7");

    fs::remove_file(site.path("5.png")).unwrap();
    site.output(&resume);
    assert_eq!(made(), "1 2 3 4 5 6 8 9 10 7 5");
    let other = site.output(&[&flags[..], &["--resume", "--", &format!("{text}; true")]].concat());
    assert_has(&other.out, "10 of 10 frames succeeded");
}

fn a_resume_goes_by_what_really_ran(setup: Setup) {
    let site = Site::new(setup);
    let ask = |words: &[&str], scene: &str| {
        let mut command = site.command(&[words, &["--", "echo $SCENE >> made"]].concat());
        command.env("SCENE", scene).output().unwrap().status.success()
    };
    assert!(ask(&["run"], "a"));
    assert!(!ask(&["submit", "--stub", &fresh_address().to_string()], "a"));
    assert!(ask(&["run", "--resume"], "a") && ask(&["run", "--resume"], "b"));
    assert_eq!(site.read("made"), "a\nb\n");
}

/// A chunk's renderer, which runs `before` ahead of each frame `$n` and skips it if that fails.
fn render(site: &Site, flags: &[&str], before: &str) -> Command {
    let text = format!(
        "for n in $(seq #FRAME_START# #FRAME_END#); do {before} || continue; echo $n >> made; \
         printf '{PNG_START} pixels IEND\\256B`\\202' > $n.png; done"
    );
    let job = ["run", "--frames", "7-12", "--chunk", "6", "--output", "#IFRAME#.png"];
    let mut command = site.command(&[&job, flags, &["--", &text]].concat());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// As `printf` takes it.
const PNG_START: &str = r"\211PNG\r\n\032\n";

fn made(site: &Site) -> String {
    site.read("made").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn a_chunk_is_retried_from_the_frame_that_failed(setup: Setup) {
    let site = Site::new(setup);
    let run = Finished::from(render(&site, &["--json"], "[ $n != 9 ] || exit 3").output().unwrap());
    assert_eq!(
        columns(&run, &["frames", "frames_passed", "at_frame"]),
        json!([["7-12", "7-8", 9], ["9-12", null, 9], ["10-12", "10-12", null]])
    );
    for part in
        ["frame 9 (of 9-12), attempt 2: status 3", "5 of 6 frames succeeded, 1 failed", "Left: 9 "]
    {
        assert_has(&run.err, part);
    }
    assert_eq!(made(&site), "7 8 10 11 12");
}

fn a_stopped_chunk_resumes_from_what_it_lacks(setup: Setup) {
    let site = Site::new(setup);
    let stall = format!("[ ! -e stall-$n ] || {{ printf '{PNG_START} pix' > $n.png; sleep 600; }}");
    for (stall_at, signal) in [("stall-9", Signal::SIGINT), ("stall-11", Signal::SIGKILL)] {
        site.touch(stall_at);
        let run = render(&site, &["--resume"], &stall).spawn().unwrap();
        wait_until("the stall", || site.running("sleep 600").len() == 1);
        Process::signal_pid(run.id(), signal);
        let run = Finished::from(run.wait_with_output().unwrap());
        if signal == Signal::SIGINT {
            assert_has(&run.out, "2 of 6 frames succeeded, 4 unfinished, in");
            assert!(
                run.out.contains("Left: 9-12 ") && !format!("{run:?}").contains("FAILED"),
                "{run:?}"
            );
        }
        wait_until("nothing to be left", || site.processes().is_empty());
        fs::remove_file(site.path(stall_at)).unwrap();
    }
    assert!(render(&site, &["--resume"], &stall).output().unwrap().status.success());
    assert_eq!(made(&site), "7 8 9 10 11 12");
}

fn a_renderer_that_skips_images_passes_on_a_retry(setup: Setup) {
    let site = Site::new(setup);
    let skip = format!(
        "[ $n != 9 ] || [ -e once ] || {{ touch once; printf '{PNG_START}' > 9.png; exit 3; }}; [ ! -e $n.png ]"
    );
    let run = Finished::from(render(&site, &["--host-cores", "1"], &skip).output().unwrap());
    assert_has(&run.out, "6 of 6 frames succeeded");
    assert_eq!(made(&site), "7 8 10 11 12 9");
    assert!(site.path("9.png.partial").exists());
}

fn an_image_that_is_cut_short_is_no_success(setup: Setup) {
    let site = Site::new(setup);
    let cut = format!("[ $n != 9 ] || [ -e room ] || ! printf '{PNG_START} pix' > 9.png");
    let run =
        || Finished::from(render(&site, &["--resume", "--retries", "0"], &cut).output().unwrap());
    assert_has(&run().out, "9.png: it is cut short");
    site.touch("room");
    fs::write(site.path("7.png"), &fs::read(site.path("7.png")).unwrap()[..12]).unwrap();
    assert_has(&run().out, "2 of 2 frames succeeded");
}

fn a_second_run_is_refused_or_keeps_its_own_logs(setup: Setup) {
    let site = Site::new(setup);
    let run = |scene: &str, flags: &[&str]| {
        let text =
            format!("echo {scene} #IFRAME# | tee -a ran; until [ -e go ]; do sleep 0.05; done");
        let job = ["run", "--json", "--frames", "1-2", "--host-cores", "2"];
        let mut command = site.command(&[&job, flags, &["--", &text]].concat());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let both = ["forest", "desert"].map(|scene| (scene, run(scene, &[])));
    wait_until("four frames", || site.read("ran").lines().count() == 4);
    for flags in [&[][..], &["--resume"]] {
        let second = Finished::from(run("forest", flags).wait_with_output().unwrap());
        assert!(
            second.code == Some(1) && second.err.contains("echo is running already"),
            "{second:?}"
        );
    }
    site.touch("go");
    for (scene, run) in both {
        let attempts = attempts(&run.wait_with_output().unwrap().into());
        assert_eq!(attempts.len(), 2);
        for attempt in attempts {
            let log = fs::read_to_string(attempt["log"].as_str().unwrap()).unwrap();
            assert_has(&log, &format!("] {scene} {}", attempt["frame"]));
        }
    }
}

fn the_clock_ticks_while_a_frame_runs(setup: Setup) {
    let site = Site::new(setup);
    let mut command = site.command(&["run", "--", "sleep", "600"]);
    command.env("TERM", "xterm");
    let mut terminal = Terminal::run(command, 100, 24);
    wait_until("three times on the clock", || {
        let output = terminal.output();
        let times = output.split("running [").skip(1).filter_map(|rest| rest.split(']').next());
        times.collect::<BTreeSet<_>>().len() >= 3
    });
    terminal.press("\x03");
    assert_eq!(terminal.finish(), Some(130));
}
