//! Which frame to kill.

use std::{cmp::Reverse, time::Duration};

use framewarden_supervisor::Bytes;

use super::shortage::Reach;

/// How little claim a frame has to its memory, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum VictimClass {
    /// Already killed, and only using up its grace period.
    Doomed,
    /// Past both its reservation and its soft limit.
    OverSoftLimit,
    /// Past its reservation, or without one.
    OverReservation,
    /// Using no more than it reserved.
    WithinReservation,
}

impl VictimClass {
    /// `used` is memory and swap together.
    pub(super) fn of(used: Bytes, reserved: Option<Bytes>, soft_limit: Option<Bytes>) -> Self {
        if reserved.is_some_and(|reserved| used <= reserved) {
            Self::WithinReservation
        } else if soft_limit.is_some_and(|limit| used > limit) {
            Self::OverSoftLimit
        } else {
            Self::OverReservation
        }
    }
}

/// A frame that could be killed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate<Id> {
    pub(super) id: Id,
    pub(super) class: VictimClass,
    /// The memory that its death would free.
    pub(super) frees: Bytes,
    /// The work that its death would lose: its run time times its cores.
    pub(super) work: Duration,
    /// What it has gained of late, as from `History::recent_growth`.
    pub(super) growth: Bytes,
}

/// The frames to kill now, in order, to free `shortfall`.
///
/// The first is of those with the least claim; of those, one that is growing; and of those, the one
/// that frees enough and loses the least work, or else the one that frees the most. While that is
/// not enough, more like it follow. Any others wait until the host has been read again.
///
/// A frame within its reservation is chosen only if it is enough by itself. One that would free less
/// than `negligible` is chosen only if it takes such small frames to end the shortage.
pub(super) fn choose_victims<Id: Ord>(
    candidates: &[Candidate<Id>],
    reach: Reach,
    mut shortfall: Bytes,
    negligible: Bytes,
) -> Vec<&Candidate<Id>> {
    let mut eligible = in_reach(candidates, reach, shortfall, negligible);
    let least_claim = eligible.iter().map(|candidate| candidate.class).min();
    eligible.retain(|candidate| Some(candidate.class) == least_claim);
    // Killing a steady frame beside one that leaks only puts the next shortage off.
    let fastest = eligible.iter().map(|candidate| candidate.growth).max().unwrap_or_default();
    if fastest >= negligible {
        eligible.retain(|candidate| candidate.growth >= fastest / 4);
    }

    let mut victims = Vec::new();
    while shortfall > Bytes::ZERO {
        // Last is first.
        eligible.sort_by_key(|candidate| {
            let loss = (candidate.frees >= shortfall).then_some(candidate.work);
            Reverse((loss.is_none(), loss, Reverse(candidate.frees), &candidate.id))
        });
        let Some(victim) = eligible.pop() else { break };
        shortfall = shortfall - victim.frees;
        victims.push(victim);
    }
    victims
}

