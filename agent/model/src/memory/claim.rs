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

/// The limit for another attempt after a kill for memory, where no host has more than `most`.
/// `None` if the frame had that much already.
pub fn for_retry(limit: Bytes, most: Bytes) -> Option<Bytes> {
    (limit < most).then(|| (limit * 2).max(Bytes::from_mib(1)).min(most))
}

/// The same for a frame that has a reservation or none, and no limit.
pub fn for_unlimited_retry(reserved: Bytes, peak: Bytes, most: Bytes) -> Option<Bytes> {
    // A leak's peak is whatever the host had left, so a margin on top of that would idle the host.
    let bound = if reserved == Bytes::ZERO { most } else { (reserved * 3).max(peak) };
    let wanted = (peak + peak / 2).min(bound).max(reserved + reserved / 4).max(MIN_RESERVATION);
    (reserved < most).then(|| wanted.min(most))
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
    fn a_retry_gets_more_as_far_as_a_host_allows() {
        for (had, peak, limited, unlimited) in [
            (100, 120, Some(200), Some(180)),
            (100, 250, Some(200), Some(300)),
            (100, 900, Some(200), Some(900)),
            (400, 100, Some(800), Some(500)),
            (600, 800, Some(1000), Some(1000)),
            (0, 300, Some(1), Some(450)),
            (0, 1, Some(1), Some(32)),
            (1000, 10, None, None),
        ] {
            let [had, peak, most] = [had, peak, 1000].map(Bytes::from_mib);
            assert_eq!(for_retry(had, most), limited.map(Bytes::from_mib));
            assert_eq!(for_unlimited_retry(had, peak, most), unlimited.map(Bytes::from_mib));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn retries_always_grow_and_soon_end(first: u64, peak: u64, most: u64, has_limit: bool) {
            let next = |had: &Bytes| match has_limit {
                true => for_retry(*had, Bytes(most)),
                false => for_unlimited_retry(*had, Bytes(peak >> (first % 64)), Bytes(most)),
            };
            let all: Vec<_> = std::iter::successors(Some(Bytes(first >> (peak % 64))), next).take(200).collect();
            prop_assert!(all.len() < 130 && all.is_sorted_by(|a, b| a < b && b.0 <= most));
        }
    }
}
