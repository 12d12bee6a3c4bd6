//! A success has whole output: what the command left at work may finish.

use std::process::Command;

use super::daemons::serve;
use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        what_the_shell_does_not_wait_for_may_finish,
        one_that_sleeps_with_input_unread_or_output_open_may_finish,
        one_that_is_still_writing_files_at_the_deadline_fails_the_frame;
    Once, Nothing:
        daemons_do_not_hold_a_frame_up,
        a_daemon_goes_first_so_that_the_filter_behind_it_can_finish,
        one_that_is_killed_at_any_work_fails_the_frame,
        a_kill_while_they_work_is_no_success;
}

/// Longer than any case waits, so a frame that ends has not waited it out.
const NO_DEADLINE: &[&str] = &["--leftover-timeout", "1h"];
const APPENDER: &str = "(while :; do echo line >> f; sleep 0.05; done) &";

fn what_the_shell_does_not_wait_for_may_finish(setup: Setup) {
    let rig = Rig::start(setup, NO_DEADLINE);
    let compressed = rig.launch("#!/bin/bash\nseq 100000 > >(sleep 0.2; gzip -9 > f.gz)");
    assert_eq!(exit(&rig.done(&compressed)), (0, 0));
    let lines = Command::new("zcat").arg(rig.site.path("f.gz")).output().unwrap();
    assert!(lines.status.success() && lines.stdout.ends_with(b"\n100000\n"));
    assert!(!rig.log(&compressed).contains("killedLeftover"));

    // It writes for longer than a daemon is given.
    let slow = "#!/bin/bash\nexec > >(while read n; do sleep 0.1; echo $n >> copy; done)\nseq 25";
    assert_eq!(exit(&rig.run(slow)), (0, 0));
    assert_eq!(rig.site.read("copy").lines().count(), 25);
}

/// Each sleeps for longer than a leftover that shows no sign of more to do is given.
fn one_that_sleeps_with_input_unread_or_output_open_may_finish(setup: Setup) {
    let rig = Rig::start(setup, NO_DEADLINE);
    let cases = [
        ("unread", "echo a; echo b", "{ X; } > >(sleep 5; cat > unread)"),
        ("open", "echo a; sleep 5; echo b", "(X) > open &"),
        ("logged", "echo a; sleep 5; echo b", "(X) > logged 2>&1 &"),
        ("piped", "echo a; sleep 5; echo b", "(X) | sort > piped &"),
    ];
    let frames = cases.map(|(file, print, text)| {
        (file, rig.launch(&format!("#!/bin/bash\n{}", text.replace('X', print))))
    });
    for (file, frame) in frames {
        assert_eq!((exit(&rig.done(&frame)), &*rig.site.read(file)), ((0, 0), "a\nb\n"), "{file}");
    }
}

fn one_that_is_still_writing_files_at_the_deadline_fails_the_frame(setup: Setup) {
    let rig = Rig::start(setup, &["--leftover-timeout", "1500ms"]);
    // Always runnable with its file open, so that no stall makes it look idle.
    let writer = "(echo line; while :; do :; done) >> f &";
    let frame = rig.launch(writer);
    let failed = rig.launch(&format!("{writer} exit 7"));
    let report = rig.done(&frame);
    assert_eq!((exit(&report), attribute(&report, "cause")), ((1, 9), "output_incomplete"));
    assert_has(
        attribute(&report, "evidence"),
        " 1.5s after the command exited; make the command wait for it",
    );
    assert_has(&rig.log(&frame), "killedLeftover");
    assert_eq!(exit(&rig.done(&failed)), (7, 0));
}

fn daemons_do_not_hold_a_frame_up(setup: Setup) {
    let rig = Rig::start(setup, NO_DEADLINE);
    let server = format!("{} > server.out &", serve("server", "socket"));
    let frames = [
        "setsid sleep 600 > daemon.log & (while sleep 0.7; do echo alive; done) &",
        "nohup sleep 600 > nohup.log 2>&1 &",
        &format!("{server} {}", await_file("listening")),
    ];
    for frame in frames.map(|text| rig.launch(text)) {
        assert_eq!(exit(&rig.done(&frame)), (0, 0));
        assert_has(&rig.log(&frame), "killedLeftover");
    }
    assert_eq!(rig.sleepers(), 0);
}

fn a_daemon_goes_first_so_that_the_filter_behind_it_can_finish(setup: Setup) {
    let rig = Rig::start(setup, NO_DEADLINE);
    let frame = rig.launch("#!/bin/bash\nexec > >(sort > sorted)\necho b; echo a; sleep 600 &");
    assert_eq!((exit(&rig.done(&frame)), &*rig.site.read("sorted")), ((0, 0), "a\nb\n"));
    let killed = rig.client.own_frame(&frame).outcome.unwrap().leftovers;
    assert_eq!(killed.iter().map(|process| &process.name).collect::<Vec<_>>(), ["sleep"]);
}

fn one_that_is_killed_at_any_work_fails_the_frame(setup: Setup) {
    let rig = Rig::start(setup, &["--leftover-timeout", "1500ms"]);
    let cases = [
        ("(while :; do :; done) &", "was still computing"),
        ("#!/bin/bash\necho a > >(sleep 600; cat > f)", "still had input to read"),
        ("(sleep 600; echo a) > g &", "still had its output open"),
    ];
    for (frame, work) in cases.map(|(text, work)| (rig.launch(text), work)) {
        let report = rig.done(&frame);
        assert_eq!((exit(&report), attribute(&report, "cause")), ((1, 9), "output_incomplete"));
        assert_has(attribute(&report, "evidence"), work);
    }
}

fn a_kill_while_they_work_is_no_success(setup: Setup) {
    let rig = Rig::start(setup, NO_DEADLINE);
    let frame = rig.launch(&format!("{APPENDER} echo $$"));
    let shell = wait_for("its shell", || rig.output(&frame).pop());
    wait_until("the shell to be reaped", || !std::fs::exists(format!("/proc/{shell}")).unwrap());
    wait_until("the agent to know", || {
        let pause = rig.cli(&["pause", &frame.frame_id]);
        assert_ne!(pause.code, Some(0));
        pause.err.contains("is not running")
    });
    let report = rig.killed(&frame, "");
    assert_eq!((exit(&report), attribute(&report, "cause")), ((1, 9), "user_request"));
}
