//! Whether a scheduler's launch would end in a kill, going by this host's frames of each layer.
//!
//! Reservations count for nothing here. The scheduler has booked by those, and one that guessed high
//! must not lose the host's last frame for it.

use std::{collections::HashMap, time::Duration};

use framewarden_supervisor::Bytes;

use super::forecast::{Estimate, Footprint, Forecast};
use crate::{Attempt, ExitReport};

/// Any program grows while it is being loaded, so that is no reason to decline its layer.
const LOADING_TIME: Duration = Duration::from_millis(300);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Fits,
    /// The layer's first frames have only just started, and a moment will tell.
    TooEarly,
    TooLarge(Shortfall),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "going by its layer, the frame will need {wanted}, and the running frames will hold {held} of \
     the {room} that there is room for"
)]
pub struct Shortfall {
    wanted: Bytes,
    held: Bytes,
    room: Bytes,
}

#[derive(Debug, Default)]
struct Layer {
    forecast: Forecast,
    running: Vec<Footprint>,
}

/// By the scheduler's id of each.
#[derive(Debug, Default)]
pub struct Layers<'a>(HashMap<&'a str, Layer>);

impl<'a> Layers<'a> {
    /// `attempts` has those that have ended in the order in which they did.
    pub fn of(attempts: impl Iterator<Item = &'a Attempt>) -> Self {
        let mut layers = Self::default();
        for frame in attempts {
            let (layer, usage) =
                (layers.0.entry(&frame.launch.layer_id).or_default(), frame.usage());
            if frame.is_live() {
                layer.running.push(Footprint {
                    now: frame.used_memory(),
                    peak: usage.peak_rss,
                    growth: usage.history.recent_growth(usage.rss),
                    age: usage.measured_over,
                    ..Footprint::default()
                });
            } else if frame
                .outcome()
                .is_some_and(|it| ExitReport::of(it, &frame.launch).is_success())
            {
                layer.forecast.learn(usage.peak_rss, false);
            }
        }
        layers
    }

    /// An idle host takes any frame, and any host one of a layer that it knows nothing of.
    pub fn judge(&self, layer_id: &str, room: Bytes) -> Verdict {
        let is_busy = self.0.values().any(|layer| !layer.running.is_empty());
        let Some(layer) = self.0.get(layer_id).filter(|_| is_busy) else { return Verdict::Fits };
        let estimate = layer.forecast.estimate(&layer.running);
        let Some(wanted) = estimate.size() else {
            // With more, we have waited before, and they are in their prologs or pulling an image.
            return if layer.running.len() == 1 { Verdict::TooEarly } else { Verdict::Fits };
        };
        let held: Bytes = self.0.values().map(Layer::will_hold).sum();
        let is_loading = layer.running.iter().all(|frame| frame.age < LOADING_TIME);
        match estimate {
            _ if held + wanted <= room => Verdict::Fits,
            Estimate::Rough(_) if is_loading => Verdict::TooEarly,
            _ => Verdict::TooLarge(Shortfall { wanted, held, room }),
        }
    }
}

impl Layer {
    fn will_hold(&self) -> Bytes {
        let estimate = self.forecast.estimate(&self.running).size().unwrap_or_default();
        self.running.iter().map(|frame| self.forecast.will_hold(frame, estimate)).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// Each running frame has its size, and its age in milliseconds.
    fn layer(passed: &[u64], running: &[(u64, u64)]) -> Layer {
        let mut forecast = Forecast::default();
        passed.iter().for_each(|peak| forecast.learn(Bytes(*peak), false));
        let footprint = |&(size, age)| Footprint {
            now: Bytes(size),
            peak: Bytes(size),
            age: Duration::from_millis(age),
            ..Footprint::default()
        };
        Layer { forecast, running: running.iter().map(footprint).collect() }
    }

    fn judge(own: Layer, other: Layer, room: u64) -> Verdict {
        Layers([("own", own), ("other", other)].into()).judge("own", Bytes(room))
    }

    #[test]
    fn a_launch_is_declined_only_on_evidence() {
        use Verdict::{Fits, TooEarly, TooLarge};
        let too_large = |wanted, held| {
            TooLarge(Shortfall { wanted: Bytes(wanted), held: Bytes(held), room: Bytes(1000) })
        };
        for (own, other, expected) in [
            (layer(&[], &[]), layer(&[], &[(990, 9000)]), Fits),
            (layer(&[], &[(0, 0)]), layer(&[], &[]), TooEarly),
            (layer(&[], &[(0, 0); 2]), layer(&[], &[]), Fits),
            (layer(&[], &[(8, 100)]), layer(&[], &[]), Fits),
            (layer(&[], &[(480, 100)]), layer(&[], &[]), TooEarly),
            (layer(&[], &[(480, 900)]), layer(&[], &[]), too_large(600, 600)),
            // Frames that have just started count for what they will hold.
            (layer(&[300], &[(1, 0); 2]), layer(&[], &[]), Fits),
            (layer(&[300], &[(1, 0); 3]), layer(&[], &[]), too_large(300, 900)),
            (layer(&[300], &[]), layer(&[800], &[(1, 0)]), too_large(300, 800)),
        ] {
            let case = format!("{own:?} beside {other:?}");
            assert_eq!(judge(own, other, 1000), expected, "{case}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_idle_host_takes_any_frame(passed in vec(any::<u64>(), 0..20), room: u64) {
            prop_assert_eq!(judge(layer(&passed, &[]), layer(&passed, &[]), room), Verdict::Fits);
        }

        #[test]
        fn what_fits_beside_another_layers_frames_fits_without_them(
            passed in vec(0..500_u64, 0..5),
            running in [vec((0..500_u64, 0..1000_u64), 0..5), vec((0..500_u64, 0..1000_u64), 1..5)],
        ) {
            let [own, other] = running;
            let beside = judge(layer(&passed, &own), layer(&[], &other), 2000);
            let alone = judge(layer(&passed, &own), layer(&[], &[]), 2000);
            prop_assert!(beside != Verdict::Fits || alone == Verdict::Fits);
        }
    }
}