fn in_reach<Id>(
    candidates: &[Candidate<Id>],
    reach: Reach,
    shortfall: Bytes,
    negligible: Bytes,
) -> Vec<&Candidate<Id>> {
    let freed_by_those_over = |least: Bytes| -> Bytes {
        let over = candidates.iter().filter(|frame| frame.class != VictimClass::WithinReservation);
        over.map(|frame| frame.frees).filter(|frees| *frees >= least).sum()
    };
    let takes_small_ones = freed_by_those_over(negligible) < shortfall
        && freed_by_those_over(Bytes::ZERO) >= shortfall;
    let least = if takes_small_ones { Bytes(1) } else { negligible };
    let is_in_reach = |candidate: &&Candidate<Id>| match candidate.class {
        VictimClass::WithinReservation => reach == Reach::Anybody && candidate.frees >= shortfall,
        _ => reach >= Reach::OverReservation && candidate.frees >= least,
    };
    candidates.iter().filter(is_in_reach).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;
    use VictimClass::{Doomed, OverReservation, OverSoftLimit, WithinReservation};

    const NEGLIGIBLE: Bytes = Bytes(5);

    fn candidates() -> impl Strategy<Value = Vec<Candidate<usize>>> {
        let class = select(
            &[Doomed, OverSoftLimit, OverReservation, WithinReservation, WithinReservation][..],
        );
        vec((class, 0..100_u64, 0..8_u64), 0..8).prop_map(|all| {
            let make = |(id, (class, frees, work))| Candidate {
                id,
                class,
                frees: Bytes(frees),
                work: Duration::from_secs(work),
                growth: Bytes::ZERO,
            };
            all.into_iter().enumerate().map(make).collect()
        })
    }

    fn choose_victim(
        all: &[Candidate<usize>],
        reach: Reach,
        shortfall: Bytes,
        negligible: Bytes,
    ) -> Option<&Candidate<usize>> {
        choose_victims(all, reach, shortfall, negligible).first().copied()
    }

    /// The places of the victims, among frames over their reservations that have this size and growth.
    fn victims_among(frames: &[(u64, u64)], shortfall: u64) -> Vec<usize> {
        let make = |(id, (frees, growth)): (usize, &(u64, u64))| Candidate {
            id,
            class: OverReservation,
            frees: Bytes(*frees),
            work: Duration::ZERO,
            growth: Bytes(*growth),
        };
        let all: Vec<_> = frames.iter().enumerate().map(make).collect();
        let victims = choose_victims(&all, Reach::OverReservation, Bytes(shortfall), NEGLIGIBLE);
        victims.into_iter().map(|victim| victim.id).collect()
    }

    #[test]
    fn a_leaker_dies_first_and_alone_even_if_it_is_too_small() {
        assert_eq!(victims_among(&[(100, 0), (30, 20), (100, 1)], 50), [1]);
    }

    #[test]
    fn as_many_die_as_the_shortage_needs() {
        assert_eq!(victims_among(&[(20, 9); 30], 50), [0, 1, 2]);
        assert_eq!(victims_among(&[(4, 0); 30], 10), [0, 1, 2]);
        assert_eq!(victims_among(&[(4, 0); 2], 10), [0; 0]);
    }

    fn reach() -> impl Strategy<Value = Reach> {
        select(&[Reach::Nobody, Reach::OverReservation, Reach::Anybody][..])
    }

    fn shortfall() -> impl Strategy<Value = Bytes> {
        (NEGLIGIBLE.0..100).prop_map(Bytes)
    }

    #[test]
    fn a_raised_reservation_outranks_a_lower_soft_limit() {
        let class = |used| VictimClass::of(Bytes(used), Some(Bytes(100)), Some(Bytes(80)));
        assert_eq!([100, 101].map(class), [WithinReservation, OverSoftLimit]);
        assert_eq!(VictimClass::of(Bytes(1), None, None), OverReservation);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..<_>::default() })]

        #[test]
        fn no_tree_dies_while_one_with_less_claim_would_help(all in candidates(), reach in reach(), shortfall in shortfall()) {
            let victim = choose_victim(&all, reach, shortfall, NEGLIGIBLE);
            let guilty = all.iter().filter(|c| c.class != WithinReservation && c.frees >= NEGLIGIBLE);
            match guilty.map(|candidate| candidate.class).min() {
                _ if reach == Reach::Nobody => prop_assert_eq!(victim, None),
                Some(least_claim) => prop_assert!(victim.is_some_and(|v| v.class <= least_claim)),
                None => prop_assert!(victim.is_none_or(|v| v.class == WithinReservation || v.frees < NEGLIGIBLE)),
            }
        }

        #[test]
        fn an_innocent_tree_dies_only_as_a_last_resort_that_works(all in candidates(), reach in reach(), shortfall in shortfall()) {
            let victim = choose_victim(&all, reach, shortfall, NEGLIGIBLE);
            if let Some(victim) = victim.filter(|victim| victim.class == WithinReservation) {
                prop_assert!(reach == Reach::Anybody && victim.frees >= shortfall);
            }
            if reach == Reach::Anybody && all.iter().any(|candidate| candidate.frees >= shortfall) {
                prop_assert!(victim.is_some());
            }
        }

        #[test]
        fn among_equals_the_cheapest_sufficient_death_wins(all in candidates(), shortfall in shortfall()) {
            let Some(victim) = choose_victim(&all, Reach::Anybody, shortfall, NEGLIGIBLE) else { return Ok(()) };
            for other in all.iter().filter(|other| other.class == victim.class) {
                match other.frees >= shortfall {
                    true => prop_assert!(victim.frees >= shortfall && victim.work <= other.work),
                    false => prop_assert!(victim.frees >= other.frees),
                }
            }
        }

        #[test]
        fn the_order_of_the_list_does_not_matter(all in candidates(), reach in reach(), shortfall in shortfall()) {
            let reversed: Vec<_> = all.iter().copied().rev().collect();
            prop_assert_eq!(choose_victim(&all, reach, shortfall, NEGLIGIBLE), choose_victim(&reversed, reach, shortfall, NEGLIGIBLE));
        }
    }
}
