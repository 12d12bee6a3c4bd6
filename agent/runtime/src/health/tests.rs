use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use framewarden_supervisor::{Bytes, Exit, LaunchFailure, LaunchFault};
use tokio::time::sleep;

use super::{
    FramesUnit,
    check::{self, Check, Monitor, Pace, Verdict},
    command::last_lines,
    failed_launches::FailedLaunches,
    frames_unit::{MIN_HOLD, POLL_INTERVAL, REPORT_TIMEOUT},
};
use crate::{
    fakes::{self, FakeTrees, SECOND},
    model::{Cause, Delivery, HoldKind, Launch},
    shared_table::SharedTable,
};

const MOMENT: Duration = Duration::from_millis(10);
const PACE: Pace = Pace::BUILT_IN;

fn reasons(table: &SharedTable) -> Vec<String> {
    table.read().holds().map(|hold| hold.to_string()).collect()
}

#[derive(Default)]
struct Disk {
    /// It hangs while this is `None`.
    verdict: Mutex<Option<Verdict>>,
    runs: AtomicUsize,
}

impl Disk {
    fn set(&self, verdict: impl Into<Option<Verdict>>) {
        *self.verdict.lock().unwrap() = verdict.into();
    }
}

#[async_trait]
impl Check for Arc<Disk> {
    const KIND: HoldKind = HoldKind::StateDisk;
    const SUBJECT: &'static str = "the disk";

