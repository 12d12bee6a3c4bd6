//! Asking about a `run` that has ended, about chunks, and about several agents.
//!
//! These commands try the agent's usual port, so the cases have a network of their own.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Stdio},
};

use serde_json::{Value, json};

use crate::rig::*;

crate::cases! {
    Once, Root:
        every_question_is_answered_when_the_run_has_ended,
        a_resumed_run_answers_for_the_whole_job,
        a_run_that_was_killed_is_read_and_left_as_it_is,
        only_the_latest_few_runs_are_kept_and_an_agent_comes_first,
        top_goes_on_with_a_run_that_has_ended_and_with_the_next;
    Once, Nothing:
        a_running_chunk_is_shown_and_found_by_any_of_its_frames,
        ps_lists_the_frames_of_several_agents;
}

fn alone(setup: Setup, case: impl FnOnce(Site) + Send) {
    Network::alone().run(|| case(Site::new(setup)));
}

fn start(site: &Site, args: &[&str]) -> Child {
    let mut run = site.command(&[&["run"], args].concat());
    run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn column(listed: &Finished, key: &str) -> Value {
    listed.json().as_array().unwrap().iter().map(|frame| frame[key].clone()).collect()
}

fn state_dirs(site: &Site) -> Vec<PathBuf> {
    let paths = fs::read_dir(site.dir()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().contains("framewarden-run-")).collect()
}

fn every_question_is_answered_when_the_run_has_ended(setup: Setup) {
    alone(setup, |site| {
        assert_has(&site.output(&["ps"]).err, "cannot reach the agent");
        let text = "echo did #FRAMESPEC#; [ #IFRAME# = 1 ]";
        let flags = ["--frames", "1-6", "--chunk", "3", "--retries", "0", "--host-cores", "1"];
        site.output(&[&["run", "--name", "night"], &flags[..], &["--", text]].concat());

        let listed = site.output(&["ps"]);
        assert_has(&listed.err, "this is your run of night, which ended at ");
        assert!(
            listed.out.contains("night.0001-render") && listed.out.contains(" 4-6"),
            "{listed:?}"
        );
        assert_eq!(column(&site.output(&["ps", "--failed", "--json"]), "exit_status"), json!([1]));
        assert_eq!(site.output(&["status", "5", "--json"]).json()["frame_name"], "0004-render");
        assert_has(&site.output(&["status", "2"]).out, "echo did 1-3");
        assert_has(&site.output(&["logs", "-f", "3"]).out, "] did 1-3\n");
        assert_has(&site.output(&["logs", "7"]).err, "no running or recent frame");
        assert_has(&site.output(&["usage"]).out, "2: 1 succeeded, 1 exit:1");
        let host = site.output(&["status", "--json"]).json();
        assert!(host["total_cores"] == 1.0 && host["holds"][0]["kind"] == "leaving", "{host}");

        assert_has(&site.output(&["kill", "1"]).err, "cannot reach the agent");
        assert_has(&site.output(&["ps", "--agent", "127.0.0.1"]).err, "cannot reach the agent");
        let [state] = &state_dirs(&site)[..] else { panic!("{:?}", state_dirs(&site)) };
        assert_eq!(state.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    });
}

fn a_resumed_run_answers_for_the_whole_job(setup: Setup) {
    alone(setup, |site| {
        let text = "[ #IFRAME# = 1 ] || cat mended";
        let job = ["--frames", "1-2", "--retries", "0", "--name", "night", "--", text];
        site.output(&[&["run"], &job[..]].concat());
        site.output(&["run", "--name", "other", "--", "true"]);
        fs::write(site.path("mended"), "at last\n").unwrap();
        assert_eq!(site.output(&[&["run", "--resume"], &job[..]].concat()).code, Some(0));

        assert_eq!(column(&site.output(&["ps", "--json"]), "exit_status"), json!([0, 1, 0]));
        assert_has(&site.output(&["logs", "1"]).out, "exitStatus          0");
        assert_has(&site.output(&["logs", "2"]).out, "] at last");
        assert_has(&site.output(&["usage"]).out, "3: 2 succeeded, 1 exit:1");
    });
}

fn a_run_that_was_killed_is_read_and_left_as_it_is(setup: Setup) {
    alone(setup, |site| {
        let mut run =
            start(&site, &["--frames", "1-2", "--host-cores", "2", "--", "sleep 60#IFRAME#"]);
        wait_until("both frames", || {
            site.running("sleep 601").len() + site.running("sleep 602").len() == 2
        });
        Process::signal_pid(run.id(), Signal::SIGSTOP);
        site.keepers()[0].signal(Signal::SIGKILL);
        run.kill().unwrap();
        run.wait().unwrap();
        wait_until("the other keeper to end", || site.keepers().is_empty());

        let left = || (site.processes().len(), site.frame_cgroups());
        wait_until("one frame alone", || {
            left().0 <= 2 && site.output(&["ps"]).out.contains("shutdown")
        });
        let before = left();
        assert_has(&site.output(&["usage"]).out, "1: 0 succeeded, 1 shutdown");
        assert!(before.0 > 0 && left() == before, "{before:?}");
    });
}

fn only_the_latest_few_runs_are_kept_and_an_agent_comes_first(setup: Setup) {
    alone(setup, |site| {
        for name in ["a", "b", "c", "d", "e"] {
            site.output(&["run", "--name", name, "--", "true"]);
        }
        assert_eq!(column(&site.output(&["ps", "--json"]), "job_name"), json!(["e"]));
        assert!((3..=4).contains(&state_dirs(&site).len()), "{:?}", state_dirs(&site));

        let flags = ["--listen", "127.0.0.1:8444", "--scheduler", "none"];
        let mut agent = Agent::new(&site, "state", fresh_address(), &flags);
        agent.start(&site);
        let listed = site.output(&["ps", "--json"]);
        assert_eq!((listed.json(), &*listed.err), (json!([]), ""));
    });
}

fn top_goes_on_with_a_run_that_has_ended_and_with_the_next(setup: Setup) {
    alone(setup, |site| {
        let job = ["--name", "night", "--", "cat words; sleep 600"];
        let mut run = start(&site, &job);
        wait_until("the frame", || site.running("sleep 600").len() == 1);
        let terminal = Terminal::run(site.command(&["top", "--interval", "100ms"]), 140, 40);
        terminal.wait_to_show(&["OPEN", "0001-render"]);

        Process::signal_pid(run.id(), Signal::SIGINT);
        run.wait().unwrap();
        terminal.wait_to_show(&["your run of night, which ended", "user_request"]);

        let mut run = start(&site, &[&["--resume"], &job[..]].concat());
        terminal.wait_to_show(&["OPEN", "Frames 1"]);
        Process::signal_pid(run.id(), Signal::SIGINT);
        run.wait().unwrap();
    });
}

fn a_running_chunk_is_shown_and_found_by_any_of_its_frames(setup: Setup) {
    let site = Site::new(setup);
    let mut run =
        start(&site, &["--frames", "1-5x2,8", "--chunk", "4", "--", "echo #FRAMESPEC#; sleep 600"]);
    wait_until("the frame", || site.running("sleep 600").len() == 1);
    assert_has(&site.output(&["ps"]).out, " 1-5x2,8");
    wait_until("its log", || site.output(&["logs", "8"]).out.contains("] 1-5x2,8"));
    assert_has(&site.output(&["status", "4"]).err, "no running or recent frame");
    assert_has(&site.output(&["kill", "3"]).out, "Killed: ");
    run.wait().unwrap();
}

fn ps_lists_the_frames_of_several_agents(setup: Setup) {
    let rigs = [(); 2].map(|()| Rig::start(setup, &[]));
    for (rig, command) in rigs.iter().zip(["exit 3", "exit 4"]) {
        rig.run("true");
        rig.run(command);
    }
    let agents = rigs.each_ref().map(|rig| rig.agent.address.to_string());
    let ps = |flags: &[&str]| {
        let both = ["ps", "--failed", "--agent", &agents[0], "--agent", &agents[1]];
        rigs[0].site.output(&[&both, flags].concat())
    };
    let (table, listed) = (ps(&[]).out, ps(&["--json"]).json());
    for (agent, status) in agents.iter().zip([3, 4]) {
        let found = listed.as_array().unwrap().iter().filter(|frame| frame["host"] == *agent);
        assert_eq!(found.map(|frame| &frame["exit_status"]).collect::<Vec<_>>(), [status]);
        assert!(table.contains("HOST") && table.contains(agent), "{table}");
    }
    assert!(!rigs[0].cli(&["ps"]).out.contains("HOST"));

    let absent = fresh_address().to_string();
    let partial = ps(&["--json", "--agent", &absent]);
    assert_eq!((partial.code, partial.json()), (Some(1), listed));
    assert_has(&partial.err, &absent);
}
