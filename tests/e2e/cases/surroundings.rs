//! A frame finds what a program finds in a shell, and what a program does there does it no harm.

use std::{fs, os::unix::fs::FileTypeExt, process::Command, thread};

use framewarden_proto::v1;

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        a_frame_differs_from_its_callers_shell_only_as_the_docs_say,
        a_wrapper_that_stops_with_its_child_goes_on_after_a_pause;
    Once, Nothing:
        a_frame_has_the_hosts_locale,
        a_log_that_is_a_pipe_is_written_to_and_never_moved;
    Everywhere, Cgroups:
        a_process_that_leaves_its_cgroup_is_brought_back_under_its_limit;
}

/// All that a process inherits, but for the rows of the table in `docs/neighbours.md`.
const INHERITED: &str = "readlink /proc/self/ns/*; grep -v processes /proc/self/limits; cat /proc/self/personality \
    /proc/self/timerslack_ns /proc/self/coredump_filter; nice; ionice | grep -v ^none; chrt -p $$ | cut -d: -f2; \
    grep -E '^(Umask|[UG]id|Groups|Cap|NoNewPrivs|Seccomp|THP|Spec|[CM].*_allowed|VmLck)' /proc/self/status; \
    cut -d' ' -f5 /proc/self/mountinfo | grep -v -e ^/var/tmp -e ^/tmp; pwd; echo $HOME $TERM $MINE";

fn a_frame_differs_from_its_callers_shell_only_as_the_docs_say(setup: Setup) {
    let site = Site::new(setup);
    let text = "umask 027; ulimit -Sn 777; ulimit -Ss 9000; export HOME=$PWD TERM=vt100 MINE=1; \
         nice -n 3 sh -c '\"$@\" -- \"($0) > frame\" && sh -c \"($0) > shell\"' \"$1\" \"$2\" run";
    let said = site
        .program("sh".as_ref(), &["-c", text, "sh", INHERITED, framewarden().to_str().unwrap()])
        .output();
    let said = Finished::from(said.unwrap());
    assert_eq!(said.code, Some(0), "{said:?}");
    assert_has(&site.read("shell"), "vt100 1");
    assert_eq!(site.read("frame"), site.read("shell"));
}

fn a_frame_has_the_hosts_locale(setup: Setup) {
    let rig = Rig::started_by(Site::new(setup), &[], |site, args| {
        site.wrapped(&["env", "-u", "LC_ALL", "LANG=C.UTF-8", "LC_TIME=C"], args)
    });
    assert_eq!(rig.output_of(rig.frame("locale charmap; echo $LC_TIME")), ["UTF-8", "C"]);
}

fn a_wrapper_that_stops_with_its_child_goes_on_after_a_pause(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame =
        rig.sleeping(&format!("script -qec 'sleep 600 & {}; kill $!' /dev/null", await_file("go")));
    for order in ["pause", "resume", "pause", "resume"] {
        assert_eq!(rig.cli(&[order, &frame.frame_id]).code, Some(0));
    }
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
}

fn a_log_that_is_a_pipe_is_written_to_and_never_moved(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let sink = rig.site.path("sink");
    assert!(Command::new("mkfifo").args(["-m", "666"]).arg(&sink).status().unwrap().success());
    let to_sink = || v1::LaunchRequest {
        log: Some(v1::Log { path: sink.display().to_string(), ..v1::Log::default() }),
        ..rig.site.request("echo through-$((1+1))")
    };
    let unread = rig.run_typed(&to_sink());
    assert_has(&unread.cause.unwrap().evidence, "a pipe that nobody reads");

    // Open for writing too, so that neither this nor a read waits for the frame.
    let held = fs::File::options().read(true).write(true).open(&sink).unwrap();
    let reader = fs::File::open(&sink).unwrap();
    let read = thread::spawn(|| std::io::read_to_string(reader).unwrap());
    let outcome = rig.run_typed(&to_sink()).outcome.unwrap();
    drop(held);
    assert_eq!((outcome.exit_status, &*outcome.log_error), (0, ""));
    assert_has(&read.join().unwrap(), "through-2");
    assert!(sink.metadata().unwrap().file_type().is_fifo() && !rig.site.path("sink.1").exists());
}

/// As systemd moves a snap to a scope of its own.
fn a_process_that_leaves_its_cgroup_is_brought_back_under_its_limit(setup: Setup) {
    let rig = Rig::start(setup, super::ENFORCE);
    let text = format!("echo $$; {}; {}", await_file("grow"), hog::hold(200, 600.0));
    let frame = rig.send(rig.site.frame(&text, 32));
    let pid = wait_for("its pid", || rig.output(&frame).pop());
    let cgroups = || fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let before = cgroups();
    for (_, sandbox) in rig.site.sandbox.iter().flat_map(Sandbox::hierarchies) {
        let scope = sandbox.join("snap.scope");
        fs::create_dir(&scope).unwrap();
        fs::write(scope.join("cgroup.procs"), &pid).unwrap();
    }
    let is_own = |line: &&str| line.contains("framewarden-") && !line.contains("snap.scope");
    let is_frames = |line: &&str| line.contains(&rig.client.own_frame(&frame).attempt_id);
    let count = |text: &str| text.lines().filter(is_own).filter(is_frames).count();
    wait_until("it to be back", || count(&cgroups()) == count(&before));
    rig.site.touch("grow");
    assert_eq!(attribute(&rig.done(&frame), "cause"), "frame_overboard");
    if count(&before) > 0 {
        assert_has(&rig.log(&frame), "had left the frame's cgroup, and was moved back");
    }
}
