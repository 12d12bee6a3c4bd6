//! What is read afresh at each scrape.

use std::{ops::Add, sync::atomic::AtomicU64};

use framewarden_proto::v1;
use framewarden_supervisor::{Bytes, pressure::Reading};
use prometheus_client::{
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use crate::{
    api::{convert, names},
    model::{Attempt, Delivery, Gpu, HostSnapshot, Table},
};

/// Their values are the names that `framewarden.v1` has for the same things.
pub(super) type Labels = Vec<(&'static str, String)>;

/// Every value of a protobuf enum but the unspecified one, so that each series exists from the start.
pub(super) fn variants<E: TryFrom<i32>>() -> impl Iterator<Item = E> {
    (1..).map_while(|number| E::try_from(number).ok())
}

pub(super) struct Gauges<'a>(pub(super) &'a mut Registry);

impl Gauges<'_> {
    pub(super) fn of_host(&mut self, host: &HostSnapshot, refused_callers: usize) {
        let build = vec![
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("containment", host.containment.to_string()),
        ];
        self.each("info", "Always 1", [(build, 1.0)]);
        self.one("cores", "Cores on offer", host.total.cores.as_f64());
        self.one("idle_cores", "Cores that a new frame could have", host.idle.cores.as_f64());
        self.one("locked_cores", "Cores kept from new frames", host.locked.as_f64());
        let holds = variants().map(|kind: v1::HoldKind| {
            let is_held = host.holds.iter().any(|hold| kind == convert::write_hold_kind(hold.kind));
            (vec![("kind", names::hold(kind))], is_held.into())
        });
        self.each("hold", "1 while the host takes no frames for this reason", holds);
        self.one("refused_callers", "Callers refused in the last day", refused_callers as f64);
    }

    pub(super) fn of_memory(&mut self, bound: &Reading) {
        self.bytes("memory_bytes", "The tightest bound on the frames' memory", bound.total);
        self.bytes("memory_available_bytes", "What is available of that bound", bound.available);
        self.bytes("memory_headroom_bytes", "What the agent keeps available", bound.headroom);
        self.bytes("swap_free_bytes", "Free swap", bound.free_swap);
        let stall = (f64::from(bound.stall) * 1000.0).round() / 1000.0;
        self.one("memory_stall_ratio", "Share of recent time spent waiting for memory", stall);
    }

    pub(super) fn of_gpus(&mut self, host: &HostSnapshot) {
        let each = |amount: fn(&Gpu) -> Bytes| {
            host.gpus
                .iter()
                .map(move |gpu| (vec![("gpu", gpu.index.to_string())], amount(gpu).0 as f64))
        };
        self.one("gpus", "GPUs on offer", host.total.gpus.into());
        self.one("idle_gpus", "GPUs that a new frame could have", host.idle.gpus.into());
        let withdrawn = host.gpus.iter().filter(|gpu| gpu.fault.is_some()).count();
        self.one("withdrawn_gpus", "GPUs that are lost or need a reset", withdrawn as f64);
        self.each("gpu_memory_bytes", "A GPU's memory", each(|gpu| gpu.total_memory));
        self.each("gpu_memory_free_bytes", "What is free of it", each(|gpu| gpu.free_memory));
    }

    pub(super) fn of_frames(&mut self, table: &Table) {
        let states = variants().filter(|state| *state != v1::FrameState::Finished).map(|state| {
            let count = table
                .frames()
                .filter(|frame| state == convert::write_state(table.state_of(frame)))
                .count();
            (vec![("state", names::state(state))], count as f64)
        });
        self.each("frames", "Attempts that are not finished", states);

        let swapped = table.live().map(|frame| frame.usage().swap).sum();
        let reserved = table.frames().map(|frame| table.ledger.held_by(frame.id).memory).sum();
        let is_over =
            |frame: &&Attempt| frame.reserved_memory().is_some_and(|r| frame.used_memory() > r);
        let over = table.live().filter(is_over).count();
        self.bytes("frames_memory_bytes", "What frames have resident", table.memory_in_use());
        self.bytes("frames_swap_bytes", "What frames have in swap", swapped);
        self.bytes("frames_reserved_memory_bytes", "What frames have reserved", reserved);
        let scratch = table.live().filter_map(|frame| frame.usage().temp_files).reduce(Bytes::add);
        if let Some(scratch) = scratch {
            self.bytes(
                "frames_scratch_bytes",
                "What frames have in their temporary directories",
                scratch,
            );
        }
        self.one("frames_over_reservation", "Frames that use more than they reserved", over as f64);
    }

    pub(super) fn of_reports(&mut self, table: &Table) {
        let unsettled = table.frames().filter(|frame| frame.note.delivery < Delivery::Settled);
        let oldest = unsettled.filter_map(Attempt::outcome).map(|ended| ended.since_end()).max();
        let age = oldest.unwrap_or_default().as_secs_f64();
        let count = table.undelivered() as f64;
        self.one("undelivered_reports", "Completions that no scheduler has taken", count);
        self.one("oldest_undelivered_report_seconds", "How long the oldest has waited", age);
    }

    fn bytes(&mut self, name: &str, help: &str, value: Bytes) {
        self.one(name, help, value.0 as f64);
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
