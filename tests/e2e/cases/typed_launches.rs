//! `Launch`, `WatchFrames` and `Acknowledge`: a scheduler with no server of its own.

use std::{collections::BTreeMap, fs};

use framewarden_proto::v1::{self, KillCause, LaunchRequest, launch_request::Command};
use tonic::Code;

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        an_ending_is_kept_across_restarts_until_it_is_acknowledged,
        timeouts_work_while_the_agent_is_down,
        a_memory_limit_is_enforced_and_reports_33;
    Once, Nothing:
        #[cfg(unix)] every_part_of_a_request_reaches_the_frame,
        #[cfg(windows)] a_frame_knows_its_user,
        a_key_names_one_request, a_frame_that_is_still_running_is_a_passing_refusal,
        the_key_alone_names_an_attempt_in_every_call,
        more_than_the_host_has_is_a_lasting_refusal,
        a_bad_request_is_refused_with_the_reason,
        a_cursor_resumes_with_what_has_changed,
        an_opencue_scheduler_never_hears_of_a_typed_launch,
        without_a_scheduler_every_ending_is_a_callers_to_acknowledge;
}

const ALONE: &[&str] = &["--scheduler", "none"];

fn next(watch: &mut Watch) -> v1::Frame {
    block_on(watch.next_ending()).unwrap()
}

fn status(frame: &v1::Frame) -> (i32, KillCause) {
    let cause = frame.cause.as_ref().map(v1::Cause::kind).unwrap_or_default();
    (frame.outcome.as_ref().unwrap().exit_status, cause)
}

fn log(request: &LaunchRequest) -> String {
    fs::read_to_string(&request.log.as_ref().unwrap().path).unwrap_or_default()
}

fn limited(request: LaunchRequest, change: impl FnOnce(&mut v1::Limits)) -> LaunchRequest {
    let mut limits = v1::Limits::default();
    change(&mut limits);
    LaunchRequest { limits: Some(limits), ..request }
}

#[cfg(windows)]
fn a_frame_knows_its_user(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    let request = rig.site.request("echo [$USER] [$LOGNAME]");
    rig.client.ending(&rig.client.start(&request).unwrap().attempt_id);
    assert_has(&log(&request), "[test-a] [test-a]");
}

fn an_ending_is_kept_across_restarts_until_it_is_acknowledged(setup: Setup) {
    let mut rig = Rig::start(setup, &[ALONE, &["--history", "0"]].concat());
    let request = rig.site.request(&format!("echo x >> runs; {}; exit 7", await_file("go")));
    let id = rig.client.start(&request).unwrap().attempt_id;
    assert_eq!(rig.client.acknowledge(&id).unwrap_err().code(), Code::FailedPrecondition);
    wait_until("the command", || !rig.site.read("runs").is_empty());

    rig.crash();
    rig.site.touch("go");
    let mut cursor = String::new();
    for _ in 0..2 {
        rig.restart();
        assert_eq!(
            rig.client.start(&request).unwrap(),
            v1::LaunchResponse { attempt_id: id.clone(), is_repeat: true }
        );
        let mut watch = rig.client.watch(&cursor).unwrap();
        let ended = next(&mut watch);
        assert_eq!((&ended.key, status(&ended).0), (&request.key, 7));
        assert!(ended.outcome.unwrap().awaits_acknowledgement);
        assert_eq!(next(&mut rig.client.watch(&watch.cursor).unwrap()).attempt_id, id);
        cursor = watch.cursor;
        rig.crash();
    }

    rig.restart();
    rig.client.acknowledge(&id).unwrap();
    rig.crash_and_restart();
    rig.client.acknowledge(&id).unwrap();
    assert_eq!(rig.client.own_host().undelivered_reports, 0);
    assert_eq!(rig.site.read("runs").lines().count(), 1);
    let attempts = || rig.cli(&["usage", "--json"]).json()[0]["attempts"].clone();
    wait_until("its archiving", || {
        fs::read_dir(rig.agent.state.join("attempts")).unwrap().count() == 0
    });
    assert_eq!(attempts(), 1);
    assert!(!rig.agent.log().contains("no scheduler answers"));
}

