//! What is Windows' own: jobs and `taskkill`, `cmd.exe`, exit codes and shared files.

use std::{
    fs::{self, File},
    os::windows::{fs::OpenOptionsExt, process::CommandExt},
    path::Path,
    process::Command,
};

use framewarden_proto::{rqd::RunFrame, v1::HoldKind};
use serde_json::json;
use windows_sys::Win32::{
    Storage::FileSystem::{FILE_SHARE_READ, FILE_SHARE_WRITE},
    System::Threading::CREATE_SUSPENDED,
};

use super::run::{attempts, columns};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        the_demo_is_killed_for_memory_and_passes_on_retry,
        a_kill_reaches_the_whole_tree_and_no_other,
        a_kill_spares_an_orphan_whose_parents_id_has_gone_to_the_frame,
        ctrl_break_reaches_one_frame_alone,
        a_crash_ends_the_frame_with_a_status_that_cuebot_can_store,
        the_memory_of_every_process_is_added_up,
        a_frame_that_was_refused_memory_reports_33;
    Once, Nothing:
        a_keeper_that_was_left_suspended_is_replaced,
        arguments_arrive_intact,
        a_jobs_words_arrive_intact,
        the_environment_has_the_systems_variables_and_no_case,
        a_log_that_a_viewer_holds_does_not_fail_the_launch,
        a_prolog_exports_to_the_frame,
        a_local_caller_is_known_by_account,
        a_desktops_frame_is_pinned_and_gives_way,
        input_locks_a_desktop_until_it_is_idle,
        a_command_that_cannot_start_is_a_failed_launch,
        a_frame_knows_its_jobs_user_and_can_run_framewarden,
        a_child_breaks_away_only_if_that_is_allowed_and_is_then_left_alone,
        a_busy_host_reports_a_load_and_no_swap_that_it_has_not_used,
        the_program_has_a_stack_of_8_mib;
    Once, RealWindows:
        a_leftover_with_a_heartbeat_does_not_fail_its_frame,
        memory_that_is_only_committed_is_neither_used_nor_swap,
        a_frame_keeps_the_host_awake_and_is_not_throttled;
}

/// Text that is already `cmd.exe`'s.
fn native(rig: &Rig, command: &str) -> RunFrame {
    RunFrame { command: command.into(), ..rig.frame("") }
}

fn the_demo_is_killed_for_memory_and_passes_on_retry(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("demo.toml"), include_str!("../../../packaging/windows/demo.toml"))
        .unwrap();
    fs::write(site.path("demo.js"), include_str!("../../../packaging/windows/demo.js")).unwrap();
    // Wine's `cscript` opens its script unshared, and exits with 0 if another has it open.
    let run = site.output(&["run", "demo.toml", "--json", "--host-cores", "1"]);
    assert_eq!(run.code, Some(0), "{run:?}");
    assert_eq!(
        columns(&run, &["frame", "exit_status", "cause"]),
        json!([[1, 0, null], [2, 0, null], [3, 33, "frame_overboard"], [3, 0, null], [4, 0, null]]),
        "{run:?}"
    );
}

fn a_kill_reaches_the_whole_tree_and_no_other(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    assert_eq!(rig.client.own_host().containment, setup.backend.name());
    let neighbour = rig.sleeping("sleep 600");
    let frame =
        rig.send(native(&rig, r#"daemon sleep 600& cmd /c "start /b sleep 600 & sleep 600""#));
    wait_until("four sleepers", || rig.sleepers() == 4);
    assert_eq!((exit(&rig.killed(&frame, "")), rig.sleepers()), ((1, 9), 1));
    rig.client.status(&neighbour).unwrap();
}

fn a_kill_spares_an_orphan_whose_parents_id_has_gone_to_the_frame(setup: Setup) {
    // The more there are, the sooner one of the ids comes round.
    const ORPHANS: usize = 16;
    let rig = Rig::start(setup, &[]);
    let parents = [(); ORPHANS].map(|()| {
        let mut daemon = Command::new(rig.site.path("daemon.exe"));
        let mut parent = daemon.args(["sleep", "600"]).current_dir(rig.site.dir()).spawn().unwrap();
        parent.wait().unwrap();
        parent.id().to_string()
    });
    wait_until("the orphans", || rig.sleepers() == ORPHANS);
    let frame = rig.launch(&format!("heir of {}", parents.join(" ")));
    // How many it takes is luck, so each has a timeout of its own.
    let mut heirs = Vec::new();
    while heirs.last().is_none_or(|said| said != "inherited") {
        heirs = wait_for("another heir", || Some(rig.output(&frame)).filter(|now| *now != heirs));
    }
    assert_eq!((exit(&rig.killed(&frame, "")), rig.sleepers()), ((1, 9), ORPHANS));
}

fn a_keeper_that_was_left_suspended_is_replaced(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.launch(&format!("echo $FRAMEWARDEN_ATTEMPT; {}; exit 7", await_file("go")));
    let marker = wait_for("the marker", || rig.output(&frame).pop());
    let record = rig.record(&frame);

    // Back to the moment after Windows has created the keeper, and before it has resumed it.
    rig.crash();
    rig.site.processes().iter().for_each(|process| process.signal(Signal::SIGKILL));
    wait_until("the first keeper to go", || rig.site.processes().is_empty());
    let files = fs::read_dir(record).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| !file.ends_with("order.json")).try_for_each(fs::remove_file).unwrap();
    // An agent's trial of job objects can be left the same way.
    let trial = format!("{}-trial", marker.rsplit_once('-').unwrap().0);
    let mut suspended = [marker, trial].map(|marker| {
        let mut keeper = rig.site.command(&["framewarden-keeper", "keep"]);
        keeper.arg(rig.site.dir()).env("FRAMEWARDEN_ATTEMPT", marker);
        keeper.creation_flags(CREATE_SUSPENDED).spawn().unwrap()
    });

    rig.restart();
    wait_until("their ends", || {
        suspended.iter_mut().all(|child| child.try_wait().unwrap().is_some())
    });
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&frame)), (7, 0));
}

