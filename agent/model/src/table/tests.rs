use framewarden_supervisor::{Ending, Exit};
use proptest::{collection::vec, prelude::*};

use super::*;
use crate::{Assignment, Cause, Launch, NoMatch, memory::gate::Verdict, units::Cores};

const NEW: Result<Admission, Refusal> = Ok(Admission::New { supersedes: None });
const SLOTS: usize = 2;

fn resources(cores: usize, gpus: u32, mib: u64) -> Resources {
    Resources { cores: Cores::whole(cores), gpus, memory: Bytes::from_mib(mib) }
}

fn table(cores: usize) -> Table {
    Table::new(resources(cores, 2, 1000), SLOTS, HostState::default())
}

fn id(number: u64) -> AttemptId {
    format!("{number:04x}{:012}", 0).parse().unwrap()
}

fn key((resource_id, frame_id, start_time): (&str, &str, i64)) -> Key {
    Key { resource_id: resource_id.into(), frame_id: frame_id.into(), start_time }
}

fn admit_with(
    table: &mut Table,
    number: u64,
    key: Key,
    wants: Resources,
) -> Result<Admission, Refusal> {
    let (cores, gpus, reserved_memory) = (wants.cores, wants.gpus, Some(wants.memory));
    let launch = Launch {
        key,
        sequence: table.next_sequence(0),
        cores,
        gpus,
        assignment: Assignment { gpus: table.choose_gpus(gpus), ..Assignment::default() },
        reserved_memory,
        ..Launch::default()
    };
    table.admit(id(number), launch.into(), Verdict::Fits)
}

fn admit(table: &mut Table, number: u64, triple: (&str, &str, i64)) -> Result<Admission, Refusal> {
    admit_with(table, number, key(triple), resources(1, 0, 0))
}

fn repeat(number: u64) -> Result<Admission, Refusal> {
    Ok(Admission::Repeat(id(number)))
}

fn exited(code: i32) -> Arc<Outcome> {
    Outcome::new(Ending::Exited(Exit::Code(code))).into()
}

fn finish(table: &mut Table, number: u64, report: Delivery) {
    table.finish(id(number), exited(0), false);
    table.advance_delivery(id(number), report);
}

fn running() -> Status {
    let mut status = Status::default();
    status.stage = Stage::Running;
    status.usage.rss = Bytes::from_mib(1);
    status
}

#[test]
fn a_new_time_is_a_repeat_until_the_completion_is_sent_and_a_triple_always_is() {
    let mut table = table(1);
    assert_eq!(admit(&mut table, 1, ("r", "f", 10)), NEW);
    assert_eq!(admit(&mut table, 2, ("r", "f", 11)), repeat(1));
    finish(&mut table, 1, Delivery::Unsent);
    assert_eq!(admit(&mut table, 3, ("r", "f", 12)), repeat(1));
    table.advance_delivery(id(1), Delivery::Sent);
    assert_eq!(
        admit(&mut table, 4, ("r", "f", 13)),
        Ok(Admission::New { supersedes: Some(id(1)) })
    );
    assert_eq!(admit(&mut table, 5, ("r", "f", 9)), repeat(4));
    for time in 10..=12 {
        assert_eq!(admit(&mut table, 5, ("r", "f", time)), repeat(1));
    }
    assert_eq!(admit(&mut table, 6, ("r", "f", 14)), repeat(4));
    finish(&mut table, 4, Delivery::Settled);
    assert_eq!(admit(&mut table, 7, ("r", "f", 8)), repeat(4));
}

#[test]
fn a_frame_runs_under_one_resource_at_a_time() {
    let mut table = table(2);
    assert_eq!(admit(&mut table, 1, ("r", "f", 10)), NEW);
    assert_eq!(admit(&mut table, 2, ("s", "f", 11)), Err(Refusal::Duplicate("r".into())));
    finish(&mut table, 1, Delivery::Sent);
    assert_eq!(admit(&mut table, 3, ("s", "f", 11)), NEW);
}

#[test]
fn a_frame_that_waits_for_housekeeping_holds_up_no_other() {
    let mut table = table(4);
    assert_eq!(admit_with(&mut table, 1, key(("r", "a", 1)), resources(2, 0, 0)), NEW);
    assert_eq!(table.start_waiting(), [id(1)]);
    table.finish(id(1), exited(0), true);
    assert_eq!(admit_with(&mut table, 2, key(("r", "b", 1)), resources(3, 0, 0)), NEW);
    assert_eq!(admit(&mut table, 3, ("r", "c", 1)), NEW);
    assert_eq!(table.start_waiting(), [id(3)]);
    table.finish_housekeeping(id(1));
    assert_eq!(table.start_waiting(), [id(2)]);
}

