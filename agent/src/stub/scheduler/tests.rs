use framewarden_proto::v1::{self, attempt_ended::Verdict::Failure};
use framewarden_supervisor::Bytes;

use super::{
    host::MAX_UNEXPLAINED_REPORTS,
    reports::{ANSWER_TIMEOUT, HOST_TIMEOUT},
    *,
};
use crate::{
    model::{Resources, memory::forecast::Footprint},
    units::Cores,
};

type Verdict = Option<v1::attempt_ended::Verdict>;

fn address(port: u16) -> Address {
    Address::new("host", port).unwrap()
}

fn report(cores: usize, mib: u64) -> HostReport {
    HostReport {
        total: Resources { cores: Cores::whole(cores), gpus: 0, memory: Bytes::from_mib(mib) },
        room: Bytes::from_mib(mib),
        ..<_>::default()
    }
}

fn scheduler(flags: &[&str], hosts: &[(usize, u64)]) -> Scheduler {
    let mut scheduler = Scheduler::new(1, hosts.len());
    let job = Job::from_flags(&[flags, &["--", "true"]].concat());
    scheduler.handle_job(Queue::new(job.into(), <_>::default(), <_>::default()), 0);
    for (port, (cores, mib)) in (1..).zip(hosts) {
        hear(&mut scheduler, port, report(*cores, *mib), Instant::now());
    }
    scheduler
}

/// The agent reports, and accepts a reconcile if that brings one.
fn hear(scheduler: &mut Scheduler, port: u16, report: HostReport, now: Instant) {
    scheduler.handle_report(&address(port), report, now);
    if scheduler.actions.pop_back_if(|action| matches!(action, Action::Reconcile(..))).is_some() {
        scheduler.handle_reconciled(
            &address(port),
            Reconciled::Accepted { unknown: <_>::default(), released: 0 },
        );
    }
}

fn actions(scheduler: &mut Scheduler) -> Vec<Action> {
    std::iter::from_fn(|| scheduler.poll_action()).collect()
}

fn launches(scheduler: &mut Scheduler) -> Vec<(Address, Key)> {
    let launch = |action| {
        if let Action::Launch(_, booking) = action {
            Some((booking.host, booking.key))
        } else {
            None
        }
    };
    actions(scheduler).into_iter().filter_map(launch).collect()
}

fn lost_keys(scheduler: &mut Scheduler) -> Vec<Key> {
    let lost = |action| if let Action::Lost(key, _) = action { Some(key) } else { None };
    actions(scheduler).into_iter().filter_map(lost).collect()
}

fn end(scheduler: &mut Scheduler, key: &Key, status: i32) -> Verdict {
    let completion = Completion {
        told: v1::AttemptEnded { exit_status: status, max_rss_kib: 70 << 10, ..<_>::default() },
        totals: v1::UsageTotals { successes: 1, needed_memory_kib: 120 * 1024, ..<_>::default() },
        ..<_>::default()
    };
    scheduler.actions.clear();
    scheduler.handle_completion(key, &completion);
    let Some(Action::Tell(.., News::Record(Record::Judged { judged, .. }))) =
        scheduler.poll_action()
    else {
        panic!()
    };
    judged.told.verdict
}

/// The verdicts on a job of one frame that always ends with `status`.
fn verdicts(mut scheduler: Scheduler, status: i32) -> Vec<Verdict> {
    std::iter::from_fn(|| {
        launches(&mut scheduler).pop().map(|(_, key)| end(&mut scheduler, &key, status))
    })
    .collect()
}

fn more(mib: u64) -> Verdict {
    Some(v1::attempt_ended::Verdict::RetryMemoryKib(mib << 10))
}

#[test]
fn booking_stops_at_the_cores_or_the_memory() {
    let by_cores = ["--frames", "1-20", "--cores", "0.5", "--memory", "1M"];
    assert_eq!(launches(&mut scheduler(&by_cores, &[(2, 100), (1, 100)])).len(), 6);
    let by_memory = ["--frames", "1-20", "--memory", "40M"];
    assert_eq!(launches(&mut scheduler(&by_memory, &[(8, 100)])).len(), 2);
}

