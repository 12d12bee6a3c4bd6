//! What the frames of a job will hold, going by the job's other frames.
//!
//! No rule here has a time in it but [`MIN_AGE`], so that they suit frames of seconds and of hours.

use std::{collections::VecDeque, time::Duration};

use framewarden_supervisor::{Bytes, pressure::Reading};
use serde::{Deserialize, Serialize};

/// How many passed frames the median is of. With more, a job that turns heavier is noticed later.
const RECENT: usize = 10;
/// How many first attempts must pass before a frame far above them all is taken for a leak.
const KNOWN_AFTER: u32 = 3;
/// Until a frame has passed, one that grows is expected to gain its recent growth so many times more.
const GROWTH_TO_COME: u64 = 30;
/// Two steps of a frame's history, which is the least that shows whether it grows.
const MIN_AGE: Duration = Duration::from_millis(60);

/// What a job's frames that have passed say of the rest. It is stored, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forecast {
    /// Their peaks, oldest first.
    recent: VecDeque<Bytes>,
    /// Of those that were never killed for memory: how many, and the largest.
    first_attempts: u32,
    largest: Bytes,
}

/// A frame that has been booked, as it was last measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub reserved: Bytes,
    pub now: Bytes,
    pub peak: Bytes,
    /// What it has gained in the last quarter of its life.
    pub growth: Bytes,
    /// How long it had run by then.
    pub age: Duration,
    /// It was killed for memory before.
    pub is_retry: bool,
}

/// What the job's next frame is expected to need.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Estimate {
    /// No frame has shown anything yet, so a host should try just one.
    #[default]
    Unknown,
    /// From frames that are still running. It is too rough to reserve.
    Rough(Bytes),
    Known(Bytes),
}

impl Estimate {
    pub fn size(self) -> Option<Bytes> {
        match self {
            Self::Unknown => None,
            Self::Rough(size) | Self::Known(size) => Some(size),
        }
    }

    pub fn reservation(self) -> Bytes {
        if let Self::Known(size) = self { size } else { Bytes::ZERO }
    }
}

impl Forecast {
    /// Takes in a frame that has passed.
    pub fn learn(&mut self, peak: Bytes, is_retry: bool) {
        self.recent.push_back(peak);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        if !is_retry {
            self.first_attempts = self.first_attempts.saturating_add(1);
            self.largest = self.largest.max(peak);
        }
    }

    /// `running` has the job's frames on every host.
    pub fn estimate(&self, running: &[Footprint]) -> Estimate {
        let mut peaks = Vec::from(self.recent.clone());
        if let Some(typical) = median(&mut peaks) {
            // Light frames often pass first. One that is still below the median may yet pass it.
            peaks.extend(running.iter().map(|frame| frame.peak).filter(|peak| *peak > typical));
            return Estimate::Known(median(&mut peaks).unwrap_or(typical));
        }
        let oldest = running.iter().filter(|frame| frame.age >= MIN_AGE).max_by_key(|it| it.age);
        oldest.map_or(Estimate::Unknown, |oldest| {
            let shown =
                running.iter().map(|frame| (frame.peak + frame.peak / 4).max(frame.reserved));
            Estimate::Rough(shown.fold(oldest.peak + oldest.growth * GROWTH_TO_COME, Bytes::max))
        })
    }

    /// What to keep free for a running frame, where a new one would get `estimate`.
    ///
    /// That is never less than its reservation. So if a host that was filled by these figures runs
    /// short, some frame is over its reservation, and none that is within has to die.
    pub fn will_hold(&self, frame: &Footprint, estimate: Bytes) -> Bytes {
        let booked = estimate.max(frame.reserved);
        if self.seems_to_leak(frame) {
            // Making room for it would leave the host idle, and only put its kill off.
            return booked;
        }
        let soon = if frame.now > estimate { frame.now + frame.growth } else { Bytes::ZERO };
        booked.max(frame.peak).max(soon)
    }

    /// It is far above every frame that passed, and still grows at half its average pace or more.
    fn seems_to_leak(&self, frame: &Footprint) -> bool {
        self.first_attempts >= KNOWN_AFTER
            && !frame.is_retry
            && frame.now + frame.growth > self.largest + self.largest / 2
            && frame.growth >= frame.now / 8
    }
}