#[test]
fn a_frame_waits_for_the_very_gpu_that_housekeeping_holds() {
    let mut table = table(4);
    let admit = |table: &mut Table, number, frame, cores| {
        assert_eq!(admit_with(table, number, key(("r", frame, 1)), resources(cores, 1, 0)), NEW);
        table.get(id(number)).unwrap().launch.assignment.gpus.clone()
    };
    assert_eq!(admit(&mut table, 1, "a", 2), [0]);
    assert_eq!(table.start_waiting(), [id(1)]);
    table.finish(id(1), exited(0), true);
    assert_eq!([admit(&mut table, 2, "b", 3), admit(&mut table, 3, "c", 1)], [[1], [0]]);
    // By the count alone, the third would fit.
    assert_eq!(table.start_waiting(), []);
    table.finish_housekeeping(id(1));
    assert_eq!(table.start_waiting(), [id(2), id(3)]);
}

#[test]
fn only_the_desktops_hold_lets_a_frame_that_ignores_nimby_in() {
    let mut table = table(4);
    let mut admit = |number: u64, ignore_nimby, change: fn(&mut Table)| {
        change(&mut table);
        let key = key(("r", &number.to_string(), 1));
        table
            .admit(
                id(number),
                Launch { key, ignore_nimby, ..Launch::default() }.into(),
                Verdict::Fits,
            )
            .is_ok()
    };
    assert!(!admit(1, false, |table| table.desktop = Desktop::InDoubt(String::new())));
    assert!(admit(2, true, |_| ()));
    assert!(!admit(3, true, |table| table.host.drain("why".into())));
}

#[test]
fn the_latest_to_change_are_the_last_to_be_evicted() {
    let mut table = table(4);
    for (number, frame) in [(1, "a"), (2, "b"), (3, "c")] {
        assert_eq!(admit(&mut table, number, ("r", frame, 1)), NEW);
    }
    finish(&mut table, 2, Delivery::Settled);
    finish(&mut table, 1, Delivery::Settled);
    assert_eq!(table.evict(1, |archived| archived != id(3)), [id(2)]);
    assert_eq!(table.frames().count(), 2);
}

#[test]
fn a_name_finds_the_latest_attempt_of_one_frame() {
    let mut table = table(4);
    assert_eq!(admit(&mut table, 1, ("r", "wwwxy", 1)), NEW);
    finish(&mut table, 1, Delivery::Settled);
    assert_eq!(admit(&mut table, 2, ("r", "wwwxy", 2)), NEW);
    assert_eq!(admit(&mut table, 3, ("s", "wwwxyz", 1)), NEW);
    let find = |text| table.find(text).map(|frame| frame.id);
    assert_eq!([find("wwwxy"), find("0001"), find("wwwxyz")], [id(2), id(1), id(3)].map(Ok));
    assert!(
        matches!(find("wwwx"), Err(NoMatch::Ambiguous { matches, .. }) if matches.matches("finished)").count() == 2)
    );
    assert_eq!([find("0"), find("")], ["0", ""].map(|text| Err(NoMatch::Unknown(text.into()))));
}

#[test]
fn a_frame_counts_against_the_most_until_it_is_reported() {
    let mut table = table(usize::MAX);
    let mut admit_next = {
        let mut numbers = 1_u64..;
        move |table: &mut Table| {
            let number = numbers.next().unwrap();
            admit(table, number, ("r", &number.to_string(), 1))
        }
    };
    (0..MAX_OPEN).for_each(|_| assert_eq!(admit_next(&mut table), NEW));
    finish(&mut table, 1, Delivery::Sent);
    assert_eq!(
        admit_next(&mut table),
        Err(Refusal::Held(Hold::report_backlog(10_000, 1).to_string()))
    );
    assert!(table.has_fault());
    assert_eq!(admit(&mut table, 0, ("r", "2", 1)), repeat(2));
    table.advance_delivery(id(1), Delivery::Settled);
    assert_eq!(admit_next(&mut table), NEW);
}

