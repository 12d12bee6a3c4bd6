//! What has to be counted as it happens.

use std::{
    sync::atomic::AtomicU64,
    time::{Duration, SystemTime},
};

use framewarden_proto::v1;
use framewarden_supervisor::{Ending, Outcome, Usage, Waits};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::ConstGauge, histogram::Histogram},
    registry::Registry,
};

use super::gauges::{Labels, variants};
use crate::{
    api::{convert, names},
    model::{Cause, ExitReport, Launch, Reason},
    runtime::Observer,
    units::epoch_millis,
};

const RESULTS: [&str; 5] = ["succeeded", "failed", "killed", "launch_failed", "lost"];
/// From a bare spawn to a prolog that syncs assets.
const LATENCIES: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 5., 15., 60., 300.];
/// Cuebot's soft and hard limits are at 1.6 and 2.
const SHARES_OF_RESERVATION: [f64; 8] = [0.1, 0.25, 0.5, 0.75, 1., 1.25, 1.6, 2.];

/// Counts since the agent started.
pub(crate) struct Metrics {
    since: SystemTime,
    ended: Family<Labels, Counter>,
    core_seconds: Family<Labels, Counter<f64, AtomicU64>>,
    cpu_seconds: Counter<f64, AtomicU64>,
    /// These two have no series until something has been measured.
    io_bytes: Family<Labels, Counter>,
    wait_seconds: Family<Labels, Counter<f64, AtomicU64>>,
    kills: Family<Labels, Counter>,
    launch_failures: Family<Labels, Counter>,
    incomplete_logs: Counter,
    launch_latency: Histogram,
    kill_latency: Histogram,
    peak_memory: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let results = || RESULTS.into_iter().map(result_label);
        let failures = variants::<v1::LaunchFailure>().filter_map(|failure| {
            failure_label(&v1::Cause { launch_failure: failure.into(), ..Default::default() })
        });
        Self {
            since: SystemTime::now(),
            ended: zeroes(results()),
            core_seconds: zeroes(results()),
            cpu_seconds: Counter::default(),
            io_bytes: Family::default(),
            wait_seconds: Family::default(),
            kills: zeroes(Cause::KILLS.into_iter().map(cause_label)),
            launch_failures: zeroes(failures),
            incomplete_logs: Counter::default(),
            launch_latency: Histogram::new(LATENCIES),
            kill_latency: Histogram::new(LATENCIES),
            peak_memory: Histogram::new(SHARES_OF_RESERVATION),
        }
    }
}

impl Observer for Metrics {
    fn on_start(&self, launch: &Launch, started: SystemTime) {
        // A sequence number is the microsecond of the launch, unless the clock was set back.
        let accepted = SystemTime::UNIX_EPOCH + Duration::from_micros(launch.sequence);
        self.launch_latency.observe(seconds_between(accepted, started));
    }

    fn on_outcome(&self, launch: &Launch, outcome: &Outcome) {
        let result = result_label(match &outcome.ending {
            Ending::Exited(_) if ExitReport::of(outcome, launch).status == 0 => "succeeded",
            Ending::Exited(_) => "failed",
            Ending::Killed { .. } => "killed",
            Ending::NotStarted(_) => "launch_failed",
            Ending::Lost(_) => "lost",
        });
        let usage = &outcome.usage;
        let booked = launch.cores.as_f64();
        self.ended.get_or_create(&result).inc();
        self.core_seconds.get_or_create(&result).inc_by(booked * outcome.run_time.as_secs_f64());
        self.cpu_seconds.inc_by((usage.user_time + usage.system_time).as_secs_f64());
        self.incomplete_logs.inc_by(outcome.log_error.is_some().into());

        self.count_io_and_waits(usage);
        if let Ending::Killed { kill, .. } = &outcome.ending {
            self.kills.get_or_create(&cause_label(Cause::of_kill(kill))).inc();
            self.kill_latency.observe(seconds_between(kill.at, outcome.ended));
        }
        if let Some(failure) =
            Reason::of_outcome(outcome).map(convert::write_cause).as_ref().and_then(failure_label)
        {
            self.launch_failures.get_or_create(&failure).inc();
        }
        if let Some(reserved) = launch.reserved_memory.filter(|_| outcome.started.is_some()) {
            self.peak_memory.observe(usage.peak_rss.0 as f64 / reserved.0.max(1) as f64);
        }
    }
}

impl Metrics {
    fn count_io_and_waits(&self, usage: &Usage) {
        for (direction, bytes) in
            usage.io.iter().flat_map(|io| [("read", io.read), ("written", io.written)])
        {
            self.io_bytes.get_or_create(&vec![("direction", direction.into())]).inc_by(bytes.0);
        }
        let each = |waits: Waits| [("cpu", waits.cpu), ("io", waits.io), ("memory", waits.memory)];
        for (resource, time) in usage.waits.into_iter().flat_map(each) {
            self.wait_seconds
                .get_or_create(&vec![("resource", resource.into())])
                .inc_by(time.as_secs_f64());
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let since = ConstGauge::new(epoch_millis(self.since) as f64 / 1000.0);
        registry.register("start_time_seconds", "When the agent started", since);
        registry.register("frames_ended", "Attempts that ended", self.ended.clone());
        registry.register(
            "booked_core_seconds",
            "Cores times run time of attempts that ended",
            self.core_seconds.clone(),
        );
        registry.register(
            "frames_cpu_seconds",
            "CPU time of attempts that ended",
            self.cpu_seconds.clone(),
        );
        registry.register(
            "frames_io_bytes",
            "What attempts that ended read from storage and wrote to it",
            self.io_bytes.clone(),
        );
        registry.register(
            "frames_wait_seconds",
            "How long attempts that ended were held up",
            self.wait_seconds.clone(),
        );
        registry.register("kills", "Attempts that were killed", self.kills.clone());
        registry.register(
            "launch_failures",
            "Commands that could not start",
            self.launch_failures.clone(),
        );
        registry.register(
            "incomplete_logs",
            "Attempts that lost log text",
            self.incomplete_logs.clone(),
        );
        registry.register(
            "launch_latency_seconds",
            "From a launch to its command's start",
            self.launch_latency.clone(),
        );
        registry.register(
            "kill_latency_seconds",
            "From a kill to an empty tree",
            self.kill_latency.clone(),
        );
        registry.register(
            "peak_memory_ratio",
            "An attempt's peak over its reservation",
            self.peak_memory.clone(),
        );
    }
}

/// `increase` misses the first event of a series that appears only then.
fn zeroes<M: Default>(labels: impl Iterator<Item = Labels>) -> Family<Labels, M> {
    let family = Family::default();
    labels.for_each(|labels| drop(family.get_or_create(&labels)));
    family
}

fn result_label(result: &str) -> Labels {
    vec![("result", result.into())]
}

fn cause_label(cause: Cause) -> Labels {
    vec![("cause", cause.name().into())]
}

fn failure_label(cause: &v1::Cause) -> Option<Labels> {
    Some(vec![("reason", names::launch_failure(cause)?)])
}

fn seconds_between(earlier: SystemTime, later: SystemTime) -> f64 {
    later.duration_since(earlier).unwrap_or_default().as_secs_f64()
}