/// How much frames may be booked for together: what other programs leave, less the headroom and a
/// quarter of that for the forecast's errors.
pub fn room(Reading { available, trees, total, headroom, .. }: &Reading) -> Bytes {
    (*available + *trees).min(*total) - *headroom - *headroom / 4
}

fn median(sizes: &mut [Bytes]) -> Option<Bytes> {
    sizes.sort_unstable();
    let (low, high) = (sizes.get(sizes.len().checked_sub(1)? / 2)?, sizes.get(sizes.len() / 2)?);
    Some(*low + (*high - *low) / 2)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn after(peaks: &[u64]) -> Forecast {
        let mut forecast = Forecast::default();
        peaks.iter().for_each(|peak| forecast.learn(Bytes(*peak), false));
        forecast
    }

    fn running(now: u64, growth: u64) -> Footprint {
        let (now, growth) = (Bytes(now), Bytes(growth));
        Footprint { now, peak: now, growth, age: Duration::from_secs(1), ..<_>::default() }
    }

    #[test]
    fn the_estimate_goes_by_the_best_evidence_there_is() {
        use Estimate::{Known, Rough, Unknown};
        let just_started = Footprint { age: Duration::from_millis(10), ..running(4, 0) };
        for (passed, running, expected) in [
            (&[][..], &[][..], Unknown),
            (&[], &[just_started], Unknown),
            (&[], &[running(100, 0)], Rough(Bytes(125))),
            (&[], &[running(100, 25), just_started], Rough(Bytes(850))),
            (&[100, 900, 110], &[running(5, 1)], Known(Bytes(110))),
            (&[100, 100], &[running(300, 0); 3], Known(Bytes(300))),
        ] {
            assert_eq!(after(passed).estimate(running), expected, "{passed:?} {running:?}");
        }
    }

    #[test]
    fn a_job_that_turns_heavier_is_known_for_that_after_six_frames() {
        let peaks = [&[100; 500][..], &[250; 6]].concat();
        assert_eq!(after(&peaks).estimate(&[]), Estimate::Known(Bytes(250)));
    }

    #[test]
    fn room_is_kept_for_a_large_frame_and_not_for_a_leak() {
        let retry = Footprint { is_retry: true, ..running(400, 100) };
        for (frame, expected) in
            [(running(5, 5), 100), (running(120, 20), 140), (running(400, 0), 400), (retry, 500)]
        {
            assert_eq!(after(&[100; 3]).will_hold(&frame, Bytes(100)), Bytes(expected));
        }
        let leak = [&[100; 3][..], &[100; 2]]
            .map(|it| after(it).will_hold(&running(400, 100), Bytes(100)));
        assert_eq!(leak, [Bytes(100), Bytes(500)]);
    }

    fn footprint(most: u64) -> impl Strategy<Value = Footprint> {
        ([0..=most, 0..=most, 0..=most, 0..=most], 0..100_000_u64, any::<bool>()).prop_map(
            |(sizes, millis, is_retry)| {
                let [reserved, now, peak, growth] = sizes.map(Bytes);
                let age = MIN_AGE + Duration::from_millis(millis);
                Footprint { reserved, now, peak: peak.max(now), growth, age, is_retry }
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_frame_counts_for_its_reservation_at_least(
            passed in vec(any::<u64>(), 0..30), frame in footprint(u64::MAX), estimate: u64,
        ) {
            let counted = after(&passed).will_hold(&frame, Bytes(estimate));
            prop_assert!(counted >= frame.reserved && counted >= Bytes(estimate));
        }

        #[test]
        fn running_frames_never_lower_a_known_estimate_nor_raise_it_past_every_peak(
            passed in vec(0..1000_u64, 1..30), running in vec(footprint(2000), 0..20),
        ) {
            let forecast = after(&passed);
            let estimate = forecast.estimate(&running).reservation();
            let peaks = passed.iter().copied().map(Bytes).chain(running.iter().map(|it| it.peak));
            prop_assert!(estimate >= forecast.estimate(&[]).reservation());
            prop_assert!(Some(estimate) <= peaks.max());
        }

        #[test]
        fn frames_of_hours_are_forecast_as_frames_of_seconds_are(
            passed in vec(0..1000_u64, 0..3), running in vec(footprint(2000), 0..20),
        ) {
            let slow: Vec<_> = running.iter().map(|it| Footprint { age: it.age * 3600, ..*it }).collect();
            prop_assert_eq!(after(&passed).estimate(&slow), after(&passed).estimate(&running));
        }
    }
}
