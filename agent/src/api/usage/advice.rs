//! What a layer should ask for next time.

use framewarden_proto::v1::{LayerUsage, UsageTotals};
use framewarden_supervisor::Bytes;

use super::sum::round_up;
use crate::{model::memory::claim, units::Cores};

/// Steps of a sixteenth, so that with its margin the advice is under 1.3 times the peak.
const MEMORY_BITS: u32 = 5;
/// Frames that keep less of their cores busy should book fewer.
const MIN_CORE_USE: f64 = 0.6;

#[derive(Debug, PartialEq)]
pub(crate) struct Advice {
    /// `None` until a frame has succeeded or been killed for memory.
    pub(crate) memory: Option<Bytes>,
    /// The largest frame was killed before it showed what it needs.
    pub(crate) is_memory_a_guess: bool,
    /// These two are for each frame, on average over their run times.
    pub(crate) cores_used: Option<f64>,
    pub(crate) cores_booked: Option<f64>,
    /// Set only if it differs from what was booked.
    pub(crate) cores: Option<Cores>,
}

impl Advice {
    pub(crate) fn new(totals: &UsageTotals) -> Self {
        let needed = Bytes::from_kib(totals.needed_memory_kib);
        let killed_at = Bytes::from_kib(totals.max_killed_peak_kib);
        let is_memory_a_guess = killed_at > needed;
        let is_known = is_memory_a_guess || totals.successes > 0;

        let per_second = |total: f64| Some(total / totals.run_seconds).filter(|n| n.is_finite());
        let cores_used = per_second(totals.cpu_seconds);
        let cores_booked = per_second(totals.booked_core_seconds);
        Self {
            memory: is_known.then(|| in_round_mib(claim::for_layer(needed, killed_at))),
            is_memory_a_guess,
            cores_used,
            cores_booked,
            cores: cores_used
                .zip(cores_booked)
                .filter(|_| totals.successes > 0)
                .and_then(better_cores),
        }
    }
}

fn in_round_mib(size: Bytes) -> Bytes {
    Bytes::from_mib(round_up(size.0.div_ceil(1 << 20), MEMORY_BITS))
}

/// A frame that uses more than it booked has had its neighbours' idle cores, and may not next time.
fn better_cores((used, booked): (f64, f64)) -> Option<Cores> {
    let wanted = if used < booked * MIN_CORE_USE { used.ceil() } else { used.round() }.max(1.0);
    let is_better =
        used < booked * MIN_CORE_USE && wanted < booked.floor() || wanted > booked.ceil();
    Cores::from_f64(wanted).filter(|_| is_better)
}

/// The peak that `percent` of the layer's successes stayed within.
pub(crate) fn peak_at(layer: &LayerUsage, percent: u64) -> Option<Bytes> {
    let totals = layer.totals?;
    let mut left = totals.successes.saturating_mul(percent).div_ceil(100);
    let (peak, _) = layer.peaks.iter().find(|(_, count)| {
        left = left.saturating_sub(**count);
        left == 0
    })?;
    Some(Bytes::from_kib(totals.max_peak_kib.min(*peak)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::{api::usage::sum::tests::sum, model::Record};

    fn success(mib: u64) -> Record<'static> {
        Record { peak_memory: Bytes::from_mib(mib), ..Record::default() }
    }

    fn advise<const N: usize>(records: [Record<'_>; N]) -> Advice {
        Advice::new(&sum(records).layers[0].totals.unwrap())
    }

    #[test]
    fn percentiles_are_of_the_successes() {
        let crash = Record { exit_status: 1, ..success(5000) };
        let layer = &sum((1..=100).map(success).chain([crash])).layers[0];
        let peaks = [50, 95, 100].map(|percent| peak_at(layer, percent).unwrap());
        assert_eq!(peaks, [50, 95, 100].map(Bytes::from_mib));
        assert_eq!(peak_at(&sum([crash]).layers[0], 50), None);
    }

    #[test]
    fn a_memory_kill_counts_until_a_larger_frame_has_passed() {
        let killed = Record { exit_status: 33, cause: Some("frame_overboard"), ..success(200) };
        let memory =
            |advice: Advice| (advice.memory.map(|size| size.0 >> 20), advice.is_memory_a_guess);
        assert_eq!(memory(advise([success(100), killed])), (Some(400), true));
        assert_eq!(memory(advise([success(240), killed])), (Some(288), false));
        assert_eq!(memory(advise([Record { exit_status: 1, ..success(9) }])), (None, false));
        let thrashed = Record { needed_memory: Some(Bytes::from_mib(240)), ..success(3) };
        assert_eq!(memory(advise([thrashed])), (Some(288), false));
    }

    #[test]
    fn cores_are_advised_only_where_the_booking_is_well_off() {
        let advised = |(used, booked)| {
            let user_time = Duration::from_secs_f64(used);
            let record = Record {
                user_time,
                run_time: Duration::from_secs(1),
                cores: Cores::whole(booked),
                ..success(1)
            };
            advise([record]).cores.and_then(Cores::as_whole)
        };
        let cases = [(1.1, 8), (6.0, 8), (0.1, 1), (1.2, 1), (3.8, 1)];
        assert_eq!(cases.map(advised), [Some(2), None, None, None, Some(4)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_advice_has_a_margin_and_is_within_three_tenths_of_the_peak(mib in 27..1_u64 << 20) {
            let advised = advise([success(mib)]).memory.unwrap().0 >> 20;
            prop_assert!(advised * 10 >= mib * 12 && advised * 10 <= mib * 13, "{advised}");
        }
    }
}
