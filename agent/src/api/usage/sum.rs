//! Adding attempts up by layer, in a space that does not grow with their number.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use framewarden_proto::v1::{self, GetUsageResponse, LayerUsage, UsageTotals};
use framewarden_supervisor::Bytes;

use crate::{
    api::{convert, names},
    model::{Cause, Circumstances, FORECAST_LABEL, Record},
    units::Cores,
};

const MAX_LAYERS: usize = 10_000;
/// Peaks are counted in steps of under 1 %.
const PEAK_BITS: u32 = 8;
/// An attempt that waited for a CPU, a disk or memory for more of its time was kept from its work.
const MAX_WAIT_SHARE: f64 = 0.25;
/// By how much CPU time over run time can be too high, since the two are measured apart.
const CORE_USE_ERROR: f64 = 0.05;

#[derive(Default)]
pub(crate) struct Layers {
    by_name: HashMap<String, LayerUsage>,
    /// The job's name and the layer's, kept for its space.
    name: String,
    is_truncated: bool,
}

impl Layers {
    /// Past [`MAX_LAYERS`], only the layers that are known go on being counted.
    pub(crate) fn add(&mut self, record: &Record<'_>) {
        self.name.clear();
        self.name.extend([record.job_name, "\0", record.layer_name]);
        if let Some(layer) = self.by_name.get_mut(&self.name) {
            add(layer, record);
        } else if self.by_name.len() < MAX_LAYERS {
            let mut layer = LayerUsage {
                job_name: record.job_name.into(),
                layer_name: record.layer_name.into(),
                ..LayerUsage::default()
            };
            add(&mut layer, record);
            self.by_name.insert(self.name.clone(), layer);
        } else {
            self.is_truncated = true;
        }
    }

    pub(crate) fn finish(self) -> GetUsageResponse {
        GetUsageResponse {
            layers: merge(self.by_name.into_values()),
            is_truncated: self.is_truncated,
        }
    }
}

/// Adds up those of the same job and layer. The one that ended last comes last.
pub(crate) fn merge(parts: impl IntoIterator<Item = LayerUsage>) -> Vec<LayerUsage> {
    let mut by_name = BTreeMap::<_, LayerUsage>::new();
    for LayerUsage { job_name, layer_name, totals, peaks, failures } in parts {
        let name = (job_name.clone(), layer_name.clone());
        let layer =
            by_name.entry(name).or_insert(LayerUsage { job_name, layer_name, ..<_>::default() });
        add_totals(layer.totals.get_or_insert_default(), &totals.unwrap_or_default());
        peaks.into_iter().for_each(|(peak, count)| add_count(&mut layer.peaks, peak, count));
        failures.into_iter().for_each(|(why, count)| add_count(&mut layer.failures, why, count));
    }
    let mut layers: Vec<_> = by_name.into_values().collect();
    layers.sort_by_key(|layer| layer.totals.map(|totals| totals.last_end_time_ms));
    layers
}

fn add(layer: &mut LayerUsage, record: &Record<'_>) {
    add_totals(layer.totals.get_or_insert_default(), &totals_of(record));
    match record.failure() {
        Some(failure) => add_count(&mut layer.failures, failure, 1),
        None => add_count(&mut layer.peaks, round_up(record.peak_memory.kib(), PEAK_BITS), 1),
    }
}

fn add_count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, more: u64) {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add(more);
}

/// To the next number that has no more than `bits` significant bits.
pub(super) fn round_up(number: u64, bits: u32) -> u64 {
    let step = 1 << (u64::BITS - number.leading_zeros()).saturating_sub(bits);
    number.checked_next_multiple_of(step).unwrap_or(number)
}