#[test]
fn memory_doubles_up_to_the_hosts_and_then_the_frame_fails() {
    let verdicts = verdicts(scheduler(&["--memory", "100M", "--retries", "0"], &[(1, 300)]), 33);
    let failed = Some(Failure("it does not fit in 300 MiB, the most that a host has".into()));
    assert_eq!(verdicts, [more(200), more(300), failed]);
}

#[test]
fn a_job_without_a_limit_gets_more_than_its_peak() {
    assert_eq!(verdicts(scheduler(&[], &[(1, 1000)]), 33)[0], more(105));
}

fn booked_mib(scheduler: &Scheduler) -> Vec<(i32, u64)> {
    let bookings = scheduler.bookings.values();
    let mut booked: Vec<_> = bookings.map(|b| (b.task.first(), b.needs.memory.0 >> 20)).collect();
    booked.sort_unstable();
    booked
}

#[test]
fn the_job_grows_only_to_what_a_frame_that_passed_needed() {
    let mut scheduler = scheduler(&["--frames", "1-9", "--memory", "100M"], &[(2, 1000)]);
    let [(_, first), (_, second)] = launches(&mut scheduler).try_into().unwrap();
    assert_eq!(end(&mut scheduler, &first, 33), more(200));
    let (_, retry) = launches(&mut scheduler).remove(0);
    end(&mut scheduler, &second, 0);
    launches(&mut scheduler);
    assert_eq!(booked_mib(&scheduler), [(1, 200), (3, 100)]);
    end(&mut scheduler, &retry, 0);
    launches(&mut scheduler);
    assert_eq!(booked_mib(&scheduler), [(3, 100), (4, 144)]);
}

#[test]
fn one_frame_that_waits_for_memory_holds_up_no_other_but_two_do() {
    let mut scheduler = scheduler(&["--frames", "1-9", "--memory", "100M"], &[(9, 200)]);
    let [(_, first), (_, second)] = launches(&mut scheduler).try_into().unwrap();
    end(&mut scheduler, &first, 33);
    let (_, third) = launches(&mut scheduler).remove(0);
    end(&mut scheduler, &second, 33);
    assert_eq!(launches(&mut scheduler), []);
    end(&mut scheduler, &third, 33);
    launches(&mut scheduler);
    assert_eq!(booked_mib(&scheduler), [(1, 200)]);
}

#[test]
fn frames_that_fail_everywhere_leave_no_host_suspect() {
    let mut scheduler = scheduler(&["--frames", "1-3", "--memory", "1M"], &[(3, 100)]);
    let failed = launches(&mut scheduler);
    hear(&mut scheduler, 2, report(3, 100), Instant::now());
    for (_, key) in failed {
        end(&mut scheduler, &key, 7);
    }
    assert!(scheduler.jobs[0].queue.suspects.contains(&address(1)));
    let (host, key) = launches(&mut scheduler).remove(0);
    assert_eq!(host, address(2));
    end(&mut scheduler, &key, 7);
    assert!(!scheduler.jobs[0].queue.suspects.contains(&address(1)));
}

#[test]
fn each_kind_of_failure_has_its_number_of_attempts() {
    let attempts =
        |status| verdicts(scheduler(&["--retries", "3"], &[(1, 100), (1, 100)]), status).len();
    assert_eq!([0, 7, 256, 286].map(attempts), [1, 4, 2, 11]);
}

#[test]
fn a_failed_launch_does_not_wait_for_a_drained_host() {
    let mut scheduler = scheduler(&[], &[(1, 100), (1, 100)]);
    scheduler.handle_report(
        &address(2),
        HostReport { hold: Some("drained".into()), ..report(1, 100) },
        Instant::now(),
    );
    assert_eq!(verdicts(scheduler, 256), [Some(Failure("no agent could start it".into()))]);
}

#[test]
fn a_suspect_host_gets_nothing_while_a_good_one_is_short_of_memory() {
    let mut scheduler = scheduler(&["--frames", "1-9", "--memory", "1M"], &[(3, 100)]);
    let failed = launches(&mut scheduler);
    let held = HostReport { hold: Some("memory".into()), is_held_briefly: true, ..report(3, 100) };
    hear(&mut scheduler, 2, held, Instant::now());
    for (_, key) in failed {
        end(&mut scheduler, &key, 7);
    }
    assert_eq!(launches(&mut scheduler), []);
    hear(&mut scheduler, 2, report(3, 100), Instant::now());
    let hosts: Vec<_> = launches(&mut scheduler).into_iter().map(|(host, _)| host).collect();
    assert_eq!(hosts, [2; 3].map(address));
}