#[test]
fn a_vast_reservation_leaves_the_others_as_they_were() {
    let mut table = table(4);
    for (number, frame, mib) in [(1, "a", 100), (2, "b", u64::MAX)] {
        assert_eq!(admit_with(&mut table, number, key(("r", frame, 1)), resources(1, 0, mib)), NEW);
    }
    table.start_waiting();
    finish(&mut table, 2, Delivery::Sent);
    assert_eq!(table.ledger.booked(), resources(1, 0, 100));
}

/// Anything that can reach the table. An index picks among the attempts so far.
#[derive(Clone, Debug)]
enum Event {
    Launch(Key, Resources),
    Cancel(Key),
    Kill(usize),
    Run(usize),
    Finish(usize, i32, bool),
    FinishHousekeeping(usize),
    Delivery(usize, Delivery),
    Release(usize, u8, Resources),
    Restart,
}

fn any_resources() -> impl Strategy<Value = Resources> {
    (0..4_usize, 0..2_u32, 0..600_u64).prop_map(|(cores, gpus, mib)| resources(cores, gpus, mib))
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    // Few names, so that they collide.
    let any_key = || ("[rs]", "[a-e]", 0..4_i64).prop_map(|(r, f, time)| key((&r, &f, time)));
    let index = any::<usize>;
    let event = prop_oneof![
        6 => (any_key(), any_resources()).prop_map(|(key, wants)| Event::Launch(key, wants)),
        1 => any_key().prop_map(Event::Cancel),
        1 => index().prop_map(Event::Kill),
        3 => index().prop_map(Event::Run),
        4 => (index(), 0..100, any::<bool>()).prop_map(|(at, code, due)| Event::Finish(at, code, due)),
        2 => index().prop_map(Event::FinishHousekeeping),
        3 => (index(), prop_oneof![Just(Delivery::Sent), Just(Delivery::Settled)]).prop_map(|(at, to)| Event::Delivery(at, to)),
        2 => (index(), 0..3_u8, any_resources()).prop_map(|(at, request, part)| Event::Release(at, request, part)),
        1 => Just(Event::Restart),
    ];
    vec(event, 0..120)
}

