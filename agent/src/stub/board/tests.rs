use std::time::Duration;

use framewarden_proto::v1::attempt_ended::Verdict;
use framewarden_supervisor::Bytes;

use super::{hosts::HOST_SILENCE, *};
use crate::units::Cores;

fn address(port: u16) -> Address {
    Address::new("host", port).unwrap()
}

fn report(cores: usize, mib: u64) -> HostReport {
    HostReport {
        total: Resources { cores: Cores::whole(cores), gpus: 0, memory: Bytes::from_mib(mib) },
        ..<_>::default()
    }
}

fn board(flags: &[&str], hosts: &[(usize, u64)]) -> Board {
    let mut board = Board::new(1, hosts.len());
    board.handle_job(Job::from_flags(&[flags, &["--", "true"]].concat()));
    for (port, (cores, mib)) in (1..).zip(hosts) {
        board.handle_report(&address(port), report(*cores, *mib), Instant::now());
    }
    board
}

fn actions(board: &mut Board) -> Vec<Action> {
    std::iter::from_fn(|| board.poll_action(Instant::now())).collect()
}

fn launches(board: &mut Board) -> Vec<(Address, Key)> {
    let launch =
        |action| if let Action::Launch(host, key, _) = action { Some((host, key)) } else { None };
    actions(board).into_iter().filter_map(launch).collect()
}

fn end(board: &mut Board, key: &Key, exit_status: i32) -> Option<Verdict> {
    board.handle_completion(
        key,
        v1::AttemptEnded { exit_status, max_rss_kib: 70 << 10, ..<_>::default() },
    );
    let Some(Action::Tell(_, news)) = board.poll_action(Instant::now()) else { panic!() };
    let Some(News::AttemptEnded(end)) = news.event else { panic!() };
    end.verdict
}

/// The verdicts on a job of one frame that always ends with `status`.
fn verdicts(mut board: Board, status: i32) -> Vec<Option<Verdict>> {
    std::iter::from_fn(|| launches(&mut board).pop().map(|(_, key)| end(&mut board, &key, status)))
        .collect()
}

fn more(mib: u64) -> Option<Verdict> {
    Some(Verdict::RetryMemoryKib(mib << 10))
}

#[test]
fn booking_stops_at_the_cores_or_the_memory() {
    let by_cores = ["--frames", "1-20", "--cores", "0.5"];
    assert_eq!(launches(&mut board(&by_cores, &[(2, 100), (1, 100)])).len(), 6);
    let by_memory = ["--frames", "1-20", "--memory", "40M"];
    assert_eq!(launches(&mut board(&by_memory, &[(8, 100)])).len(), 2);
}

#[test]
fn memory_doubles_up_to_the_hosts_and_then_the_frame_fails() {
    let verdicts = verdicts(board(&["--memory", "100M", "--retries", "0"], &[(1, 300)]), 33);
    let failed = Verdict::Failure("it does not fit in 300 MiB, the most that a host has".into());
    assert_eq!(verdicts, [more(200), more(300), Some(failed)]);
}

#[test]
fn a_job_without_a_limit_gets_twice_its_peak() {
    assert_eq!(verdicts(board(&[], &[(1, 1000)]), 33)[0], more(140));
}

#[test]
fn frames_that_fail_together_double_the_job_once() {
    let mut board = board(&["--frames", "1-2", "--memory", "100M"], &[(2, 1000)]);
    for (_, key) in launches(&mut board) {
        assert_eq!(end(&mut board, &key, 33), more(200));
    }
}

#[test]
fn each_kind_of_failure_has_its_number_of_attempts() {
    let attempts =
        |status| verdicts(board(&["--retries", "3"], &[(1, 100), (1, 100)]), status).len();
    assert_eq!([0, 7, 256, 286].map(attempts), [1, 4, 2, 11]);
}