#[test]
fn a_job_that_has_passed_frames_before_does_not_stop_early() {
    let attempts = |skip: Option<&str>| {
        let mut job = Job::from_flags(&["--frames", "1-9", "--retries", "0", "--", "false"]);
        job.skip = skip.map(|range| range.parse().unwrap());
        let mut scheduler = Scheduler::new(1, 1);
        scheduler.handle_job(Queue::new(job.into(), <_>::default(), <_>::default()), 0);
        hear(&mut scheduler, 1, report(1, 100), Instant::now());
        verdicts(scheduler, 7).len()
    };
    assert_eq!([None, Some("1")].map(attempts), [5, 8]);
}

#[test]
fn a_host_that_refused_us_is_asked_again_once_it_has_restarted() {
    let mut scheduler = scheduler(&[], &[(1, 100)]);
    scheduler.handle_reconciled(&address(1), Reconciled::Refused("not you".into()));
    assert_eq!(launches(&mut scheduler).len(), 0);
    hear(&mut scheduler, 1, HostReport { is_reconnected: true, ..report(1, 100) }, Instant::now());
    assert_eq!(launches(&mut scheduler).len(), 1);
}

#[test]
fn a_silent_hosts_frames_go_to_another() {
    let mut scheduler = scheduler(&[], &[(1, 100)]);
    let start = Instant::now();
    let (_, lost) = launches(&mut scheduler).remove(0);
    for now in (0..=HOST_TIMEOUT.as_secs()).map(|seconds| start + Duration::from_secs(seconds)) {
        hear(&mut scheduler, 2, report(1, 100), now);
        scheduler.handle_tick(now);
    }
    assert_eq!(lost_keys(&mut scheduler), std::slice::from_ref(&lost));
    end(&mut scheduler, &lost, 286);
    let (host, again) = launches(&mut scheduler).remove(0);
    assert_eq!((host, again.frame_id), (address(2), lost.frame_id));
}

#[test]
fn the_stubs_own_pause_is_not_a_hosts_silence() {
    let mut scheduler = scheduler(&[], &[(1, 100)]);
    let start = Instant::now();
    let (_, key) = launches(&mut scheduler).remove(0);
    scheduler.handle_tick(start);
    scheduler.handle_tick(start + HOST_TIMEOUT * 2);
    assert!(scheduler.bookings.contains_key(&key));
}

#[test]
fn only_an_acknowledged_booking_can_be_found_lost() {
    let mut scheduler = scheduler(&["--frames", "1-2", "--memory", "1M"], &[(2, 100)]);
    let [(host, acknowledged), (_, on_its_way)] = launches(&mut scheduler).try_into().unwrap();
    scheduler.handle_launched(&acknowledged);
    scheduler.handle_report(&host, HostReport { fence: 9, ..report(2, 100) }, Instant::now());
    let Some(Action::Reconcile(_, request)) = actions(&mut scheduler).pop() else { panic!() };
    scheduler.handle_launched(&on_its_way);
    scheduler.handle_reconciled(
        &host,
        Reconciled::Accepted { unknown: request.keep.into_iter().collect(), released: 0 },
    );
    assert_eq!(lost_keys(&mut scheduler), [acknowledged]);
}

#[test]
fn what_housekeeping_holds_is_not_booked() {
    let mut scheduler = scheduler(&["--frames", "1-2"], &[(1, 100)]);
    let (_, key) = launches(&mut scheduler).remove(0);
    let holding = |cores| HostReport { in_housekeeping: report(cores, 0).total, ..report(1, 100) };
    hear(&mut scheduler, 1, holding(1), Instant::now());
    end(&mut scheduler, &key, 0);
    assert_eq!(launches(&mut scheduler).len(), 0);
    hear(&mut scheduler, 1, holding(0), Instant::now());
    assert_eq!(launches(&mut scheduler).len(), 1);
}

