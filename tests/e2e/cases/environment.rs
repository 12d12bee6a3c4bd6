//! What a frame's first process starts with.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        a_frame_inherits_nothing_from_the_agent;
    Once, Nothing:
        variables_follow_the_contract,
        scripts_and_long_commands_run,
        a_shell_gets_only_c_and_the_text,
        frames_get_the_limits_and_the_umask_that_are_set,
        the_log_shows_no_value_of_the_hosts_and_no_secret,
        a_missing_scratch_directory_is_made,
        a_command_that_cannot_start_is_a_failed_launch;
}

fn a_frame_inherits_nothing_from_the_agent(setup: Setup) {
    // Lowering the score takes a privilege that even root may lack.
    let script = "echo -1000 >/proc/self/oom_score_adj; trap '' INT HUP; exec env --ignore-signal=CHLD \"$@\" 7</dev/null";
    let rig = Rig::started_by(Site::new(setup), &[], |site, args| {
        site.wrapped(&["sh", "-c", script, "sh"], args)
    });
    let command = "cat /proc/self/oom_score_adj; echo \"[$AGENT_SECRET]\"; echo $(ls /proc/self/fd); \
                   exec grep -E 'Sig(Blk|Ign)' /proc/self/status";
    let output = rig.output_of(rig.frame(command));
    assert!(output[0].parse::<i32>().unwrap() >= 0);
    // The fourth descriptor is the one that `ls` reads with.
    assert_eq!(
        output[1..],
        ["[]", "0 1 2 3", "SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"]
    );
}

fn variables_follow_the_contract(setup: Setup) {
    let rig = Rig::start(setup, &["--pass-env", "AGENT_SECRET,ABSENT"]);
    let mut frame = rig.frame("env; pwd");
    frame
        .environment
        .extend([("PATH", "/opt/maya"), ("TERM", "xterm")].map(|(k, v)| (k.into(), v.into())));
    let output = rig.output_of(frame.clone());
    for expected in [
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/maya",
        "TERM=xterm",
        "AGENT_SECRET=hunter2",
        "CUE3=True",
        "show=show",
        "jobid=job",
        &format!("frame={}", frame.frame_name),
        &format!("logfile=job.{}.rqlog", frame.frame_name),
        &format!("jobhost={}", rig.agent.address.ip()),
        rig.site.dir().to_str().unwrap(),
    ] {
        assert!(output.iter().any(|line| line == expected), "no {expected} in {output:?}");
    }
    for start in ["HOME=/", "USER=", "LOGNAME="] {
        assert!(output.iter().any(|line| line.starts_with(start)), "no {start} in {output:?}");
    }
}

fn scripts_and_long_commands_run(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    assert_eq!(rig.output_of(rig.frame("#!/bin/sed 1d\nnot shell text")), ["not shell text"]);
    assert_eq!(
        rig.output_of(rig.frame(&format!("true {}; echo \"it's\"", "x".repeat(300_000)))),
        ["it's"]
    );
}

fn a_command_that_cannot_start_is_a_failed_launch(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.launch("#!/no/python\n");
    assert_eq!(exit(&rig.done(&frame)), (256, 0));
    for (said, why) in [
        (rig.log(&frame), "cannot run /no/python"),
        (rig.failure_in("/no/such/place"), "working directory /no/such/place"),
    ] {
        assert_has(&said, why);
        assert_has(&said, "No such file or directory");
    }
    rig.site.wait_for_no_cgroups();
}

/// tcsh would take `--` for the command.
fn a_shell_gets_only_c_and_the_text(setup: Setup) {
    let site = Site::new(setup);
    let shell = site.path("shell");
    fs::write(&shell, "#!/bin/sh\nprintf '<%s>' \"$@\"; echo").unwrap();
    fs::set_permissions(&shell, fs::Permissions::from_mode(0o755)).unwrap();
    let rig = Rig::at(site, &["--shell", shell.to_str().unwrap()]);
    assert_eq!(rig.output_of(rig.frame("render")), ["<-c><render>"]);
    assert_eq!(rig.output_of(rig.frame("-x")), ["<-c>< -x>"]);
}

fn frames_get_the_limits_and_the_umask_that_are_set(setup: Setup) {
    let rig = Rig::start(setup, &["--ulimit", "nofile=700,Stack = 2M,core=0", "--umask", "027"]);
    let asked = "ulimit -n; ulimit -s; ulimit -c; umask";
    assert_eq!(rig.output_of(rig.frame(asked)), ["700", "2048", "0", "0027"]);
}

fn the_log_shows_no_value_of_the_hosts_and_no_secret(setup: Setup) {
    let flags =
        ["--pass-env", "*", "--set-env", "LICENCE=of-the-host", "--set-env", "logfile={log}"];
    let rig = Rig::start(setup, &flags);
    let mut frame = rig.frame("[ \"$AWS_KEY\" ] && [ \"$LICENCE\" ] && [ -f \"$logfile\" ]");
    let requested = [("AWS_KEY", "of-the-job"), ("sgToken", "of-the-job"), ("KEYFRAMES", "12")];
    frame.environment.extend(requested.map(|(name, value)| (name.into(), value.into())));
    assert_eq!(exit(&rig.done(&rig.send(frame.clone()))), (0, 0));

    let log = rig.log(&frame);
    for line in ["AWS_KEY=(hidden)\n", "KEYFRAMES=12\n"] {
        assert_has(&log, line);
    }
    let of_host: Vec<_> = log.lines().filter(|line| line.contains("set by the host")).collect();
    assert!(matches!(of_host[..], [line] if line.contains(" AGENT_SECRET ")), "{log}");
    assert!(!log.contains("of-the-"), "{log}");
}

fn a_missing_scratch_directory_is_made(setup: Setup) {
    let rig = Rig::start(setup, &["--scratch-dir", "new/scratch"]);
    let made = rig.site.path("new/scratch");
    assert_eq!(made.metadata().unwrap().permissions().mode() & 0o7777, 0o1777);
}