fn totals_of(record: &Record<'_>) -> UsageTotals {
    let is_success = record.exit_status == 0;
    let is_memory_kill = !is_success && record.cause().is_some_and(Cause::is_memory);
    let peak = record.peak_memory;
    let reserved = record.reserved_memory.map(Bytes::kib);
    let run_seconds = record.run_time.as_secs_f64();
    let booked_core_seconds = run_seconds * record.cores.as_f64();
    let cpu_seconds = record.user_time.saturating_add(record.system_time).as_secs_f64();
    let kib_if = |counts: bool, size: Bytes| if counts { size.kib() } else { 0 };
    UsageTotals {
        attempts: 1,
        successes: is_success.into(),
        run_seconds,
        cpu_seconds,
        booked_core_seconds,
        lost_core_seconds: if is_success { 0.0 } else { booked_core_seconds },
        max_peak_kib: kib_if(is_success, peak),
        max_killed_peak_kib: kib_if(is_memory_kill, peak),
        needed_memory_kib: kib_if(is_success, peak.max(record.needed_memory.unwrap_or_default())),
        min_reserved_kib: reserved,
        max_reserved_kib: reserved,
        waits: record.waits.map(convert::write_waits),
        waits_run_seconds: if record.waits.is_some() { run_seconds } else { 0.0 },
        read_bytes: record.io.map(|[read, _]| read.0),
        written_bytes: record.io.map(|[_, written]| written.0),
        max_scratch_kib: record.peak_scratch.map(Bytes::kib),
        last_end_time_ms: record.ended,
        is_forecast: record.circumstances.is_forecast,
        max_busy_cores: whole_cores(cpu_seconds / run_seconds)
            .max(record.circumstances.busy_threads.unwrap_or(0)),
        unhindered_successes: (is_success && was_unhindered(record)).into(),
    }
}

fn whole_cores(used: f64) -> u32 {
    let whole = Cores::from_f64((used - CORE_USE_ERROR).ceil());
    whole.map_or(0, |cores| cores.hundredths().unsigned_abs() / 100)
}

/// One whose threads were never counted may have been kept waiting unseen.
fn was_unhindered(record: &Record<'_>) -> bool {
    let Circumstances { was_paused, has_thrashed, busy_threads, .. } = record.circumstances;
    let longest_wait = record.waits.into_iter().flatten().max().unwrap_or_default();
    let has_waited = longest_wait.as_secs_f64() > record.run_time.as_secs_f64() * MAX_WAIT_SHARE;
    busy_threads.is_some() && !was_paused && !has_thrashed && !has_waited
}

/// The part of the same that advice is made from, for a finished frame as the API gives it.
pub(crate) fn totals_of_frame(frame: &v1::Frame) -> UsageTotals {
    let Some((usage, outcome)) = frame.usage.as_ref().zip(frame.outcome.as_ref()) else {
        return UsageTotals::default();
    };
    let time = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let waits = |all: v1::Waits| [all.cpu_seconds, all.io_seconds, all.memory_seconds].map(time);
    let cause = frame.cause.as_ref().map(|cause| names::cause(cause.kind()));
    totals_of(&Record {
        ended: outcome.end_time_ms,
        run_time: time(frame.run_seconds),
        exit_status: outcome.exit_status,
        cause: cause.as_deref(),
        cores: Cores::from_f64(frame.cores).unwrap_or_default(),
        user_time: time(usage.user_seconds),
        system_time: time(usage.system_seconds),
        peak_memory: Bytes::from_kib(usage.max_rss_kib),
        needed_memory: Some(Bytes::from_kib(usage.needed_memory_kib)),
        waits: usage.waits.map(waits),
        circumstances: Circumstances {
            is_forecast: frame.labels.contains_key(FORECAST_LABEL),
            was_paused: outcome.was_paused,
            has_thrashed: usage.reread_kib > 0,
            busy_threads: usage.busy_threads,
        },
        ..Record::default()
    })
}

