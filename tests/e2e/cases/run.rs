//! `framewarden run` and `framewarden stub`.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        #[cfg(unix)] the_demo_is_killed_for_memory_and_passes_on_retry,
        #[cfg(unix)] no_signal_leaves_a_process_behind,
        #[cfg(unix)] the_next_run_clears_up_after_one_that_died_with_its_keepers;
    Once, Nothing:
        #[cfg(unix)] arguments_reach_the_program_as_they_are,
        #[cfg(unix)] a_failure_is_retried_and_then_summarised,
        a_frame_that_cannot_fit_fails_with_that_reason,
        #[cfg(unix)] timeouts_kill_with_their_own_causes,
        a_bad_job_is_refused_with_the_reason,
        #[cfg(unix)] frames_get_the_callers_variables_and_the_jobs_win,
        #[cfg(unix)] a_job_file_means_what_it_seems_to,
        #[cfg(unix)] the_commands_about_frames_find_the_callers_run,
        #[cfg(unix)] a_stubs_jobs_are_listed_followed_and_cancelled_by_name,
        #[cfg(unix)] the_stub_serves_agents_started_separately;
}

pub(super) fn attempts(finished: &Finished) -> Vec<Value> {
    finished.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each attempt's values for `keys`, in order of frame and attempt.
pub(super) fn columns(finished: &Finished, keys: &[&str]) -> Value {
    let mut attempts = attempts(finished);
    attempts.sort_by_key(|line| (line["frame"].as_i64(), line["attempt"].as_i64()));
    attempts
        .iter()
        .map(|line| keys.iter().map(|key| line[key].clone()).collect::<Value>())
        .collect()
}

fn log_of(attempt: &Value) -> String {
    fs::read_to_string(attempt["log"].as_str().unwrap()).unwrap()
}

#[cfg(unix)]
fn the_demo_is_killed_for_memory_and_passes_on_retry(setup: Setup) {
    let site = Site::new(setup);
    // An emulated guest needs longer than the demo's second to fill the memory.
    let demo = include_str!("../../../docs/examples/demo.toml")
        .replace("| sleep 1", "| { head -c 1; sleep 0.5; }");
    fs::write(site.path("demo.toml"), demo).unwrap();
    let run = site.output(&["run", "demo.toml", "--log-dir", "logs", "--json"]);
    assert_eq!(run.code, Some(0), "{run:?}");
    assert_eq!(
        columns(&run, &["frame", "attempt", "exit_status", "exit_signal", "cause"]),
        json!([
            [1, 1, 0, 0, null],
            [2, 1, 0, 0, null],
            [3, 1, 33, 9, "frame_overboard"],
            [3, 2, 0, 0, null],
            [4, 1, 0, 0, null]
        ])
    );
    for attempt in attempts(&run) {
        assert_has(&log_of(&attempt), &format!("exitStatus          {}\n", attempt["exit_status"]));
        assert!(
            attempt["max_rss_kib"].as_i64() > Some(12 * MIB)
                && attempt["seconds"].as_f64() > Some(0.0),
            "{attempt}"
        );
    }
    assert_has(&run.err, "retrying with 128 MiB");
    assert_eq!(
        (site.processes().len(), site.sandbox.iter().flat_map(Sandbox::cgroups).count()),
        (0, 0)
    );
}

#[cfg(unix)]
fn no_signal_leaves_a_process_behind(setup: Setup) {
    for (signal, code) in
        [(Signal::SIGINT, Some(130)), (Signal::SIGTERM, Some(143)), (Signal::SIGKILL, None)]
    {
        let site = Site::new(setup);
        let args = [
            "run",
            "--frames",
            "1-9",
            "--host-cores",
            "2",
            "--json",
            "--",
            "(setsid sleep 600 &); sleep 600",
        ];
        let run =
            site.command(&args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("two frames", || site.running("sleep 600").len() == 4);
        Process::signal_pid(run.id(), signal);
        let run = Finished::from(run.wait_with_output().unwrap());
        assert_eq!(run.code, code, "{run:?}");
        if code.is_some() {
            assert_eq!(columns(&run, &["cause"]), json!([["user_request"], ["user_request"]]));
            assert_eq!(site.processes().len(), 0);
        }
        wait_until("nothing to be left", || {
            site.processes().is_empty() && site.frame_cgroups().is_empty()
        });
    }
}

#[cfg(unix)]
fn the_next_run_clears_up_after_one_that_died_with_its_keepers(setup: Setup) {
    let site = Site::new(setup);
    let mut run =
        site.command(&["run", "--", "sleep 600 & wait"]).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the frame", || site.running("sleep 600").len() == 1);
    Process::signal_pid(run.id(), Signal::SIGSTOP);
    site.keepers()[0].signal(Signal::SIGKILL);
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(site.output(&["run", "--", "true"]).code, Some(0));
    assert_eq!((site.processes().len(), site.frame_cgroups().len()), (0, 0));
}

#[cfg(unix)]
fn arguments_reach_the_program_as_they_are(setup: Setup) {
    let site = Site::new(setup);
    let words = ["a  b", "$HOME", "it's", "*", "", "é;\\", "f#ZFRAME#"];
    let run = site.output(
        &[&["run", "--frames", "7", "--json", "--", "printf", "<%s>"], &words[..]].concat(),
    );
    assert_has(&log_of(&attempts(&run)[0]), "] <a  b><$HOME><it's><*><><é;\\><f0007>\n");

    let text = "echo \"$CUE_IFRAME $A [$AGENT_SECRET] ${TMPDIR%/*/*}\" >> out";
    assert_eq!(
        site.output(&[
            "run",
            "--frames",
            "-1-3x4",
            "--host-cores",
            "1",
            "--clean-env",
            "--env",
            "A=b=c",
            "--",
            text
        ])
        .code,
        Some(0)
    );
    assert_eq!(site.read("out"), format!("-1 b=c [] {0}\n3 b=c [] {0}\n", site.dir().display()));
}

#[cfg(unix)]
fn a_failure_is_retried_and_then_summarised(setup: Setup) {
    let site = Site::new(setup);
    let run =
        site.output(&["run", "--frames", "1-2", "--name", "shot", "--", "exit $((#IFRAME# - 1))"]);
    assert_eq!(run.code, Some(1));
    for part in [
        "frame 2, attempt 1: status 1",
        "shot.0002-render.rqlog.1\n",
        "FAILED: no retries are left",
        "1 of 2 frames succeeded, 1 failed, 1 retried",
    ] {
        assert_has(&run.out, part);
    }
}

fn a_frame_that_cannot_fit_fails_with_that_reason(setup: Setup) {
    let site = Site::new(setup);
    let run = site.output(&[
        "run",
        "--memory",
        "32M",
        "--host-memory",
        "100M",
        "--json",
        "--",
        &hog::hold(200, 600.0),
    ]);
    assert_eq!((run.code, columns(&run, &["exit_status"])), (Some(1), json!([[33], [33], [33]])));
    assert_has(&run.err, "does not fit in 100 MiB");

    for flags in [["--memory", "2G", "--host-memory", "1G"], ["--cores", "3", "--host-cores", "2"]]
    {
        let run = site.output(&[&["run", "--frames", "1-5"], &flags[..], &["--", "true"]].concat());
        assert_eq!(run.code, Some(1));
        assert_has(&run.out, "5 frames FAILED");
        assert_has(&run.out, "does not fit on any host");
    }
}

#[cfg(unix)]
fn timeouts_kill_with_their_own_causes(setup: Setup) {
    let site = Site::new(setup);
    let run = site.output(&["run", "--timeout", "300ms", "--json", "--", "sleep", "600"]);
    assert_eq!(
        (run.code, columns(&run, &["exit_status", "cause"])),
        (Some(1), json!([[1, "frame_timed_out"]]))
    );

    // The talkative frame goes on until the silent one has been killed.
    let text = "[ #IFRAME# = 1 ] && sleep 600; until grep -qs ^killCause framewarden-logs/*0001*; do echo; sleep 0.1; done";
    let run = site.output(&[
        "run",
        "--frames",
        "1-2",
        "--host-cores",
        "2",
        "--llu-timeout",
        "2s",
        "--json",
        "--",
        text,
    ]);
    assert_eq!(
        columns(&run, &["exit_status", "cause"]),
        json!([[1, "frame_llu_timed_out"], [0, null]])
    );
}

fn a_bad_job_is_refused_with_the_reason(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("typo.toml"), "command = 'true'\nframe = '1-3'\n").unwrap();
    fs::write(site.path("range.toml"), "command = 'true'\nframes = '5-1x2'\n").unwrap();
    fs::write(site.path("below.toml"), "command = 'true'\n[env]\nA = 'b'\nmemory = '1G'\n")
        .unwrap();
    fs::write(site.path("scene.blend"), b"BLENDER\0\xff").unwrap();
    fs::File::create(site.path("large.blend")).unwrap().set_len(2 << 20).unwrap();
    for (args, why) in [
        (&["typo.toml"][..], "typo.toml, line 2: unknown key \"frame\"; did you mean \"frames\"?"),
        (&["range.toml"], "a step of 2 never gets from 5 to 1"),
        (&["below.toml"], "below.toml, line 4: memory stands below [env]"),
        (&["scene.blend"], "scene.blend is taken for a job file"),
        (&["large.blend"], "larger than 1 MiB"),
        (&["--frames", "1:24", "--", "true"], "write 1-24"),
        (&["--log-dir", "$HOME/logs", "--", "true"], "only ~/ is filled in"),
        (&["--log-dir", "logs/$AGENT_SECRET", "--", "true"], "only ~/ is filled in"),
        (&["--log-dir", "logs/#JOB#", "--", "true"], "tokens are not filled in in log-dir"),
        (&["--env", "A = 1", "--", "true"], "no space around the name"),
        (&["--chunk", "4", "--", "echo #IFRAME#"], "only the first frame of each chunk"),
        (&["--frames", "1-2", "--output", "a.####.exr", "--", "true"], "must have #ZFRAME#"),
        (&["absent.toml"], "cannot read absent.toml"),
        (&["--frames", "1"], "the job has no command"),
        (&["--memory", "lots", "--", "true"], "expected a size"),
        (&["--name", "../up", "--", "true"], "part of its logs' file names"),
        (&["--log-dir", "typo.toml/logs", "--", "true"], "cannot write logs in"),
        (&["--directory", "absent", "--", "true"], "is not a directory"),
        (&["--directory", "\x1b[2J", "--", "true"], "\\u{1b}[2J is not a directory"),
        (&["--user", "stranger", "--", "true"], "the job names user stranger"),
    ] {
        let run = site.output(&[&["run"], args].concat());
        assert_ne!(run.code, Some(0));
        assert_has(&run.err, why);
    }
}

#[cfg(unix)]
fn the_stub_serves_agents_started_separately(setup: Setup) {
    let site = Site::new(setup);
    let address = fresh_address();
    let job = format!(
        "frames = '1-4'\nmemory = '32M'\nuser = '{}'\ncommand = '''echo $jobhost >> hosts; [ #IFRAME# != 4 ] || {}'''\n",
        ALICE.name,
        hog::hold(45, 2.0),
    );
    fs::write(site.path("job.toml"), job).unwrap();
    let agents = ["a", "b"].map(|name| {
        let mut agent = Agent::new(&site, name, address, &["--cores", "1"]);
        agent.start(&site);
        agent
    });
    let stub = site.output(&[
        "stub",
        "job.toml",
        "--listen",
        &address.to_string(),
        "--agents",
        "2",
        "--json",
    ]);
    assert_eq!(stub.code, Some(0), "{stub:?}");
    assert_eq!(
        columns(&stub, &["frame", "exit_status"]),
        json!([[1, 0], [2, 0], [3, 0], [4, 33], [4, 0]])
    );
    for agent in &agents {
        assert!(site.read("hosts").lines().any(|host| host == agent.address.ip().to_string()));
        wait_until("the last acknowledgement", || {
            agent.client().own_host().undelivered_reports == 0
        });
    }
}

#[cfg(unix)]
fn frames_get_the_callers_variables_and_the_jobs_win(setup: Setup) {
    let site = Site::new(setup);
    fs::create_dir(site.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/echo", site.path("bin/false")).unwrap();
    let path = format!("PATH={}:$PATH", site.path("bin").display());
    let run = site.output(&["run", "--json", "--env", &path, "--", "false", "from the job's PATH"]);
    assert_has(&log_of(&attempts(&run)[0]), "] from the job's PATH");

    let text = "echo $OCIO $CUE_SHOW $CUE_SHOT $shot > out";
    let mut run = site.command(&["run", "--json", "--name", "sh010", "--", text]);
    let run = Finished::from(run.env("OCIO", "/private.ocio").output().unwrap());
    assert_eq!(site.read("out"), "/private.ocio local sh010 sh010\n");
    assert!(!log_of(&attempts(&run)[0]).contains("private.ocio"));

    fs::write(site.path("job.toml"), "command = ['env', '--']\nenv = { A = 'file', B = 'file' }")
        .unwrap();
    let mut run = site.command(&["run", "job.toml", "--json", "--env", "B=flag"]);
    let run = Finished::from(run.env("PWD", "/elsewhere").output().unwrap());
    let log = log_of(&attempts(&run)[0]);
    assert!(
        log.contains("] A=file") && log.contains("] B=flag") && !log.contains("] PWD="),
        "{log}"
    );

    let run = site.output(&["run", "--json", "--", "sh -c 'kill -INT $$'; exit $?"]);
    assert_eq!(columns(&run, &["exit_status"]), json!([[130]]));
}

#[cfg(unix)]
fn a_job_file_means_what_it_seems_to(setup: Setup) {
    let site = Site::new(setup);
    let job = "frames = '1-2'\nlog-dir = '~/logs'\ncommand = 'echo $name $LIB > out'\n\
               env = { name = 'mine', LIB = '~/lib:$LIB:${HOME}/more:$HIP/hda' }\n";
    fs::write(site.path("job.toml"), job).unwrap();
    let mut run = site.command(&["run", "job.toml"]);
    let run =
        Finished::from(run.env("HOME", site.path("home")).env("LIB", "/lib").output().unwrap());
    assert!(site.path("home/logs/job.0002-render.rqlog").exists() && !site.path("~").exists());
    let home = site.path("home").display().to_string();
    assert_eq!(site.read("out"), format!("mine {home}/lib:/lib:{home}/more:$HIP/hda\n"));
    assert_has(&run.err, "the command has no token");
}

#[cfg(unix)]
fn the_commands_about_frames_find_the_callers_run(setup: Setup) {
    let site = Site::new(setup);
    let mut run = site.command(&["run", "--json", "--name", "mine", "--", "echo hello; sleep 600"]);
    let run = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the frame", || site.running("sleep 600").len() == 1);
    assert_has(&site.output(&["ps"]).out, "mine.0001-render");
    wait_until("its log", || site.output(&["logs", "1"]).out.contains("] hello"));
    assert_eq!(site.output(&["kill", "1"]).code, Some(0));
    let run = Finished::from(run.wait_with_output().unwrap());
    assert_eq!((run.code, columns(&run, &["cause"])), (Some(1), json!([["user_request"]])));
}

#[cfg(unix)]
fn a_stubs_jobs_are_listed_followed_and_cancelled_by_name(setup: Setup) {
    let farm = Farm::start(setup, &[&["--cores", "3"]]);
    let ask = |args: &[&str]| farm.ask(args);
    let ids = ["one", "twin", "twin"]
        .map(|name| farm.submit(&["--detach", "--name", name, "--", "sleep 600"]).out);
    wait_until("three frames", || farm.sleepers() == 3);
    let listed = ask(&["jobs", "--json"]).json();
    assert_eq!([&listed[0]["name"], &listed[2]["id"]], ["one", ids[2].trim()]);
    assert_has(&ask(&["cancel", "twin"]).err, "2 jobs are named twin");
    assert_has(&ask(&["follow", "absent"]).err, "there is no job");
    assert_has(&farm.submit(&["--frames", "1-10000000", "--", "true"]).err, "frames at most");

    let follower = farm.command(&["follow", "one"]).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(ask(&["cancel", "one"]).code, Some(0));
    let followed = Finished::from(follower.wait_with_output().unwrap());
    assert_has(&followed.out, "0 of 1 frame succeeded, 1 unfinished");
    assert_has(&ask(&["jobs"]).out, "cancelled");
    assert_eq!((followed.code, farm.sleepers()), (Some(1), 2));
}
