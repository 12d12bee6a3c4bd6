//! `run` and what is around it: its terminal, its reader, its disks and its neighbours.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Stdio},
    thread,
    time::{Duration, SystemTime},
};

use serde_json::json;

use super::run::{attempts, columns};
use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        ctrl_z_pauses_the_frames_until_fg_or_bg;
    Once, Nothing:
        a_job_waits_for_its_reader_and_loses_no_line,
        a_second_signal_waits_for_neither_frames_nor_reader,
        output_that_cannot_be_written_fails_the_run,
        a_leftover_that_was_killed_is_named_once,
        what_was_done_for_frames_that_passed_is_told_once,
        another_runs_frames_are_warned_of,
        the_folder_of_a_run_that_died_at_its_start_is_removed;
    Once, Root:
        frames_wait_for_a_disk_that_a_neighbour_has_filled,
        a_log_that_was_cut_short_is_told,
        a_signal_ends_a_start_that_hangs;
}

fn start(site: &Site, args: &[&str]) -> Child {
    let mut run = site.command(&[&["run", "--json"], args].concat());
    run.stdout(Stdio::piped()).stderr(File::create(site.path("err")).unwrap()).spawn().unwrap()
}

fn ctrl_z_pauses_the_frames_until_fg_or_bg(setup: Setup) {
    let site = Site::new(setup);
    let mut shell = site.program(Path::new("bash"), &["--norc", "--noediting", "-i"]);
    shell.env("HISTFILE", "");
    let terminal = Terminal::run(shell, 200, 50);
    let ticks = || ["1", "2"].map(|frame| site.read(&format!("ticks{frame}")).len());
    let wait_for_ticks = || {
        let before = ticks();
        wait_until("both frames to tick", || ticks().iter().zip(before).all(|(n, old)| *n > old));
    };
    terminal.press(&format!(
        "{} run --frames 1-2 --host-cores 2 -- \
         'until [ -e end ]; do echo >> ticks#IFRAME#; sleep 0.02; done'\n",
        framewarden().display()
    ));
    for (earlier, go_on) in ["fg\n", "bg\n"].into_iter().enumerate() {
        wait_for_ticks();
        terminal.press("\x1a");
        wait_until("the shell", || terminal.output().matches("Stopped").count() > earlier);
        // No condition can show that nothing happens.
        thread::sleep(Duration::from_millis(300));
        let paused_at = ticks();
        thread::sleep(Duration::from_millis(500));
        assert_eq!(ticks(), paused_at);
        terminal.press(go_on);
    }
    wait_for_ticks();
    site.touch("end");
    wait_until("the summary", || terminal.output().contains("2 of 2 frames succeeded"));
    let log = site.read("framewarden-logs/until.0001-render.rqlog");
    assert_eq!(log.matches("user_request by the terminal: Ctrl-Z").count(), 2, "{log}");
}

fn a_job_waits_for_its_reader_and_loses_no_line(setup: Setup) {
    let site = Site::new(setup);
    let run = start(&site, &["--frames", "1-1700", "--host-cores", "4", "--", "echo >> ran"]);
    // One wait for each step, since all of them may take longer than a wait may.
    let ran = || site.read("ran").len();
    (1..=10).for_each(|step| wait_until("more frames", || ran() >= step * 100));
    let stopped_at = loop {
        let before = ran();
        thread::sleep(Duration::from_secs(1));
        if ran() == before && site.keepers().len() <= 1 {
            break before;
        }
    };
    assert!(stopped_at < 1700);
    let run = Finished::from(run.wait_with_output().unwrap());
    let each_once = (1..=1700).map(|frame| json!([frame, 0])).collect();
    assert_eq!((run.code, columns(&run, &["frame", "exit_status"])), (Some(0), each_once));
}

fn a_second_signal_waits_for_neither_frames_nor_reader(setup: Setup) {
    let site = Site::new(setup);
    let pipe = Pipe::new();
    pipe.fill();
    let text = "trap 'touch told' TERM; touch ready; while :; do sleep 0.1; done";
    let mut run = site.command(&["run", "--kill-grace", "10m", "--", text]);
    let mut run = run.stdout(pipe.writer()).stderr(pipe.writer()).spawn().unwrap();
    for file in ["ready", "told"] {
        wait_until(file, || site.path(file).exists());
        Process::signal_pid(run.id(), Signal::SIGINT);
    }
    assert_eq!(wait_for("the run to exit", || run.try_wait().unwrap()).code(), Some(130));
}

fn output_that_cannot_be_written_fails_the_run(setup: Setup) {
    let site = Site::new(setup);
    let full = File::options().write(true).open("/dev/full").unwrap();
    let run = site.command(&["run", "--json", "--", "true"]).stdout(full).output().unwrap();
    let run = Finished::from(run);
    assert_eq!(run.code, Some(1));
    assert_has(&run.err, "1 of 1 frame succeeded");
    assert_has(&run.err, "cannot write to standard output");
}

