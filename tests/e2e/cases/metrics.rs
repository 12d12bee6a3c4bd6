//! What a Prometheus server is told. `tests/metrics/run` has its own tool check the format.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
};

use framewarden_proto::rqd::RunFrame;

use crate::{hog, rig::*};

crate::cases! {
    Once, Nothing:
        endings_are_counted_under_labels_that_were_there_from_the_start,
        gauges_follow_the_host,
        a_report_that_no_scheduler_takes_shows,
        idle_and_rude_callers_keep_no_scrape_out,
        a_taken_port_stops_the_start;
}

pub(super) fn start(setup: Setup, flags: &[&str]) -> (Rig, SocketAddr) {
    let address = fresh_address();
    (Rig::start(setup, &[&["--metrics", &address.to_string()], flags].concat()), address)
}

/// Empty if the agent hangs up first.
fn ask(address: SocketAddr, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut answer));
    answer
}

/// Each series, without the prefix that they share.
pub(super) fn scrape(address: SocketAddr) -> BTreeMap<String, f64> {
    let answer = ask(address, "GET /metrics HTTP/1.1\r\nHost: agent\r\n\r\n");
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    let series =
        answer.lines().filter_map(|line| line.strip_prefix("framewarden_")?.split_once(' '));
    series.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

#[track_caller]
fn assert_values(scraped: &BTreeMap<String, f64>, expected: &[(&str, u32)]) {
    for (series, value) in expected {
        assert_eq!(scraped.get(*series), Some(&f64::from(*value)), "{series} in {scraped:#?}");
    }
}

fn endings_are_counted_under_labels_that_were_there_from_the_start(setup: Setup) {
    let (rig, address) = start(setup, &["--prolog", "sleep 0.1"]);
    let before = scrape(address);
    rig.run("true");
    rig.run("exit 3");
    rig.killed(&rig.sleeping("sleep 600"), super::OVERBOARD);
    rig.done(&rig.send(RunFrame {
        log_dir: rig.site.path("state.log/logs").display().to_string(),
        ..rig.frame("true")
    }));

    let after = scrape(address);
    // These two wait for a measurement, which not every system gives.
    let is_measured =
        |name: &&String| name.starts_with("frames_io_") || name.starts_with("frames_wait_");
    assert!(before.keys().eq(after.keys().filter(|name| !is_measured(name))), "{after:#?}");
    assert_values(
        &after,
        &[
            (r#"frames_ended_total{result="succeeded"}"#, 1),
            (r#"frames_ended_total{result="failed"}"#, 1),
            (r#"frames_ended_total{result="killed"}"#, 1),
            (r#"frames_ended_total{result="launch_failed"}"#, 1),
            (r#"kills_total{cause="frame_overboard"}"#, 1),
            (r#"kills_total{cause="user_request"}"#, 0),
            (r#"launch_failures_total{reason="log_unusable"}"#, 1),
            (r#"launch_latency_seconds_bucket{le="0.1"}"#, 0),
            (r#"launch_latency_seconds_bucket{le="60.0"}"#, 3),
            (r#"kill_latency_seconds_bucket{le="60.0"}"#, 1),
            (r#"peak_memory_ratio_bucket{le="0.5"}"#, 3),
        ],
    );
}

fn gauges_follow_the_host(setup: Setup) {
    let (rig, address) = start(setup, &["--memory", "512M"]);
    rig.sleeping("sleep 600");
    rig.send(rig.site.frame(&hog::hold(48, 600.0), 16));
    rig.cli(&["lock", "--cores", "2"]);
    rig.cli(&["drain"]);
    // Frames are measured at one pace, and the host is read at another.
    let scraped = wait_for("the hog to show in both", || {
        Some(scrape(address))
            .filter(|seen| seen["frames_memory_bytes"] >= f64::from(48 << 20))
            .filter(|seen| seen["memory_available_bytes"] <= f64::from((512 - 48) << 20))
    });
    assert_values(
        &scraped,
        &[
            (r#"frames{state="running"}"#, 2),
            (r#"frames{state="stuck"}"#, 0),
            ("frames_reserved_memory_bytes", 528 << 20),
            ("frames_over_reservation", 1),
            ("memory_bytes", 512 << 20),
            ("cores", 64),
            ("idle_cores", 60),
            ("locked_cores", 2),
            (r#"hold{kind="drained"}"#, 1),
            (r#"hold{kind="memory_pressure"}"#, 0),
        ],
    );
}

fn a_report_that_no_scheduler_takes_shows(setup: Setup) {
    let (site, scheduler, address) = (Site::new(setup), fresh_address(), fresh_address());
    let mut agent = Agent::new(&site, "state", scheduler, &["--metrics", &address.to_string()]);
    agent.start(&site);
    agent.client().launch(&site.frame("true", 64)).unwrap();
    wait_until("the report to age", || scrape(address)["oldest_undelivered_report_seconds"] > 0.1);
    assert_values(&scrape(address), &[("undelivered_reports", 1)]);

    let _scheduler = Scheduler::start(scheduler);
    wait_until("its delivery", || scrape(address)["undelivered_reports"] == 0.0);
    assert_values(&scrape(address), &[("oldest_undelivered_report_seconds", 0)]);
}

fn idle_and_rude_callers_keep_no_scrape_out(setup: Setup) {
    let (_rig, address) = start(setup, &[]);
    let idle: Vec<_> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_values(&scrape(address), &[("cores", 64)]);
    let is_open = |stream: &&TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut [0]).is_err()
    };
    assert!(idle.iter().filter(is_open).count() <= 16);

    assert_has(&ask(address, "POST /metrics HTTP/1.1\r\n\r\n"), "404");
    assert_has(&ask(address, "\x16\x03\x01 nonsense\r\n\r\n"), "400");
    let endless = format!("GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(100_000));
    assert!(!ask(address, &endless).contains("framewarden_"));
    assert_values(&scrape(address), &[("cores", 64)]);
}

fn a_taken_port_stops_the_start(setup: Setup) {
    let (site, address) = (Site::new(setup), fresh_address());
    let _holder = TcpListener::bind(address).unwrap();
    let agent = Agent::new(&site, "state", fresh_address(), &["--metrics", &address.to_string()]);
    let finished = site.output(&agent.args());
    assert_eq!(finished.code, Some(1));
    assert_has(&finished.err, &format!("cannot serve metrics on {address}"));
}
