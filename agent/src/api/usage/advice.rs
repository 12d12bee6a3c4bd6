//! What a layer should ask for next time.

use framewarden_proto::v1::{LayerUsage, UsageTotals};
use framewarden_supervisor::Bytes;

use super::sum::round_up;
use crate::{model::memory::claim, units::Cores};

/// Steps of a sixteenth, so that with its margin the advice is under 1.3 times the peak.
const MEMORY_BITS: u32 = 5;
/// Frames that never keep more of their cores busy should book fewer.
const MIN_CORE_USE: f64 = 0.6;

#[derive(Debug, PartialEq)]
pub(crate) struct Advice {
    /// `None` until a frame has succeeded or been killed for memory, and for a layer that is booked
    /// by a forecast: one figure for all its frames would be that of the largest.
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
        let is_memory_a_guess = killed_at > needed && !totals.is_forecast;
        let is_known = is_memory_a_guess || totals.successes > 0 && !totals.is_forecast;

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
                .and_then(|(used, booked)| better_cores(totals, used, booked)),
        }
    }
}

fn in_round_mib(size: Bytes) -> Bytes {
    Bytes::from_mib(round_up(size.0.div_ceil(1 << 20), MEMORY_BITS))
}

/// Fewer go by the busiest moment of any attempt, since an average would slow that down. A frame
/// that uses more than it booked has had its neighbours' idle cores, and may not next time.
fn better_cores(totals: &UsageTotals, used: f64, booked: f64) -> Option<Cores> {
    let busiest = f64::from(totals.max_busy_cores.max(1));
    let fewer =
        (totals.unhindered_successes > 0 && busiest < booked * MIN_CORE_USE).then_some(busiest);
    let more = Some(used.round()).filter(|used| *used > booked.ceil());
    Cores::from_f64(fewer.or(more)?)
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
    use crate::{
        api::usage::sum::tests::sum,
        model::{Circumstances, Record},
    };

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
    fn a_layer_gets_no_figure_while_it_is_booked_by_a_forecast() {
        let circumstances = Circumstances { is_forecast: true, ..<_>::default() };
        let forecast = Record { ended: 2, circumstances, ..success(100) };
        let killed = Record { exit_status: 33, cause: Some("host_under_oom"), ..success(200) };
        let advice = advise([forecast, killed]);
        assert_eq!((advice.memory, advice.is_memory_a_guess), (None, false));
        let named = Record { ended: 3, ..success(10) };
        assert_eq!(advise([named, forecast]).memory, Some(Bytes::from_mib(120)));
    }

    /// A success of one second.
    fn using(used: f64, busy_threads: u32, booked: usize) -> Record<'static> {
        Record {
            user_time: Duration::from_secs_f64(used),
            run_time: Duration::from_secs(1),
            cores: Cores::whole(booked),
            circumstances: Circumstances { busy_threads: Some(busy_threads), ..<_>::default() },
            ..success(1)
        }
    }

    fn cores<const N: usize>(records: [Record<'_>; N]) -> Option<usize> {
        advise(records).cores.and_then(Cores::as_whole)
    }

    #[test]
    fn cores_are_advised_only_where_the_booking_is_well_off() {
        let advised = |(used, threads, booked)| cores([using(used, threads, booked)]);
        let cases = [(1.1, 1, 8), (1.01, 1, 2), (6.0, 6, 8), (0.1, 0, 1), (1.2, 2, 1), (3.8, 4, 1)];
        assert_eq!(cases.map(advised), [Some(2), Some(1), None, None, None, Some(4)]);
        assert_eq!(advised((1.5, 8, 8)), None, "it uses them all for a while");
    }

    #[test]
    fn an_attempt_that_was_kept_from_its_work_is_no_evidence_for_fewer_cores() {
        let idle = using(0.1, 1, 8);
        let with = |circumstances| Record { circumstances, ..idle };
        let waiting =
            |millis: [u64; 3]| Record { waits: Some(millis.map(Duration::from_millis)), ..idle };
        assert_eq!(cores([waiting([10, 10, 10])]), Some(1));
        for hindered in [
            Record { exit_status: 1, cause: Some("frame_hung"), ..idle },
            Record { exit_status: 1, cause: Some("frame_timed_out"), ..idle },
            with(Circumstances { was_paused: true, ..idle.circumstances }),
            with(Circumstances { has_thrashed: true, ..idle.circumstances }),
            with(Circumstances::default()),
            waiting([600, 0, 0]),
            waiting([0, 600, 0]),
            waiting([0, 0, 600]),
        ] {
            assert_eq!(cores([hindered]), None, "{hindered:?}");
            assert_eq!(cores([hindered, hindered, hindered, using(7.0, 1, 8)]), None);
        }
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
