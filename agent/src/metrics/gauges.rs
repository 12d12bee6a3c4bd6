//! What is read at each scrape, from the same view that `status` gets.

use std::sync::atomic::AtomicU64;

use framewarden_proto::v1::{self, FrameState};
use prometheus_client::{
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{Labels, variants};
use crate::{names, units::from_epoch_millis};

struct Gauges<'a>(&'a mut Registry);

pub(super) fn register(registry: &mut Registry, host: &v1::Host, frames: &[v1::Frame]) {
    let mut gauges = Gauges(registry);
    gauges.of_host(host);
    gauges.of_memory(&host.pressure.clone().unwrap_or_default());
    gauges.of_gpus(host);
    gauges.of_frames(frames);
    gauges.of_reports(frames);
}

impl Gauges<'_> {
    fn of_host(&mut self, host: &v1::Host) {
        let build =
            vec![("version", host.version.clone()), ("containment", host.containment.clone())];
        self.each("info", "Always 1", [(build, 1.0)]);
        self.one("cores", "Cores on offer", host.total_cores);
        self.one("idle_cores", "Cores that a new frame could have", host.idle_cores);
        self.one("locked_cores", "Cores kept from new frames", host.locked_cores);
        let holds = variants().map(|kind| {
            let is_held = host.holds.iter().any(|hold| hold.kind() == kind);
            (vec![("kind", names::hold(kind))], is_held.into())
        });
        self.each("hold", "1 while the host takes no frames for this reason", holds);
        self.one("refused_callers", "Callers refused in the last day", host.refusals.len() as f64);
    }

    fn of_memory(&mut self, bound: &v1::Pressure) {
        for (name, help, kib) in [
            ("memory_bytes", "The tightest bound on the frames' memory", bound.total_kib),
            ("memory_available_bytes", "What is available of that bound", bound.available_kib),
            ("memory_headroom_bytes", "What the agent keeps available", bound.headroom_kib),
            ("swap_free_bytes", "Free swap", bound.free_swap_kib),
        ] {
            self.one(name, help, bytes(kib));
        }
        self.one(
            "memory_stall_ratio",
            "Share of recent time spent waiting for memory",
            bound.stall,
        );
    }

    fn of_gpus(&mut self, host: &v1::Host) {
        let each = |kib: fn(&v1::Gpu) -> u64| {
            host.gpus.iter().map(move |gpu| (vec![("gpu", gpu.index.to_string())], bytes(kib(gpu))))
        };
        self.one("gpus", "GPUs on offer", host.total_gpus.into());
        self.one("idle_gpus", "GPUs that a new frame could have", host.idle_gpus.into());
        self.each("gpu_memory_bytes", "A GPU's memory", each(|gpu| gpu.total_memory_kib));
        self.each("gpu_memory_free_bytes", "What is free of it", each(|gpu| gpu.free_memory_kib));
    }

    fn of_frames(&mut self, frames: &[v1::Frame]) {
        let states = variants().filter(|state| *state != FrameState::Finished).map(|state| {
            let count = frames.iter().filter(|frame| frame.state() == state).count();
            (vec![("state", names::state(state))], count as f64)
        });
        self.each("frames", "Attempts that are not finished", states);

        let (mut used, mut swapped, mut reserved, mut over) = (0.0, 0.0, 0.0, 0.0);
        for frame in frames {
            let held = frame.held.unwrap_or_default().memory_kib;
            reserved += bytes(held);
            if let (Some(usage), None) = (&frame.usage, &frame.outcome) {
                used += bytes(usage.rss_kib);
                swapped += bytes(usage.swap_kib);
                let footprint = usage.rss_kib.saturating_add(usage.swap_kib);
                over += f64::from(frame.reserved_memory_kib > 0 && footprint > held);
            }
        }
        self.one("frames_memory_bytes", "What frames have resident", used);
        self.one("frames_swap_bytes", "What frames have in swap", swapped);
        self.one("frames_reserved_memory_bytes", "What frames have reserved", reserved);
        self.one("frames_over_reservation", "Frames that use more than they reserved", over);
    }

    fn of_reports(&mut self, frames: &[v1::Frame]) {
        let outcomes = frames.iter().filter_map(|frame| frame.outcome.as_ref());
        let ends = outcomes.filter(|outcome| !outcome.settled).map(|outcome| outcome.end_time_ms);
        let age = ends.clone().min().and_then(|end| from_epoch_millis(end)?.elapsed().ok());
        let (count, age) = (ends.count() as f64, age.unwrap_or_default().as_secs_f64());
        self.one("undelivered_reports", "Completions that no scheduler has taken", count);
        self.one("oldest_undelivered_report_seconds", "How long the oldest has waited", age);
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn each(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }
}

fn bytes(kib: u64) -> f64 {
    kib as f64 * 1024.0
}