pub(crate) fn add_totals(sum: &mut UsageTotals, more: &UsageTotals) {
    sum.attempts = sum.attempts.saturating_add(more.attempts);
    sum.successes = sum.successes.saturating_add(more.successes);
    sum.run_seconds += more.run_seconds;
    sum.cpu_seconds += more.cpu_seconds;
    sum.booked_core_seconds += more.booked_core_seconds;
    sum.lost_core_seconds += more.lost_core_seconds;
    sum.max_peak_kib = sum.max_peak_kib.max(more.max_peak_kib);
    sum.max_killed_peak_kib = sum.max_killed_peak_kib.max(more.max_killed_peak_kib);
    sum.needed_memory_kib = sum.needed_memory_kib.max(more.needed_memory_kib);
    sum.min_reserved_kib = either(sum.min_reserved_kib, more.min_reserved_kib, u64::min);
    sum.max_reserved_kib = sum.max_reserved_kib.max(more.max_reserved_kib);
    sum.waits = either(sum.waits, more.waits, add_waits);
    sum.waits_run_seconds += more.waits_run_seconds;
    sum.read_bytes = either(sum.read_bytes, more.read_bytes, u64::saturating_add);
    sum.written_bytes = either(sum.written_bytes, more.written_bytes, u64::saturating_add);
    sum.max_scratch_kib = sum.max_scratch_kib.max(more.max_scratch_kib);
    (sum.last_end_time_ms, sum.is_forecast) =
        (sum.last_end_time_ms, sum.is_forecast).max((more.last_end_time_ms, more.is_forecast));
    sum.max_busy_cores = sum.max_busy_cores.max(more.max_busy_cores);
    sum.unhindered_successes = sum.unhindered_successes.saturating_add(more.unhindered_successes);
}

/// Whichever was measured, or what `both` makes of the two.
fn either<T>(one: Option<T>, other: Option<T>, both: fn(T, T) -> T) -> Option<T> {
    match (one, other) {
        (Some(one), Some(other)) => Some(both(one, other)),
        (one, other) => one.or(other),
    }
}

fn add_waits(one: v1::Waits, other: v1::Waits) -> v1::Waits {
    v1::Waits {
        cpu_seconds: one.cpu_seconds + other.cpu_seconds,
        io_seconds: one.io_seconds + other.io_seconds,
        memory_seconds: one.memory_seconds + other.memory_seconds,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub(in crate::api::usage) fn sum<'a>(
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> GetUsageResponse {
        let mut layers = Layers::default();
        records.into_iter().for_each(|record| layers.add(&record));
        layers.finish()
    }

    #[test]
    fn past_the_most_layers_those_that_are_known_are_still_counted_in_full() {
        let names: Vec<_> = (0..=MAX_LAYERS).chain([0]).map(|number| number.to_string()).collect();
        let usage = sum(names.iter().map(|job_name| Record { job_name, ..Record::default() }));
        assert!(usage.is_truncated && usage.layers.len() == MAX_LAYERS);
        assert_eq!(usage.layers[0].totals.unwrap().attempts, 2);
    }

    fn record() -> impl Strategy<Value = Record<'static>> {
        let names = prop::sample::select(&["a", "b"][..]);
        (names, 0..3, 0..1_u64 << 40, prop::option::of(0..9_u64)).prop_map(
            |(layer_name, exit_status, peak, measured)| Record {
                layer_name,
                exit_status,
                ended: exit_status.into(),
                run_time: Duration::from_secs(peak % 100),
                peak_memory: Bytes(peak),
                reserved_memory: measured.map(Bytes::from_mib),
                io: measured.map(|bytes| [Bytes(bytes); 2]),
                waits: measured.map(|seconds| [Duration::from_secs(seconds); 3]),
                circumstances: Circumstances {
                    is_forecast: peak % 2 == 0,
                    busy_threads: measured.and_then(|count| count.try_into().ok()),
                    ..Circumstances::default()
                },
                ..Record::default()
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn two_agents_add_up_to_what_one_with_all_their_frames_would_say(
            records in prop::collection::vec(record(), 0..20),
            cut in any::<prop::sample::Index>(),
        ) {
            let (one, other) = records.split_at(cut.index(records.len() + 1));
            let parts = [one, other].map(|part| sum(part.iter().copied()).layers);
            prop_assert_eq!(merge(parts.concat()), sum(records).layers);
        }

        #[test]
        fn a_peak_is_rounded_up_by_less_than_a_hundredth(kib: u64) {
            prop_assert!((0..=kib / 100).contains(&(round_up(kib, PEAK_BITS) - kib)));
        }
    }
}