fn timeouts_work_while_the_agent_is_down(setup: Setup) {
    let mut rig = Rig::start(setup, &[ALONE, &["--prolog", &await_file("go")]].concat());
    let slow = limited(rig.site.request("sleep 600"), |limits| limits.timeout_ms = 200);
    let silent = limited(rig.site.request("sleep 600"), |limits| limits.log_timeout_ms = 200);
    for request in [&slow, &silent] {
        let id = rig.client.start(request).unwrap().attempt_id;
        wait_until("its prolog", || rig.client.attempt(&id).pid > 0);
    }
    rig.crash();
    rig.site.touch("go");
    wait_until("both footers", || [&slow, &silent].iter().all(|r| log(r).contains("killCause")));
    assert_eq!(rig.sleepers(), 0);

    rig.restart();
    let statuses = [slow, silent].map(|request| status(&rig.client.ending(&request.key)));
    assert_eq!(statuses, [(1, KillCause::FrameTimedOut), (1, KillCause::FrameLluTimedOut)]);
}

fn a_frame_that_is_still_running_is_a_passing_refusal(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    let [first, retry] = [(); 2]
        .map(|()| LaunchRequest { frame_id: "7".into(), ..rig.site.request(&await_file("go")) });
    rig.client.start(&first).unwrap();
    assert_eq!(rig.client.start(&retry).unwrap_err().code(), Code::Aborted);
    rig.site.touch("go");
    rig.client.ending(&first.key);
    assert_eq!(status(&rig.run_typed(&retry)).0, 0);
}

fn a_memory_limit_is_enforced_and_reports_33(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    let mut request =
        limited(rig.site.request(&hog::hold(200, 600.0)), |l| l.memory_kib = 48 << 10);
    request.reservation.as_mut().unwrap().memory_kib = 48 << 10;
    assert_eq!(status(&rig.run_typed(&request)), (33, KillCause::FrameOverboard));
    assert_has(&log(&request), "memoryPeak");
    assert!(!log(&request).contains("within its reservation"), "{}", log(&request));
}

#[cfg(unix)]
fn every_part_of_a_request_reaches_the_frame(setup: Setup) {
    let rig = Rig::start(setup, &["--set-env", "A=host", "--set-env", "B=host", "--gpus", "2"]);
    let variables = |value: &str, names: &[&str]| -> BTreeMap<_, _> {
        names.iter().map(|name| (name.to_string(), value.into())).collect()
    };
    let script = r#"printf '<%s>' "$@" $A $B $C $GPUS $PATH $PWD $(id -un); echo"#;
    let words = ["sh", "-c", script, "sh", "a  b", "$HOME", "", "it's"].map(String::from).into();
    let mut request = LaunchRequest {
        command: Some(Command::Arguments(v1::Arguments { words })),
        env: variables("/usr/bin", &["A", "PATH"]),
        default_env: variables("default", &["B", "C"]),
        assigned_env: [("GPUS".into(), v1::Assigned::GpuIndices.into())].into(),
        directory: "/usr".into(),
        labels: variables("sq010", &["sequence"]),
        job_name: "shot".into(),
        frame_name: "0042".into(),
        ..rig.site.request("")
    };
    request.reservation.as_mut().unwrap().gpus = 2;
    let frame = rig.run_typed(&request);
    let printed = "<a  b><$HOME><><it's></usr/bin><host><default><0,1></usr/bin></usr><";
    assert_has(&log(&request), printed);
    assert!(setup.who != Who::Root || log(&request).contains(&format!("<{}>", ALICE.name)));
    assert!(frame.command.starts_with("sh -c ") && log(&request).contains(&frame.command));
    assert_eq!(rig.cli(&["status", "42", "--json"]).json()["labels"]["sequence"], "sq010");

    let flood = limited(rig.site.request("yes"), |limits| limits.log_kib = 64);
    assert_eq!(status(&rig.run_typed(&flood)), (287, KillCause::LogTooLarge));
    let words = vec!["no-such-program".into()];
    let mistyped = LaunchRequest {
        command: Some(Command::Arguments(v1::Arguments { words })),
        ..rig.site.request("")
    };
    assert_has(&rig.run_typed(&mistyped).cause.unwrap().evidence, "not found");
}

