//! Which tree to kill.

use std::{cmp::Reverse, time::Duration};

use super::Reach;
use crate::Bytes;

/// How little claim a tree has to its memory, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Standing {
    /// Already killed, and only using up its grace period.
    Doomed,
    /// Past both its reservation and its soft limit.
    OverSoftLimit,
    /// Past its reservation, or without one.
    OverReservation,
    /// Using no more than it reserved.
    WithinReservation,
}

impl Standing {
    /// `used` is memory and swap together.
    pub fn of(used: Bytes, reserved: Option<Bytes>, soft_limit: Option<Bytes>) -> Self {
        if reserved.is_some_and(|reserved| used <= reserved) {
            Self::WithinReservation
        } else if soft_limit.is_some_and(|limit| used > limit) {
            Self::OverSoftLimit
        } else {
            Self::OverReservation
        }
    }
}

/// A tree that could be killed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Candidate<Id> {
    /// The caller's name for it.
    pub id: Id,
    /// Its claim.
    pub standing: Standing,
    /// The memory that its death would free.
    pub frees: Bytes,
    /// The work that its death would lose: its run time times its cores.
    pub work: Duration,
}

impl<Id> Candidate<Id> {
    /// A candidate with the fields of these names.
    pub fn new(id: Id, standing: Standing, frees: Bytes, work: Duration) -> Self {
        Self { id, standing, frees, work }
    }
}

/// Of the trees with the least claim, the one that frees `shortfall` and loses the least work, or
/// else the one that frees the most. A tree that would free less than `negligible` is never
/// chosen, nor is one within its reservation that would not be enough by itself.
pub fn choose_victim<Id: Ord>(
    candidates: &[Candidate<Id>],
    reach: Reach,
    shortfall: Bytes,
    negligible: Bytes,
) -> Option<&Candidate<Id>> {
    let is_enough = |candidate: &Candidate<Id>| candidate.frees >= shortfall;
    let is_in_reach = |candidate: &&Candidate<Id>| match candidate.standing {
        Standing::WithinReservation => reach == Reach::Anybody && is_enough(candidate),
        _ => reach >= Reach::Guilty && candidate.frees >= negligible,
    };
    candidates.iter().filter(is_in_reach).min_by_key(|candidate| {
        let loss = is_enough(candidate).then_some(candidate.work);
        (candidate.standing, loss.is_none(), loss, Reverse(candidate.frees), &candidate.id)
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;
    use Standing::{Doomed, OverReservation, OverSoftLimit, WithinReservation};

    const NEGLIGIBLE: Bytes = Bytes(5);

    fn candidates() -> impl Strategy<Value = Vec<Candidate<usize>>> {
        let standing = select(
            &[Doomed, OverSoftLimit, OverReservation, WithinReservation, WithinReservation][..],
        );
        vec((standing, 0..100_u64, 0..8_u64), 0..8).prop_map(|all| {
            let make = |(id, (standing, frees, work))| {
                Candidate::new(id, standing, Bytes(frees), Duration::from_secs(work))
            };
            all.into_iter().enumerate().map(make).collect()
        })
    }

    fn reach() -> impl Strategy<Value = Reach> {
        select(&[Reach::Nobody, Reach::Guilty, Reach::Anybody][..])
    }

    fn shortfall() -> impl Strategy<Value = Bytes> {
        (NEGLIGIBLE.0..100).prop_map(Bytes)
    }

    #[test]
    fn a_raised_reservation_outranks_a_lower_soft_limit() {
        let standing = |used| Standing::of(Bytes(used), Some(Bytes(100)), Some(Bytes(80)));
        assert_eq!([100, 101].map(standing), [WithinReservation, OverSoftLimit]);
        assert_eq!(Standing::of(Bytes(1), None, None), OverReservation);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..<_>::default() })]

        #[test]
        fn no_tree_dies_while_one_with_less_claim_would_help(all in candidates(), reach in reach(), shortfall in shortfall()) {
            let victim = choose_victim(&all, reach, shortfall, NEGLIGIBLE);
            let guilty = all.iter().filter(|c| c.standing != WithinReservation && c.frees >= NEGLIGIBLE);
            match guilty.map(|candidate| candidate.standing).min() {
                _ if reach == Reach::Nobody => prop_assert_eq!(victim, None),
                Some(least_claim) => prop_assert_eq!(victim.map(|v| v.standing), Some(least_claim)),
                None => prop_assert!(victim.is_none_or(|v| v.standing == WithinReservation)),
            }
        }

        #[test]
        fn an_innocent_tree_dies_only_as_a_last_resort_that_works(all in candidates(), reach in reach(), shortfall in shortfall()) {
            let victim = choose_victim(&all, reach, shortfall, NEGLIGIBLE);
            if let Some(victim) = victim.filter(|victim| victim.standing == WithinReservation) {
                prop_assert!(reach == Reach::Anybody && victim.frees >= shortfall);
            }
            if reach == Reach::Anybody && all.iter().any(|candidate| candidate.frees >= shortfall) {
                prop_assert!(victim.is_some());
            }
        }

        #[test]
        fn among_equals_the_cheapest_sufficient_death_wins(all in candidates(), shortfall in shortfall()) {
            let Some(victim) = choose_victim(&all, Reach::Anybody, shortfall, NEGLIGIBLE) else { return Ok(()) };
            for other in all.iter().filter(|other| other.standing == victim.standing) {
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