/// Applies events as the agent does, calling `check` after each with the attempts that it started.
fn play(events: Vec<Event>, mut check: impl FnMut(&Table, &[AttemptId])) -> Table {
    let (mut table, mut ids) = (table(4), Vec::new());
    for (number, event) in (1..).zip(events) {
        let pick = |at: usize| ids.get(at % ids.len().max(1)).copied().unwrap_or(id(0));
        match event {
            Event::Launch(key, wants) => {
                if let Ok(Admission::New { .. }) = admit_with(&mut table, number, key, wants) {
                    ids.push(id(number));
                }
            }
            Event::Cancel(key) if table.named_by(&key).is_none() => {
                table.host.cancel(key, 0).unwrap()
            }
            Event::Cancel(_) => {}
            Event::Kill(at) => table.begin_ending(pick(at), Kill::new(Cause::UserRequest, "", "")),
            Event::Run(at) => table.update(pick(at), running()),
            // Only a keeper or its absence brings an outcome, and a waiting attempt has neither.
            Event::Finish(at, ..) if table.queue.contains(&pick(at)) => {}
            Event::Finish(at, code, is_due) => table.finish(pick(at), exited(code), is_due),
            Event::FinishHousekeeping(at) => table.finish_housekeeping(pick(at)),
            Event::Delivery(at, to) => table.advance_delivery(pick(at), to),
            Event::Release(at, request, part) => {
                table.release(pick(at), &request.to_string(), part).unwrap();
            }
            Event::Restart => {
                let fresh = Table::new(table.ledger.total(), SLOTS, table.host.clone());
                let old = std::mem::replace(&mut table, fresh);
                for frame in ids.iter().filter_map(|id| old.get(*id)) {
                    table.insert(frame.clone());
                }
            }
        }
        let started = table.start_waiting();
        check(&table, &started);
    }
    table
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_is_booked_twice_and_nothing_waits_needlessly(events in events()) {
        play(events, |table, _| {
            let is_using = |frame: &&Attempt| matches!(frame.phase, Phase::Supervised(_) | Phase::Housekeeping(_));
            let used: Resources = table.frames().filter(is_using).map(Attempt::reservation).sum();
            assert_eq!(used, table.ledger.booked());
            assert!(used.without_memory().fits_in(table.ledger.total()));

            let starting = table.frames().filter_map(Attempt::status).filter(|s| s.stage == Stage::Preparing).count();
            let free = table.ledger.total() - used;
            let busy_gpus: Vec<_> = table.frames().filter(is_using).flat_map(Attempt::held_gpus).collect();
            assert_eq!(BTreeSet::from_iter(&busy_gpus).len(), used.gpus as usize);

            let has_gpus = |frame: &Attempt| !frame.held_gpus().any(|gpu| busy_gpus.contains(&gpu));
            let could_start = |frame: &Attempt| matches!(frame.phase, Phase::Waiting) && frame.reservation().fits_in(free) && has_gpus(frame);
            assert!(starting == SLOTS || starting < SLOTS && !table.frames().any(could_start));
        });
    }

    #[test]
    fn the_index_says_what_a_scan_would(events in events(), keep in 0..3_usize) {
        let check = |table: &Table| {
            let mut fresh = Index::default();
            table.frames().for_each(|frame| fresh.insert(frame));
            assert_eq!(table.index, fresh);
            assert_eq!(table.changed_since(0, false).count(), table.frames().count());
            assert_eq!(table.changed_since(0, true).count(), table.frames().count());
        };
        let mut table = play(events, |table, _| check(table));
        table.evict(keep, |_| true);
        check(&table);
        prop_assert!(table.index.done.len() <= keep);
    }

    #[test]
    fn nothing_leaks(events in events()) {
        let mut table = play(events, |_, _| ());
        // Every waiting attempt gets its turn as the others end.
        for _ in 0..=table.frames().count() {
            for Attempt { id, phase, .. } in table.frames().cloned().collect::<Vec<_>>() {
                if !matches!(phase, Phase::Waiting) {
                    table.finish(id, exited(0), true);
                    table.finish_housekeeping(id);
                }
            }
            table.start_waiting();
        }
        prop_assert_eq!(table.live().count(), 0);
        prop_assert_eq!(table.ledger.idle(), table.ledger.total());
    }

    #[test]
    fn no_order_of_events_gives_an_attempt_two_starts_or_two_outcomes(events in events()) {
        let (mut starts, mut outcomes) = (Vec::new(), BTreeMap::new());
        play(events, |table, started| {
            for launch in started.iter().map(|id| &table.get(*id).unwrap().launch) {
                assert!(!starts.contains(&launch.key));
                starts.push(launch.key.clone());
            }
            for frame in table.frames() {
                let ending = frame.outcome().map(|outcome| outcome.ending.clone());
                let first = outcomes.entry(frame.id).or_insert(None);
                assert!(first.is_none() || *first == ending);
                *first = ending;
                assert!(table.live().filter(|other| other.launch.key.frame_id == frame.launch.key.frame_id).count() <= 1);
            }
        });
    }

    #[test]
    fn any_partial_releases_equal_one_and_repeats_change_nothing(
        whole in any_resources(),
        parts in vec(any_resources(), 0..6),
        repeats in vec(any::<usize>(), 0..6),
    ) {
        let [mut pieces, mut once] = [table(4), table(4)];
        for table in [&mut pieces, &mut once] {
            prop_assert_eq!(admit_with(table, 1, key(("r", "f", 1)), whole), NEW);
            table.start_waiting();
        }
        let order = (0..parts.len()).chain(repeats.iter().filter_map(|at| at.checked_rem(parts.len())));
        for at in order {
            prop_assert_eq!(pieces.release(id(1), &at.to_string(), parts[at]), Ok(pieces.ledger.held_by(id(1))));
        }
        let sum: Resources = parts.into_iter().sum();
        prop_assert_eq!(once.release(id(1), "all", sum), Ok(whole - sum));
        prop_assert_eq!(pieces.ledger.idle(), once.ledger.idle());

        let revision = pieces.revision();
        prop_assert_eq!(pieces.release(id(1), "none", Resources::default()), Ok(whole - sum));
        prop_assert_eq!(pieces.revision(), revision);
    }

    #[test]
    fn a_late_reconcile_releases_nothing_made_after_its_fence(events in events(), sent_at in any::<usize>()) {
        let mut fences = vec![(0, Vec::new())];
        let mut table = play(events, |table, _| fences.push((table.fence(), table.frames.keys().copied().collect())));
        let (fence, known_then) = &fences[sent_at % fences.len()];
        let mut released = table.reconcile(1, *fence, &[]).unwrap();
        let mut expected: Vec<_> = table.live().map(|frame| frame.id).filter(|id| known_then.contains(id)).collect();
        released.sort();
        expected.sort();
        prop_assert_eq!(released, expected);
        prop_assert!(table.reconcile(0, *fence, &[]).is_err());
    }
}