fn a_key_names_one_request(setup: Setup) {
    let rig = Rig::start(setup, &[ALONE, &["--cores", "1"]].concat());
    let request = rig.site.request("sleep 600");
    let first = rig.client.start(&request).unwrap();
    let code = |request: LaunchRequest| rig.client.start(&request).unwrap_err().code();
    assert!(!first.is_repeat && rig.client.start(&request).unwrap().is_repeat);
    assert_eq!(
        code(LaunchRequest { key: request.key.clone(), ..rig.site.request("true") }),
        Code::AlreadyExists
    );
    assert_eq!(
        code(LaunchRequest { frame_id: "other".into(), ..request.clone() }),
        Code::AlreadyExists
    );
    assert_eq!(code(rig.site.request("true")), Code::Aborted);

    let late = rig.site.request("true");
    let attempt = format!("{0},{0},0", late.key);
    assert_eq!(rig.cli(&["kill", "--attempt", &attempt]).code, Some(0));
    assert_eq!(rig.cli(&["kill", &request.key]).code, Some(0));
    assert_eq!(code(late), Code::FailedPrecondition);
    rig.client.acknowledge(&first.attempt_id).unwrap();
    assert!(rig.client.start(&request).unwrap().is_repeat);
}

fn the_key_alone_names_an_attempt_in_every_call(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    let [running, late] =
        ["7", "8"].map(|id| LaunchRequest { frame_id: id.into(), ..rig.site.request("sleep 600") });
    let kill = |key: &str| {
        rig.cli(&["kill", "--json", "--attempt", &format!("{key},{key},0")]).json()["result"]
            .clone()
    };
    rig.client.start(&running).unwrap();
    let key = &running.key;
    let keep = vec![v1::AttemptKey {
        resource_id: key.clone(),
        frame_id: key.clone(),
        dispatch_time_ms: 0,
    }];
    let reconcile = v1::ReconcileRequest { scheduler_epoch: 1, fence: u64::MAX, keep };
    let reconciled = block_on(rig.client.api().reconcile(reconcile)).unwrap().into_inner();
    assert_eq!(reconciled, v1::ReconcileResponse::default());
    assert_eq!(rig.client.acknowledge(key).unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!([kill(key), kill(&late.key)], ["killed", "unknown"]);
    assert_eq!(rig.client.start(&late).unwrap_err().code(), Code::FailedPrecondition);

    assert_eq!(rig.client.acknowledge("7").unwrap_err().code(), Code::InvalidArgument);
    rig.client.acknowledge("a key that is long forgotten").unwrap();
    assert_eq!(rig.client.own_host().undelivered_reports, 1);
    rig.client.acknowledge(key).unwrap();
    assert_eq!(rig.client.own_host().undelivered_reports, 0);
}

fn more_than_the_host_has_is_a_lasting_refusal(setup: Setup) {
    let rig = Rig::start(setup, &[ALONE, &["--cores", "3", "--gpus", "1"]].concat());
    rig.cli(&["lock"]);
    let refusal = |cores, gpus| {
        let reservation = Some(v1::Resources { cores, gpus, memory_kib: 0 });
        rig.client.start(&LaunchRequest { reservation, ..rig.site.request("true") }).unwrap_err()
    };
    let codes = [refusal(3.0, 1), refusal(99.0, 0), refusal(1.0, 2)].map(|refusal| refusal.code());
    assert_eq!(codes, [Code::Aborted, Code::OutOfRange, Code::OutOfRange]);
    assert_has(refusal(99.0, 0).message(), "the host has 3 cores");
}

fn a_bad_request_is_refused_with_the_reason(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    type Change = fn(&mut LaunchRequest);
    let changes: [(Change, &str); 11] = [
        (|request| request.key.clear(), "key must have"),
        (|request| request.command = None, "no command"),
        (|request| request.command = Some(Command::Arguments(<_>::default())), "no command"),
        (|request| request.command = Some(Command::ShellText("a\0".into())), "NUL"),
        (|request| request.reservation = None, "reservation.cores"),
        (|request| request.reservation.as_mut().unwrap().cores = f64::NAN, "no possible number"),
        (|request| request.directory = "here".into(), "directory is \"here\""),
        (|request| request.log = None, "log.path"),
        (|request| request.env = [("A=B".into(), String::new())].into(), "cannot be set"),
        (|request| request.labels = [("a".into(), "b".repeat(256))].into(), "32 labels"),
        (|request| request.assigned_env = [("A".into(), 99)].into(), "does not know"),
    ];
    for (change, why) in changes {
        let mut request = rig.site.request("true");
        change(&mut request);
        let refusal = rig.client.start(&request).unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument, "{why}");
        assert_has(refusal.message(), why);
    }
    let mut request = limited(rig.site.request("true"), |limits| limits.memory_kib = 1024);
    request.reservation.as_mut().unwrap().memory_kib = 2048;
    assert_has(rig.client.start(&request).unwrap_err().message(), "below the reservation");
    assert_eq!(rig.client.watch("7").err().unwrap().code(), Code::InvalidArgument);
    assert_eq!(rig.client.acknowledge("").unwrap_err().code(), Code::InvalidArgument);

    // A folder that is given for the log stays where it is.
    rig.run_typed(&rig.site.request("true"));
    let mut request = rig.site.request("true");
    request.log.as_mut().unwrap().path = rig.site.path("logs").display().to_string();
    assert_eq!(status(&rig.run_typed(&request)), (256, KillCause::LaunchFailed));
    assert!(rig.site.path("logs").is_dir());
}