    async fn run(&self) -> Verdict {
        self.runs.fetch_add(1, Relaxed);
        loop {
            if let Some(verdict) = self.verdict.lock().unwrap().clone() {
                return verdict;
            }
            sleep(MOMENT).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_holds_the_host_from_its_failure_until_it_passes() {
    let table = fakes::table();
    let disk = Arc::new(Disk::default());
    disk.set(Verdict::Pass);
    let monitor = Monitor::new(disk.clone(), table.clone());
    tokio::spawn(monitor.clone().run());
    sleep(MOMENT).await;
    disk.set(Verdict::Fail("full\x1b[2J".into()));
    sleep(PACE.interval / 2).await;
    assert!(!table.read().is_held());
    monitor.check_now();
    sleep(MOMENT).await;
    assert!(matches!(&*reasons(&table), [why] if why.starts_with("full") && !why.contains('\x1b')));

    disk.set(Verdict::Unknown);
    sleep(PACE.interval).await;
    assert!(table.read().has_fault());
    disk.set(Verdict::Pass);
    sleep(PACE.retry + MOMENT).await;
    assert!(!table.read().is_held());

    disk.set(Verdict::Fail("full".into()));
    sleep(PACE.interval).await;
    assert_eq!(reasons(&table), ["full"]);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_hangs_holds_the_host_and_is_not_run_again_meanwhile() {
    let table = fakes::table();
    let disk = Arc::new(Disk::default());
    tokio::spawn(Monitor::new(disk.clone(), table.clone()).run());
    sleep(3 * PACE.timeout).await;
    assert_eq!(reasons(&table), ["the disk has not answered in 30.0s"]);
    assert_eq!(disk.runs.load(Relaxed), 1);
    disk.set(Verdict::Pass);
    sleep(2 * MOMENT).await;
    assert!(!table.read().is_held());
}

fn failed_launches(limit: usize) -> (Arc<FailedLaunches>, Arc<SharedTable>) {
    let table = fakes::table();
    let settings = fakes::settings(|settings| settings.health.hold_after_failed_launches = limit);
    let launches = FailedLaunches::new(settings, table.clone());
    tokio::spawn(launches.clone().run());
    (launches, table)
}

fn fail(launches: &FailedLaunches, job: &str, user: &str, fault: LaunchFault) {
    let launch = Launch { job_name: job.into(), user_name: user.into(), ..Launch::default() };
    launches.on_failure(&launch, &LaunchFailure::new(fault, "why"));
}

fn fail_for_the_host(launches: &FailedLaunches, times: usize) {
    for _ in 0..times {
        launches.on_failure(&Launch::default(), &LaunchFailure::of_host("no keeper"));
    }
}

const NO_PROGRAM: i32 = if cfg!(windows) { 9009 } else { 127 };

fn exit(launches: &FailedLaunches, user: &str, code: i32) {
    launches.on_start();
    launches.on_exit(
        &Launch { user_name: user.into(), ..Launch::default() },
        Exit::Code(code),
        MOMENT,
    );
}

#[tokio::test(start_paused = true)]
async fn missing_programs_hold_the_host_unless_a_command_has_worked_in_between() {
    let (launches, table) = failed_launches(3);
    let start_frame = |ago: Duration| {
        let id = fakes::run_frame(&table, Launch::default(), Bytes::ZERO);
        let started = std::time::SystemTime::now() - ago;
        fakes::change_status(&table, id, |status| status.started = Some(started));
        id
    };
    let miss = |users: [&str; 2]| users.map(|user| exit(&launches, user, NO_PROGRAM));
    miss(["a", "b"]);
    exit(&launches, "c", 1);
    miss(["d", "e"]);
    sleep(600 * SECOND).await;
    start_frame(60 * SECOND);
    miss(["f", "g"]);
    assert!(!table.read().is_held());

    // That frame had its program before these began to fail.
    exit(&launches, "h", NO_PROGRAM);
    assert!(matches!(&*reasons(&table), [why] if why.contains("a program that is missing")));
}

#[tokio::test(start_paused = true)]
async fn one_jobs_or_one_users_mistakes_never_hold_the_host() {
    use LaunchFault::*;
    let (launches, table) = failed_launches(1);
    for fault in [UnknownUser, LogUnusable, SpawnFailed, PrologFailed, PrologTimedOut].repeat(3) {
        fail(&launches, "job", "ann", fault);
    }
    for job in ["second", "third", "fourth"] {
        for fault in [LogUnusable, PrologFailed, PrologTimedOut, ImageUnusable] {
            fail(&launches, job, "ann", fault);
        }
        exit(&launches, "ann", NO_PROGRAM);
    }
    assert!(!table.read().is_held());
}

#[tokio::test(start_paused = true)]
async fn the_same_failure_for_several_users_holds_the_host() {
    for fault in [LaunchFault::PrologTimedOut, LaunchFault::LogUnusable] {
        let (launches, table) = failed_launches(3);
        for name in ["a", "b", "c"] {
            assert!(!table.read().is_held());
            fail(&launches, name, name, fault);
        }
        assert!(table.read().has_fault());
    }
}

#[tokio::test(start_paused = true)]
async fn the_hold_doubles_up_to_a_limit_until_a_frame_works() {
    let (launches, table) = failed_launches(3);
    let is_held_for = async |minutes: u32| {
        // Those beyond the third were under way, and do not lengthen the hold.
        fail_for_the_host(&launches, 10);
        sleep(minutes * 60 * SECOND - SECOND).await;
        let was_held = table.read().is_held();
        sleep(2 * SECOND).await;
        was_held && !table.read().is_held()
    };
    for minutes in [1, 2, 4, 8, 16, 16] {
        assert!(is_held_for(minutes).await, "{minutes}");
    }
    exit(&launches, "ann", 0);
    assert!(is_held_for(1).await);
}

#[tokio::test(start_paused = true)]
async fn failures_count_only_in_a_row_and_only_if_nothing_else_explains_them() {
    let (launches, table) = failed_launches(3);
    fail_for_the_host(&launches, 2);
    launches.on_start();
    fail_for_the_host(&launches, 2);
    check::hold(&table, HoldKind::NoPids, "no pids");
    fail_for_the_host(&launches, 10);
    assert_eq!(reasons(&table), ["no pids"]);

    let (launches, table) = failed_launches(0);
    fail_for_the_host(&launches, 10);
    assert!(!table.read().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_lost_unit_holds_the_host_and_ends_the_agent_once_reports_are_out_or_overdue() {
    for is_reported in [true, false] {
        let table = fakes::table();
        let trees = FakeTrees::new(&table);
        let frame = fakes::run_frame(&table, Launch::default(), Bytes::ZERO);
        let is_lost = Arc::new(AtomicBool::new(false));
        let seen = is_lost.clone();
        let unit = FramesUnit {
            name: Some("frames.service".into()),
            is_lost: Box::new(move || seen.load(Relaxed)),
            table: table.clone(),
            trees: trees.clone(),
        };
        let exit = tokio::spawn(async move { unit.wait_until_lost().await });
        sleep(2 * REPORT_TIMEOUT).await;
        assert!(!table.read().is_held());

        is_lost.store(true, Relaxed);
        sleep(POLL_INTERVAL + MOMENT).await;
        assert!(table.read().has_fault());
        assert_eq!(trees.kills(), [(frame, Cause::Shutdown)]);
        fakes::end_frame(&table, frame);
        sleep(2 * MIN_HOLD).await;
        assert!(!exit.is_finished());
        if is_reported {
            table.change(|table| table.advance_delivery(frame, Delivery::Settled));
        }
        sleep(if is_reported { MOMENT } else { REPORT_TIMEOUT }).await;
        assert!(exit.is_finished());
    }
}

#[test]
fn a_reason_has_the_end_of_the_output() {
    assert_eq!(last_lines("a\nb\r\n\n c\nd\n"), "b; c; d");
    let end = last_lines(&format!("{}end", "é".repeat(1000)));
    assert!(end.starts_with('…') && end.ends_with("éend") && end.len() < 500, "{end}");
}