fn ctrl_break_reaches_one_frame_alone(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let [frame, neighbour] = [(); 2].map(|()| rig.launch("saver"));
    rig.wait_for_output(&frame, "ready");
    rig.wait_for_output(&neighbour, "ready");
    rig.client.kill(&frame, "").unwrap();
    // Wine ends a process that gets the event, without running its handler.
    if !is_wine() {
        wait_until("the handler", || rig.log(&frame).contains("saved\n"));
        rig.client.kill(&frame, super::OVERBOARD).unwrap();
    }
    assert_eq!(exit(&rig.done(&frame)), (1, 9));
    assert_eq!(
        (rig.site.running("saver").len(), rig.output(&neighbour)),
        (1, vec!["ready".into()])
    );
}

fn a_crash_ends_the_frame_with_a_status_that_cuebot_can_store(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let violation = "exit code 0xC0000005 (STATUS_ACCESS_VIOLATION)";
    for (command, status, raw) in [
        ("crash", 303, violation),
        ("exit -1073741819", 303, violation),
        // With room on the desktop, it is the job's own DLL that failed.
        ("exit -1073741502", 303, "exit code 0xC0000142 (STATUS_DLL_INIT_FAILED)"),
        ("exit 65536", 303, "exit code 0x00010000"),
        ("exit 286", 303, "exit code 286"),
        ("exit 3010", 3010, "exit code 3010"),
    ] {
        let frame = rig.launch(command);
        assert_eq!(exit(&rig.done(&frame)), (status, 0), "{command}");
        assert_has(&rig.log(&frame), &format!("rawExit             {raw}\n"));
        if status == 303 {
            assert_has(&rig.cli(&["status", &frame.frame_id]).out, raw);
        }
    }
}

fn the_memory_of_every_process_is_added_up(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.launch(&format!("{hog} & {hog}", hog = hog::hold(100, 600.0)));
    let usage = wait_for("their memory", || {
        rig.client.own_frame(&frame).usage.filter(|usage| usage.rss_kib >= 200 << 10)
    });
    assert!(usage.rss_kib < 280 << 10 && usage.processes[0].command.contains("--hog"), "{usage:?}");
    assert!((200 * MIB..280 * MIB).contains(&rig.killed(&frame, "").frame.unwrap().max_rss));
}

