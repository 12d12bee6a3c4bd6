//! The log's size cap, and exit statuses that its last lines decide.

use std::fs;

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        a_runaway_log_is_killed_near_its_cap;
    Once, Nothing:
        the_first_rule_that_the_last_lines_match_gives_a_failures_status,
        the_agent_can_log_to_files;
}

fn a_runaway_log_is_killed_near_its_cap(setup: Setup) {
    let rig = Rig::start(setup, &["--log-limit", "2 MiB"]);
    let frame = rig.launch("yes");
    let report = rig.done(&frame);
    assert_eq!((exit(&report), attribute(&report, "cause")), ((287, 9), "log_too_large"));
    let log = rig.log(&frame);
    assert!((2 << 20..3 << 20).contains(&log.len()), "{}", log.len());
    assert_has(&log[log.len() - 2000..], "the log grew past its limit of 2 MiB");
}

fn the_first_rule_that_the_last_lines_match_gives_a_failures_status(setup: Setup) {
    let rules = ["licence=330:(?i)^no licen[cs]e$", "memory=33:bad_alloc|licen"]
        .map(|rule| ["--exit-rules", rule]);
    let mut rig = Rig::start(setup, &[rules.as_flattened(), &["--exit-rule-lines", "5"]].concat());
    for (command, status, rule) in [
        ("echo No licence; seq 4; exit 3", 330, "licence"),
        ("echo std::bad_alloc; exit 3", 33, "memory"),
        ("echo No licence; seq 5; exit 3", 3, ""),
        ("echo No licence", 0, ""),
    ] {
        let frame = rig.launch(command);
        assert_eq!(exit(&rig.done(&frame)), (status, 0), "{command}");
        assert_has(&rig.log(&frame), &format!("exitStatus          {status}\n"));
        assert_eq!(rig.client.own_frame(&frame).outcome.unwrap().exit_rule, rule);
    }
    assert_eq!(exit(&rig.killed(&rig.sleeping("echo No licence; sleep 600"), "")), (1, 9));

    let unwatched = rig.launch(&format!("echo No licence; {}; exit 3", await_file("go")));
    rig.wait_for_output(&unwatched, "No licence");
    rig.crash();
    rig.site.touch("go");
    wait_until("the keeper to finish", || rig.site.keepers().is_empty());
    rig.restart();
    assert_eq!(exit(&rig.done(&unwatched)), (330, 0));
}

fn the_agent_can_log_to_files(setup: Setup) {
    let site = Site::new(setup);
    fs::create_dir(site.path("own")).unwrap();
    for day in 1..=20 {
        site.touch(&format!("own/framewarden.2001-01-{day:02}.log"));
    }
    let agent = Agent::new(&site, "state", fresh_address(), &["--agent-log-dir", "own"]);
    let mut process = site.command(&agent.args()).spawn().unwrap();
    let files = || {
        fs::read_dir(site.path("own"))
            .unwrap()
            .flatten()
            .map(|file| site.read(file.path().to_str().unwrap()))
    };
    wait_until("the first line", || files().any(|text| text.contains("is listening on")));
    assert_eq!(files().count(), 14);
    process.kill().unwrap();
    process.wait().unwrap();
}