#[test]
fn a_failed_launch_does_not_wait_for_a_drained_host() {
    let mut board = board(&[], &[(1, 100), (1, 100)]);
    board.handle_report(
        &address(2),
        HostReport { hold: Some("drained".into()), ..report(1, 100) },
        Instant::now(),
    );
    assert_eq!(verdicts(board, 256), [Some(Verdict::Failure("no agent could start it".into()))]);
}

#[test]
fn a_timeout_counts_only_the_time_that_the_command_has_run() {
    let (mut board, later) =
        (board(&["--timeout", "5s"], &[(1, 100)]), Instant::now() + Duration::from_secs(60));
    let (host, key) = launches(&mut board).remove(0);
    let kills = [0, 6].map(|seconds| {
        let listed = Listed {
            key: key.clone(),
            holds: None,
            running_for: Some(Duration::from_secs(seconds)),
            silent_for: None,
        };
        board.handle_report(
            &host,
            HostReport { frames: Some(vec![listed]), ..report(1, 100) },
            later,
        );
        actions(&mut board).iter().filter(|action| matches!(action, Action::Kill(..))).count()
    });
    assert_eq!(kills, [0, 1]);
}

#[test]
fn a_host_that_refused_us_is_asked_again_once_it_has_restarted() {
    let mut board = board(&[], &[(1, 100)]);
    board.handle_reconciled(&address(1), Err("not you".into()));
    assert_eq!(launches(&mut board).len(), 0);
    board.handle_report(
        &address(1),
        HostReport { revision: (1, 0), ..report(1, 100) },
        Instant::now(),
    );
    assert_eq!(launches(&mut board).len(), 1);
}

#[test]
fn a_silent_hosts_frames_go_to_another() {
    let (mut board, start) = (board(&[], &[(1, 100)]), Instant::now());
    let (_, lost) = launches(&mut board).remove(0);
    for now in (0..=HOST_SILENCE.as_secs()).map(|seconds| start + Duration::from_secs(seconds)) {
        board.handle_report(&address(2), report(1, 100), now);
        board.handle_tick(now);
    }
    let (host, again) = launches(&mut board).remove(0);
    assert_eq!((host, again.frame_id), (address(2), lost.frame_id));
}

#[test]
fn the_stubs_own_pause_is_not_a_hosts_silence() {
    let (mut board, start) = (board(&[], &[(1, 100)]), Instant::now());
    let (_, key) = launches(&mut board).remove(0);
    board.handle_tick(start);
    board.handle_tick(start + HOST_SILENCE * 2);
    assert!(board.bookings.contains_key(&key));
}

#[test]
fn an_overtaken_report_does_not_free_what_housekeeping_holds() {
    let mut board = board(&["--frames", "1-2"], &[(1, 100)]);
    let (host, key) = launches(&mut board).remove(0);
    let at = |revision, cores| HostReport {
        revision: (0, revision),
        in_housekeeping: report(cores, 0).total,
        ..report(1, 100)
    };
    board.handle_report(&host, at(5, 1), Instant::now());
    end(&mut board, &key, 0);
    board.handle_report(&host, at(4, 0), Instant::now());
    assert_eq!(launches(&mut board).len(), 0);
    board.handle_report(&host, at(6, 0), Instant::now());
    assert_eq!(launches(&mut board).len(), 1);
}

#[test]
fn only_an_acknowledged_booking_can_be_found_lost() {
    let mut board = board(&["--frames", "1-2"], &[(2, 100)]);
    let [(host, acknowledged), (_, on_its_way)] = launches(&mut board).try_into().unwrap();
    board.handle_launched(&acknowledged);
    board.handle_report(
        &host,
        HostReport { fence: Some(9), frames: Some(Vec::new()), ..report(2, 100) },
        Instant::now(),
    );
    let Some(Action::Reconcile(_, request)) = actions(&mut board).pop() else { panic!() };
    board.handle_launched(&on_its_way);
    board.handle_reconciled(
        &host,
        Ok(v1::ReconcileResponse { unknown: request.keep, released: Vec::new() }),
    );
    assert_eq!(
        [board.bookings.contains_key(&acknowledged), board.bookings.contains_key(&on_its_way)],
        [false, true]
    );
}