#[test]
fn a_frame_waits_for_its_host_for_as_long_as_a_neighbour_may_be_the_reason() {
    let mut scheduler = scheduler(&["--frames", "1-2", "--memory", "1M"], &[(2, 100)]);
    let [(_, neighbour), (_, mut key)] = launches(&mut scheduler).try_into().unwrap();
    let not_started = Completion { may_start_later: true, ..Completion::refused("no room") };
    let mut fail_and_hear = |scheduler: &mut Scheduler, frames: Vec<ListedFrame>| {
        scheduler.handle_completion(&key, &not_started);
        assert_eq!(launches(scheduler), []);
        hear(scheduler, 1, HostReport { frames, ..report(2, 100) }, Instant::now());
        launches(scheduler).pop().map(|(_, again)| key = again).is_some()
    };
    let listed = ListedFrame {
        key: neighbour.clone(),
        holds: report(1, 0).total,
        footprint: <_>::default(),
    };
    assert!((0..100).all(|_| fail_and_hear(&mut scheduler, vec![listed.clone()])));
    end(&mut scheduler, &neighbour, 0);
    let tries = (0..100).take_while(|_| fail_and_hear(&mut scheduler, Vec::new())).last();
    assert_eq!((tries, scheduler.jobs.len()), (Some(MAX_UNEXPLAINED_REPORTS - 1), 0));
}

/// Host 1 reports that each of its frames holds so much, and has grown by so much of late.
fn measure(scheduler: &mut Scheduler, host: HostReport, mib: u64, growth: u64) {
    let [now, growth] = [mib, growth].map(Bytes::from_mib);
    let footprint =
        Footprint { now, peak: now, growth, age: Duration::from_secs(1), ..<_>::default() };
    let listed = |it: &Booking| ListedFrame { key: it.key.clone(), holds: it.holds, footprint };
    let frames = scheduler.bookings.values().map(listed).collect();
    hear(scheduler, 1, HostReport { frames, ..host }, Instant::now());
}

#[test]
fn a_job_without_memory_tries_one_frame_and_fills_the_host_by_what_that_shows() {
    for (mib, growth, more) in [(5, 0, 7), (200, 0, 2), (20, 20, 0)] {
        let mut scheduler = scheduler(&["--frames", "1-99"], &[(8, 1000)]);
        assert_eq!(launches(&mut scheduler).len(), 1);
        measure(&mut scheduler, report(8, 1000), mib, growth);
        assert_eq!(launches(&mut scheduler).len(), more, "{mib} MiB, growing by {growth}");
        let why = scheduler.why_waiting(&scheduler.jobs[0].queue.job.id);
        assert_eq!(why.contains("frames wait for memory"), more < 7, "{why}");
    }
}

#[test]
fn frames_that_have_yet_to_allocate_count_for_what_one_that_passed_held() {
    let mut scheduler = scheduler(&["--frames", "1-99"], &[(8, 250)]);
    let (_, first) = launches(&mut scheduler).remove(0);
    end(&mut scheduler, &first, 0);
    launches(&mut scheduler);
    measure(&mut scheduler, report(8, 250), 1, 0);
    launches(&mut scheduler);
    assert_eq!(booked_mib(&scheduler), [(2, 70), (3, 70), (4, 70)]);
    let why = scheduler.why_waiting(&scheduler.jobs[0].queue.job.id);
    assert_eq!(why, "95 frames wait for memory: each is forecast to need 70 MiB.");
}

#[test]
fn an_idle_host_takes_a_frame_whatever_is_forecast() {
    assert_eq!(verdicts(scheduler(&["--frames", "1-9"], &[(8, 50)]), 0), vec![None; 9]);
}

#[test]
fn an_agent_that_goes_silent_is_named_within_seconds_and_gets_no_frames() {
    let mut scheduler = scheduler(&["--frames", "1-2"], &[(1, 100)]);
    let ((_, key), start) = (launches(&mut scheduler).remove(0), Instant::now());
    let is_named = |action: &Action| matches!(action, Action::Announce(note) if note.contains("host:1 does not answer"));
    let named_at = (0..60).find(|second| {
        scheduler.handle_tick(start + Duration::from_secs(*second));
        actions(&mut scheduler).iter().any(is_named)
    });
    assert_eq!(named_at, Some(3 + ANSWER_TIMEOUT.as_secs()));
    end(&mut scheduler, &key, 0);
    assert_eq!(launches(&mut scheduler), []);
}
