//! How often to measure a tree: as often as its memory warrants.

use std::time::Duration;

use crate::Bytes;

const FIRST_INTERVAL: Duration = Duration::from_millis(10);
const INTERVAL_WHILE_CHANGING: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// For a cgroup whose memory has not moved by a page. The kernel keeps its peak and its limit, and
/// a supervisor asks for a measurement when the host's memory moves.
const INTERVAL_WHILE_STILL: Duration = Duration::from_secs(20);
/// Measuring may take one part in this many of a core.
const INVERSE_DUTY_CYCLE: u32 = 20;
/// About what one core can touch in a second.
const FASTEST_GROWTH: Bytes = Bytes::from_mib(2048);

/// What one sample showed.
#[derive(Clone, Copy, Default)]
pub(super) struct Observed {
    /// The tree's footprint at the sample before, and at this one.
    pub(super) before: Bytes,
    pub(super) after: Bytes,
    /// If so, the kernel also enforces the limit.
    pub(super) is_counted_by_kernel: bool,
    /// What is left of the limit.
    pub(super) headroom: Option<Bytes>,
    /// The CPU time that the sample took.
    pub(super) cost: Duration,
}

/// Where the kernel enforces the limit, a small task is spared the cost of a sample.
pub(super) fn first_interval(is_counted_by_kernel: bool) -> Duration {
    if is_counted_by_kernel { INTERVAL_WHILE_CHANGING } else { FIRST_INTERVAL }
}

pub(super) fn next_interval(last: Duration, observed: Observed) -> Duration {
    let Observed { before, after, is_counted_by_kernel, headroom, cost } = observed;
    if is_counted_by_kernel && after == before && last >= MAX_INTERVAL {
        return INTERVAL_WHILE_STILL;
    }
    let change = (after - before).max(before - after);
    let is_changing = change > Bytes::from_mib(1).max(before / 200);
    let longest = if is_changing { INTERVAL_WHILE_CHANGING } else { MAX_INTERVAL };
    let mut interval = last.saturating_mul(2).min(longest);
    if let Some(headroom) = headroom.filter(|_| !is_counted_by_kernel) {
        let time_to_limit = Duration::from_millis((headroom * 1000 / FASTEST_GROWTH.0).0);
        interval = interval.min(time_to_limit.max(INTERVAL_WHILE_CHANGING));
    }
    interval.max(cost * INVERSE_DUTY_CYCLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady() -> Observed {
        let size = Bytes::from_mib(500);
        Observed { before: size, after: size, ..Observed::default() }
    }

    #[test]
    fn a_steady_tree_is_measured_less_and_less() {
        assert_eq!(next_interval(FIRST_INTERVAL, steady()), FIRST_INTERVAL * 2);
        assert_eq!(next_interval(MAX_INTERVAL, steady()), MAX_INTERVAL);
        let in_cgroup = Observed { is_counted_by_kernel: true, ..steady() };
        assert_eq!(next_interval(MAX_INTERVAL, in_cgroup), INTERVAL_WHILE_STILL);
    }

    #[test]
    fn growth_or_a_near_limit_brings_the_pace_back() {
        let growing = Observed { after: Bytes::from_mib(520), ..steady() };
        assert_eq!(next_interval(MAX_INTERVAL, growing), INTERVAL_WHILE_CHANGING);
        let near = Observed { headroom: Some(Bytes::from_mib(512)), ..steady() };
        assert_eq!(next_interval(MAX_INTERVAL, near), Duration::from_millis(250));
    }

    #[test]
    fn a_costly_tree_is_measured_seldom() {
        let cost = Duration::from_millis(10);
        let costly = Observed { headroom: Some(Bytes::ZERO), cost, ..steady() };
        assert_eq!(next_interval(FIRST_INTERVAL, costly), Duration::from_millis(200));
        let huge = Observed { cost: Duration::from_millis(1500), ..costly };
        assert_eq!(next_interval(FIRST_INTERVAL, huge), Duration::from_secs(30));
    }
}