fn a_leftover_that_was_killed_is_named_once(setup: Setup) {
    let text = "setsid sleep 600 < /dev/null > /dev/null 2>&1 & sleep 0.2";
    let flags = ["run", "--json", "--frames", "1-3", "--host-cores", "3", "--", text];
    let run = Site::new(setup).output(&flags);
    assert_eq!((run.code, run.err.matches("outlived").count()), (Some(0), 1), "{run:?}");
    assert_has(&run.err, "frames 1-3: sleep outlived the command, and was killed");
    for attempt in attempts(&run) {
        assert_eq!(attempt["leftovers"][0]["name"], "sleep");
    }
}

fn what_was_done_for_frames_that_passed_is_told_once(setup: Setup) {
    let site = Site::new(setup);
    std::os::unix::fs::symlink("/bin/sh", site.path("hserver")).unwrap();
    let text =
        "setsid ./hserver -c 'touch up#IFRAME#; sleep 600; :' < /dev/null > /dev/null 2>&1 &";
    let text = format!("{text} {}", await_file("up#IFRAME#"));
    let run = site.output(&["run", "--json", "--frames", "1-2", "--host-cores", "2", "--", &text]);
    let notes = columns(&run, &["notes"]);
    [0, 1].iter().for_each(|at| assert_has(&notes[at].to_string(), "hserver"));
    let told: Vec<_> = run.err.lines().filter(|line| line.contains("hserver")).collect();
    assert!(matches!(told[..], [line] if line.starts_with("frames 1-2: ")), "{run:?}");
}

fn another_runs_frames_are_warned_of(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    rig.sleeping("sleep 600");
    let run = start(&rig.site, &["--", &await_file("end")]);
    wait_until("the warning", || rig.site.read("err").contains("shares its cores and memory"));
    rig.site.touch("end");
    assert!(run.wait_with_output().unwrap().status.success());
}

fn the_folder_of_a_run_that_died_at_its_start_is_removed(setup: Setup) {
    let site = Site::new(setup);
    let folders = [("old", 3600), ("starting", 0)].map(|(name, age)| {
        let folder = site.path(&format!("framewarden-run-{name}"));
        fs::create_dir(&folder).unwrap();
        let made = SystemTime::now() - Duration::from_secs(age);
        File::open(&folder).unwrap().set_modified(made).unwrap();
        folder
    });
    assert_eq!(site.output(&["run", "--", "true"]).code, Some(0));
    assert_eq!(folders.map(|folder| folder.exists()), [false, true]);
}

fn frames_wait_for_a_disk_that_a_neighbour_has_filled(setup: Setup) {
    // The disk has the state and the temporary directories, or else the logs.
    for (temp_dir, log_dir) in [("disk", "logs"), (".", "disk")] {
        let site = Site::new(setup);
        let disk = Disk::of_few_files(&site, "disk");
        disk.allow_files(200);
        let text = format!(
            "case #IFRAME# in \
             1) {}; until [ -e enough ]; do touch disk/ballast$((n += 1)) || touch full; done; \
                rm disk/ballast*;; \
             2) touch second; {};; esac 2> /dev/null",
            await_file("second"),
            await_file("full"),
        );
        let flags = ["--frames", "1-6", "--host-cores", "2", "--log-dir", log_dir, "--", &text];
        let mut run = site.command(&[&["run", "--json", "--retries", "0"], &flags[..]].concat());
        run.env("TMPDIR", site.path(temp_dir)).stdout(Stdio::piped());
        let run = run.stderr(File::create(site.path("err")).unwrap()).spawn().unwrap();
        wait_until("a launch to fail", || site.read("err").contains("No space left"));
        site.touch("enough");
        let run = Finished::from(run.wait_with_output().unwrap());
        assert_eq!(columns(&run, &["exit_status"]), json!(vec![[0]; 6]), "{}", site.read("err"));
    }
}

fn a_log_that_was_cut_short_is_told(setup: Setup) {
    let site = Site::new(setup);
    let _disk = Disk::small(&site, "disk");
    let run = site.output(&["run", "--json", "--log-dir", "disk", "--", "seq 200000"]);
    assert_has(&run.err, "frame 1: the log is incomplete: ");
    assert_has(attempts(&run)[0]["log_error"].as_str().unwrap(), "No space left");
}

fn a_signal_ends_a_start_that_hangs(setup: Setup) {
    let site = Site::new(setup);
    let _share = DeadShare::new(&site, "share");
    let (listen, state) = (fresh_address().to_string(), site.path("share/state"));
    let flags = ["serve", "--scheduler", "none", "--listen", &listen, "--state-dir"];
    let mut serve = site.command(&flags).arg(state).stderr(Stdio::null()).spawn().unwrap();
    let threads = format!("/proc/{}/task", serve.id());
    wait_until("it to catch signals", || {
        let mut threads = fs::read_dir(&threads).unwrap().flatten();
        threads.any(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"signals\n"))
    });
    Process::signal_pid(serve.id(), Signal::SIGTERM);
    assert_eq!(wait_for("it to exit", || serve.try_wait().unwrap()).code(), Some(0));
}