fn arguments_arrive_intact(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let line = r#"args "a b_%06d.png" "x&y" c_%04d.exr "say \"hi\"" é日本 \\server\share\f!.ma %show% %{frame}"#;
    let words = [
        "a b_%06d.png",
        "x&y",
        "c_%04d.exr",
        "say \"hi\"",
        "é日本",
        r"\\server\share\f!.ma",
        "show",
        "7",
    ];
    let numbered = |command: &str| RunFrame {
        environment: [("CUE_IFRAME".into(), "7".into())].into(),
        ..native(&rig, command)
    };
    assert_eq!(rig.output_of(numbered(line)), [format!("{words:?}")]);
    // Several lines go through a batch file, which has rules of its own for `%`.
    assert_eq!(
        rig.output_of(numbered(&format!("args 1\n{line}\n"))),
        [r#"["1"]"#.into(), format!("{words:?}")]
    );
    assert_eq!(exit(&rig.done(&rig.send(native(&rig, "true\nexit /b 7")))), (7, 0));
}

fn a_jobs_words_arrive_intact(setup: Setup) {
    let site = Site::new(setup);
    let words = ["a  b", "x&y|z", "f_%04d", "say \"hi\"", "", "é^(1)", r"C:\a b\"];
    let run = site.output(&[&["run", "--json", "--", "args"], &words[..]].concat());
    assert_has(
        &fs::read_to_string(attempts(&run)[0]["log"].as_str().unwrap()).unwrap(),
        &format!("] {words:?}\n"),
    );
}

fn the_environment_has_the_systems_variables_and_no_case(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let requested =
        [("Path", r"C:\Maya"), ("term", "xterm")].map(|(name, value)| (name.into(), value.into()));
    let output = rig.output_of(RunFrame { environment: requested.into(), ..rig.frame("env") });
    let values = |name: &str| -> Vec<_> {
        let variables = output.iter().filter_map(|line| line.split_once('='));
        variables
            .filter(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
            .collect()
    };
    for name in ["SYSTEMROOT", "SYSTEMDRIVE", "APPDATA", "COMMONPROGRAMFILES", "HOME"] {
        assert!(
            matches!(values(name)[..], [path] if Path::new(path).exists()),
            "{name} in {output:?}"
        );
    }
    let is_own = |path: &str| Path::new(path).starts_with(rig.site.dir());
    assert!(matches!(values("TMP")[..], [path] if is_own(path)), "{output:?}");
    assert!(
        matches!(values("PATH")[..], [path] if path.contains("system32;") && path.ends_with(r";C:\Maya")),
        "{output:?}"
    );
    assert_eq!((values("TERM"), values("AGENT_SECRET")), (vec!["xterm"], vec![]));
    assert_eq!(rig.client.host().host.unwrap().attributes["SP_OS"], "Windows");
}

fn a_log_that_a_viewer_holds_does_not_fail_the_launch(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    for (sharing, suffix) in [(FILE_SHARE_READ | FILE_SHARE_WRITE, ""), (FILE_SHARE_READ, ".1")] {
        let first = rig.frame("seq 1");
        rig.output_of(first.clone());
        let path = rig.log_path(&first);
        let _viewer = File::options().read(true).share_mode(sharing).open(&path).unwrap();
        let retry = RunFrame { start_time: first.start_time + 1, command: "seq 2".into(), ..first };
        assert_eq!(rig.output_of(retry)[0], "1");
        assert_has(&rig.site.read(&format!("{}{suffix}", path.display())), "] 2\n");
    }
}

fn a_prolog_exports_to_the_frame(setup: Setup) {
    let rig = Rig::start(setup, &["--prolog", "echo LICENCE=a b >> \"$FRAMEWARDEN_EXPORTS\""]);
    assert_eq!(rig.output_of(rig.frame("echo $licence")), ["a b"]);
}

fn a_local_caller_is_known_by_account(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    let killed = rig.cli(&["kill", &frame.frame_id]);
    assert_eq!(killed.code, Some(0), "{killed:?}");
    let name = std::env::var("USERNAME").unwrap();
    assert_has(attribute(&rig.done(&frame), "decided_by"), &format!(r"\{name} (SID S-1-5-"));
}

fn a_desktops_frame_is_pinned_and_gives_way(setup: Setup) {
    let rig = Rig::start(setup, &["--desktop", "true"]);
    let threadable = [("CUE_THREADABLE".into(), "1".into())].into();
    let frame = RunFrame {
        environment: threadable,
        ..rig.frame("echo $CUE_THREADS; placement; echo $NUMBER_OF_PROCESSORS")
    };
    let (output, cpus) = (rig.output_of(frame.clone()), rig.client.own_frame(&frame).cpus.len());
    assert_eq!([&output[0], &output[2]], [&cpus.to_string(); 2]);
    // Wine sets neither on a process that is suspended.
    if !is_wine() {
        assert_eq!(output[1], format!("{cpus} 0x4000"));
    }
}

fn input_locks_a_desktop_until_it_is_idle(setup: Setup) {
    let _machine = take_the_machine();
    let rig = Rig::start(setup, &["--nimby", "true", "--nimby-idle", "3s"]);
    wait_until("an idle desktop", || rig.client.own_host().holds.is_empty());
    let frame = rig.sleeping("sleep 600");
    let report = wait_for("the kill", || {
        press_a_key();
        rig.scheduler.completions_of(&frame).pop().zip(rig.client.own_host().holds.pop())
    });
    assert_eq!((exit(&report.0), report.1.kind()), ((286, 9), HoldKind::DesktopInUse));
    wait_until("the unlock", || rig.client.own_host().holds.is_empty());
}

fn a_command_that_cannot_start_is_a_failed_launch(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.launch("#!absent\n");
    assert_eq!(exit(&rig.done(&frame)), (256, 0));
    assert_has(&rig.log(&frame), "cannot run absent");
    assert_has(&rig.failure_in(r"\\server\share"), "cmd.exe cannot start in");
    assert_has(&rig.failure_in(r"C:\no\such"), r"working directory C:\no\such");
    let refusal =
        rig.client.launch(&RunFrame { job_name: "a:b".into(), ..rig.frame("true") }).unwrap_err();
    assert_has(refusal.message(), "Windows allows in no file's name");
}

fn a_frame_that_was_refused_memory_reports_33(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    for (code, name) in
        [(0xC000_0017_u32, "STATUS_NO_MEMORY"), (0xC000_012D, "STATUS_COMMITMENT_LIMIT")]
    {
        let report = rig.run(&format!("exit {}", code.cast_signed()));
        assert_eq!((exit(&report), attribute(&report, "cause")), ((33, 9), "host_under_oom"));
        assert_has(attribute(&report, "evidence"), name);
    }
}

fn a_frame_knows_its_jobs_user_and_can_run_framewarden(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    assert_eq!(rig.output_of(rig.frame("echo $USER $LOGNAME")), ["test-a test-a"]);
    let frame =
        RunFrame { num_cores: 200, ..rig.frame("framewarden release --cores 1; sleep 600") };
    rig.send(frame);
    wait_until("the release", || rig.client.booked_cores() == 100);
}

fn a_child_breaks_away_only_if_that_is_allowed_and_is_then_left_alone(setup: Setup) {
    const ACCESS_DENIED: i32 = 5;
    let strict = Rig::start(setup, &[]);
    assert_eq!(exit(&strict.run("breakaway sleep 600")), (ACCESS_DENIED, 0));

    let mut rig = Rig::start(setup, &["--breakaway", "true"]);
    let frame = rig.launch("breakaway sleep 600; sleep 601");
    wait_until("both children", || rig.sleepers() + rig.site.running("sleep 601").len() == 2);
    rig.killed(&frame, "");
    rig.wait_until_settled(&frame);
    wait_until("the record to go", || !rig.record(&frame).exists());
    // A new agent kills what it takes for orphans before it listens.
    rig.crash_and_restart();
    assert_eq!((rig.sleepers(), rig.site.running("sleep 601").len()), (1, 0));
}

/// Wine counts no writes, so only Windows could take these for a file's.
fn a_leftover_with_a_heartbeat_does_not_fail_its_frame(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    assert_eq!(exit(&rig.run("daemon heartbeat; await beating")), (0, 0));
    assert_eq!(rig.site.running("heartbeat").len(), 0);
}

fn a_busy_host_reports_a_load_and_no_swap_that_it_has_not_used(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.launch("yes >NUL");
    let report = wait_for("a load", || {
        Some(rig.client.host()).filter(|it| it.host.as_ref().unwrap().load > 0)
    });
    rig.killed(&frame, "");
    assert_eq!(report.frames[0].used_swap_memory, 0);
    // Wine has a commit limit above its RAM, and no page file.
    if is_wine() {
        let host = report.host.unwrap();
        assert_eq!(host.free_swap, host.total_swap);
    }
}

fn the_program_has_a_stack_of_8_mib(_: Setup) {
    let program = fs::read(framewarden()).unwrap();
    let number = |at: usize| u32::from_le_bytes(program[at..at + 4].try_into().unwrap()) as usize;
    // From the DOS header to the PE header, and there to SizeOfStackReserve.
    assert_eq!(number(number(0x3c) + 96), 8 << 20);
}

fn memory_that_is_only_committed_is_neither_used_nor_swap(setup: Setup) {
    let rig = Rig::start(setup, super::ENFORCE);
    let frame = rig.send(rig.site.frame("commit 1024 go", 128));
    rig.wait_for_output(&frame, "committed");
    let status = wait_for("the commit", || {
        rig.client.status(&frame).ok().filter(|it| it.vsize >= 1024 * MIB)
    });
    assert!(status.rss < 128 * MIB && status.used_swap_memory == 0, "{status:?}");
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
}

fn a_frame_keeps_the_host_awake_and_is_not_throttled(setup: Setup) {
    let rig = Rig::start(setup, &["--desktop", "true"]);
    rig.sleeping("unthrottled; sleep 600");
    let requests: Finished = Command::new("powercfg").arg("/requests").output().unwrap().into();
    assert_has(&requests.out, "framewarden is running a frame");
}