fn a_cursor_resumes_with_what_has_changed(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let settle = |rig: &Rig| {
        let frame = rig.launch("true");
        rig.wait_until_settled(&frame);
        frame.frame_id
    };
    let before = settle(&rig);
    let listed = block_on(rig.client.api().list_frames(v1::ListFramesRequest::default()));
    let cursor = listed.unwrap().into_inner().cursor;
    let after = [settle(&rig), settle(&rig)];

    let mut watch = rig.client.watch(&cursor).unwrap();
    assert_eq!(next(&mut watch).frame_id, after[0]);
    assert_eq!(next(&mut rig.client.watch(&watch.cursor).unwrap()).frame_id, after[1]);

    rig.crash_and_restart();
    let mut watch = rig.client.watch(&cursor).unwrap();
    let replayed = [(); 3].map(|()| next(&mut watch).frame_id);
    assert!(after.iter().chain([&before]).all(|id| replayed.contains(id)), "{replayed:?}");
}

fn an_opencue_scheduler_never_hears_of_a_typed_launch(setup: Setup) {
    let rig = Rig::start(setup, &["--report-interval", "20ms"]);
    rig.scheduler.heard().bookings = Some(Bookings::default());
    let request = rig.site.request(&await_file("go"));
    let id = rig.client.start(&request).unwrap().attempt_id;
    // This one's death shows that the scheduler has been asked.
    assert_eq!(exit(&rig.run("sleep 600")), (286, 9));
    let report = rig.scheduler.next_status();
    assert_eq!((report.frames.len(), report.core_info.unwrap().booked_cores), (0, 100));

    rig.site.touch("go");
    assert_eq!(status(&rig.client.ending(&id)).0, 0);
    rig.scheduler.heard().bookings = None;
    let refused = rig.frame("true");
    rig.scheduler.heard().refuse.push(refused.start_time);
    let theirs = rig.client.ending(&rig.send(refused).frame_id).attempt_id;
    assert_eq!(rig.client.acknowledge(&theirs).unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(rig.scheduler.heard().completions.len(), 1);
}

fn without_a_scheduler_every_ending_is_a_callers_to_acknowledge(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    rig.launch("exit 7");
    let ended = next(&mut rig.client.watch("").unwrap());
    rig.client.acknowledge(&ended.attempt_id).unwrap();
    assert_eq!((status(&ended).0, rig.client.own_host().undelivered_reports), (7, 0));

    let mixed = rig.site.output(&["config", "check", "--scheduler", "none,cuebot"]);
    assert_has(&mixed.err, "beside others");
}
