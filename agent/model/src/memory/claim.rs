//! How much memory a frame may have, and how much its next attempt should ask for.

use framewarden_supervisor::{Bytes, OomClaim};

use crate::{Launch, LaunchRequest};

/// A program's own code needs room too, and no peak counts that.
const MIN_RESERVATION: Bytes = Bytes::from_mib(32);

/// A scheduler can reserve more than the hard limit, and a frame may use all that it reserved.
pub fn enforced_limit(request: &LaunchRequest, host_enforces: bool) -> Option<Bytes> {
    let is_enforced = request.enforce_hard_limit || host_enforces;
    request.hard_limit.max(request.reserved_memory).filter(|_| is_enforced)
}

/// What ranks a frame for the kernel's OOM killer, which measures processes against `total`.
pub fn on_kernel(launch: &Launch, total: Bytes) -> OomClaim {
    OomClaim { reserved: launch.reserved_memory.unwrap_or_default(), total }
}

/// The reservation for another attempt after a kill for memory, where no host has more than `most`.
/// `None` if the frame had that much already.
pub fn for_retry(reserved: Bytes, peak: Bytes, most: Bytes) -> Option<Bytes> {
    let had = if reserved == Bytes::ZERO { peak.max(MIN_RESERVATION) } else { reserved };
    (reserved < most).then(|| (had * 2).min(most))
}

/// The reservation for more frames like some that `needed` this much to pass, or were `killed_at`
/// a size before they showed what they need.
pub fn for_layer(needed: Bytes, killed_at: Bytes) -> Bytes {
    let wanted = if killed_at > needed { killed_at * 2 } else { needed + needed / 5 };
    wanted.max(MIN_RESERVATION)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_retry_doubles_the_reservation_or_else_the_peak_as_far_as_a_host_allows() {
        for (reserved, peak, expected) in [
            (100, 900, Some(200)),
            (0, 300, Some(600)),
            (0, 1, Some(64)),
            (600, 600, Some(1000)),
            (1000, 10, None),
        ] {
            let [reserved, peak, most] = [reserved, peak, 1000].map(Bytes::from_mib);
            assert_eq!(for_retry(reserved, peak, most), expected.map(Bytes::from_mib));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn retries_always_grow_and_soon_end(first: u64, peak: u64, most: u64) {
            let next = |had: &Bytes| for_retry(*had, Bytes(peak), Bytes(most));
            let all: Vec<_> = std::iter::successors(Some(Bytes(first >> (peak % 65).min(63))), next).take(99).collect();
            prop_assert!(all.len() <= 65 && all.is_sorted_by(|a, b| a < b && b.0 <= most));
        }
    }
}
