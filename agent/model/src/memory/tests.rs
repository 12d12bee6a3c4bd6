//! The guard on a simulated host of 1,000 MiB, with 100 MiB of headroom.

use std::time::{Duration, Instant};

use framewarden_supervisor::{
    AttemptId, Bytes, OomPreference, Usage,
    host::HostMemory,
    pressure::{Reading, Scope},
};
use proptest::{collection::vec, prelude::*};

use super::{
    guard::{Life, RECLAIM_TIMEOUT, paged_out},
    *,
};

const MIB: fn(u64) -> Bytes = Bytes::from_mib;
const SECOND: Duration = Duration::from_secs(1);
const NOBODY: [AttemptId; 0] = [];

/// A killed frame holds its memory until the test ends it.
struct Host {
    guard: Guard,
    now: Instant,
    frames: Vec<FrameMemory>,
    launched: u64,
    scope: Scope,
    /// What programs other than frames use.
    outside: Bytes,
    is_readable: bool,
    is_held: bool,
    killed: Vec<AttemptId>,
    evicted: Vec<AttemptId>,
    last: Plan,
}

impl Host {
    fn new() -> Self {
        Self::with_budget(None)
    }

    fn with_budget(budget: Option<Bytes>) -> Self {
        let headroom = Headroom::Percent(10);
        Self {
            guard: Guard::new(Rules { headroom, stall_limit: 0.3, budget, cores: 2 }),
            now: Instant::now(),
            frames: Vec::new(),
            launched: 0,
            scope: Scope::Machine,
            outside: Bytes::ZERO,
            is_readable: true,
            is_held: false,
            killed: Vec::new(),
            evicted: Vec::new(),
            last: Plan::default(),
        }
    }

    fn run(&mut self, used: u64, reserved: u64) -> AttemptId {
        self.launched += 1;
        let id = format!("{:016x}", self.launched).parse().unwrap();
        self.frames.push(FrameMemory {
            id,
            life: Life::Running,
            rss: MIB(used),
            swap: Bytes::ZERO,
            committed: MIB(used),
            growth: Bytes::ZERO,
            reserved: Some(MIB(reserved)),
            soft_limit: None,
            work: Duration::ZERO,
        });
        id
    }

    fn frame(&mut self, id: AttemptId) -> &mut FrameMemory {
        self.frames.iter_mut().find(|frame| frame.id == id).unwrap()
    }

    fn resize(&mut self, id: AttemptId, to: u64) {
        let frame = self.frame(id);
        (frame.growth, frame.rss) = (MIB(to) - frame.rss, MIB(to));
    }

    fn end(&mut self, id: AttemptId) {
        self.frames.retain(|frame| frame.id != id);
    }

    fn score(&self, id: AttemptId) -> OomPreference {
        self.last.scores.iter().find(|(of, _)| *of == id).unwrap().1
    }

    fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end || self.last.next_reading == NextReading::AfterMeasuring {
            let (scope, total) = (self.scope, MIB(1000));
            let held =
                |it: &FrameMemory| if scope == Scope::Commit { it.committed } else { it.rss };
            let available = total - self.frames.iter().map(held).sum() - self.outside;
            let bounds = vec![Reading { scope, total, available, ..Reading::default() }];
            let host = self.is_readable.then(|| HostMemory { bounds, ..HostMemory::default() });
            let plan = self.guard.step(self.now, host.as_ref(), &self.frames);
            for id in plan.kills.iter().chain(&plan.evictions) {
                self.guard.note_kill(*id, self.now);
            }
            self.killed.extend(&plan.kills);
            self.evicted.extend(&plan.evictions);
            self.is_held = plan.is_short.unwrap_or(self.is_held);
            self.now += match plan.next_reading {
                NextReading::AfterMeasuring => SECOND / 1000,
                NextReading::After(interval) => interval,
            };
            self.last = plan;
        }
    }
}

#[test]
fn a_frame_may_outgrow_its_reservation_until_the_host_is_short_and_then_it_dies_alone() {
    let mut host = Host::new();
    host.run(550, 600);
    let hog = host.run(300, 100);
    host.pass(60 * SECOND);
    assert!(host.killed.is_empty() && !host.is_held);

    host.resize(hog, 360);
    host.pass(SECOND);
    assert_eq!((&*host.killed, host.is_held), (&[hog][..], true));

    host.end(hog);
    host.pass(60 * SECOND);
    assert_eq!((&*host.killed, host.is_held), (&[hog][..], false));
}

#[test]
fn a_victim_gets_time_to_give_its_memory_back_even_if_it_shows_as_empty() {
    for shows_as_empty in [false, true] {
        let mut host = Host::new();
        let hogs = [host.run(480, 100), host.run(440, 100)];
        host.pass(SECOND);
        if shows_as_empty {
            host.resize(hogs[0], 0);
            host.outside = MIB(480);
        }
        host.pass(RECLAIM_TIMEOUT - SECOND - SECOND / 10);
        assert_eq!(host.killed, hogs[..1]);
        host.pass(SECOND);
        assert_eq!(host.killed, hogs);
    }
}

#[test]
fn memory_that_a_dying_frame_has_given_back_is_not_waited_for() {
    for frees_it_first in [true, false] {
        let mut host = Host::new();
        let (stuck, hog) = (host.run(500, 600), host.run(10, 100));
        host.pass(SECOND);
        if frees_it_first {
            host.resize(stuck, 1);
            host.pass(SECOND);
        }
        host.frame(stuck).life = Life::Dying;
        host.pass(SECOND / 10);
        host.resize(stuck, 1);
        host.resize(hog, 920);
        host.pass(SECOND / 10);
        assert_eq!(host.killed, [hog]);
    }
}

#[test]
fn a_host_that_cannot_be_read_stays_held_and_nobody_dies_on_old_figures() {
    let mut host = Host::new();
    host.outside = MIB(950);
    host.pass(SECOND);
    host.is_readable = false;
    let hog = host.run(300, 100);
    host.pass(60 * SECOND);
    assert!(host.killed.is_empty() && host.is_held && host.last.reading.is_none());

    host.is_readable = true;
    host.pass(SECOND);
    assert_eq!(host.killed, [hog]);
}

#[test]
fn a_budget_holds_while_the_host_cannot_be_read() {
    let mut host = Host::with_budget(Some(MIB(200)));
    host.is_readable = false;
    let hog = host.run(300, 100);
    host.pass(SECOND);
    assert_eq!(host.killed, [hog]);
}

#[test]
fn a_frame_within_its_reservation_does_not_die_for_another_programs_growth() {
    let mut host = Host::new();
    let honest = host.run(300, 400);
    host.pass(SECOND);
    host.outside = MIB(690);
    host.pass(60 * SECOND);
    assert!(host.killed.is_empty() && host.is_held);
    assert_eq!(host.score(honest), OomPreference::Spared);
}

#[test]
fn the_kernel_is_told_in_advance_which_frame_to_take() {
    let mut host = Host::new();
    let frames = [host.run(500, 600), host.run(200, 100)];
    host.pass(SECOND);
    assert_eq!(frames.map(|id| host.score(id)), [OomPreference::ByClaim, OomPreference::First]);
}

#[test]
fn the_kernel_is_not_steered_to_a_frame_within_its_reservation() {
    let mut host = Host::new();
    let honest = host.run(700, 750);
    for _ in 0..30 {
        host.run(8, 10);
    }
    host.pass(SECOND);
    assert!(host.is_held);
    assert_eq!(host.score(honest), OomPreference::ByClaim);
}

#[test]
fn many_small_hogs_die_together_and_no_more_than_it_takes() {
    let mut host = Host::new();
    host.run(640, 700);
    let hogs: Vec<_> = (0..30).map(|_| host.run(1, 1)).collect();
    hogs.iter().for_each(|hog| host.resize(*hog, 10));
    host.pass(SECOND);
    // 60 MiB are left, and it takes 150 to end the shortage.
    assert_eq!(host.killed, hogs[..9]);
}

#[test]
fn where_nothing_is_reserved_the_leaker_dies_and_no_steady_frame_follows_it() {
    let mut host = Host::new();
    for _ in 0..6 {
        host.run(145, 0);
    }
    let leaker = host.run(10, 0);
    host.resize(leaker, 40);
    host.pass(SECOND);
    host.end(leaker);
    host.pass(60 * SECOND);
    assert_eq!(host.killed, [leaker]);
}

#[test]
fn committed_memory_counts_only_when_commit_is_what_is_short() {
    for (scope, is_killed) in [(Scope::Machine, false), (Scope::Commit, true)] {
        let mut host = Host { scope, ..Host::new() };
        let frame = host.run(10, 100);
        host.frame(frame).committed = MIB(950);
        host.pass(SECOND);
        assert_eq!(host.killed == [frame], is_killed);
    }
}

#[test]
fn a_frame_that_windows_has_paged_out_is_still_the_guilty_one() {
    let mut host = Host::new();
    // What is resident, its peak, and what is committed: on a GPU, since freed, and leaked.
    let frames = [[330, 330, 900], [330, 900, 340], [290, 600, 700]].map(|figures| {
        let mut usage = Usage::default();
        [usage.rss, usage.peak_rss, usage.virtual_size] = figures.map(MIB);
        let frame = host.run(figures[0], 350);
        host.frame(frame).swap = paged_out(&usage);
        frame
    });
    host.pass(SECOND);
    assert_eq!(host.killed, [frames[2]]);
}

#[test]
fn a_frame_that_is_paused_for_the_desktop_keeps_its_memory_only_while_there_is_plenty() {
    let mut host = Host::new();
    let paused = host.run(600, 700);
    host.frame(paused).life = Life::PausedForDesktop;
    host.pass(SECOND);
    assert_eq!(host.evicted, NOBODY);
    host.outside = MIB(250);
    host.pass(60 * SECOND);
    assert_eq!((host.evicted, host.killed), (vec![paused], vec![]));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// The reservations fit, so whatever the others do, no honest frame need die.
    #[test]
    fn hogs_die_once_each_until_there_is_room_and_no_honest_frame_does(
        honest in vec(0..200_u64, 0..4),
        growth in vec((0..5_usize, 0..120_u64, 0..300_u32), 0..30),
    ) {
        let mut host = Host::new();
        let honest: Vec<_> = honest.into_iter().map(|used| host.run(used, 200)).collect();
        let hogs = [(); 5].map(|()| host.run(10, 10));
        for (hog, more, millis) in growth {
            if !host.killed.contains(&hogs[hog]) {
                let size = host.frame(hogs[hog]).rss.0 >> 20;
                host.resize(hogs[hog], size + more);
            }
            host.pass(SECOND * millis / 1000);
        }
        for _ in hogs {
            host.killed.clone().into_iter().for_each(|id| host.end(id));
            host.pass(SECOND);
        }
        prop_assert!(honest.iter().all(|id| !host.killed.contains(id)));
        prop_assert!(host.killed.iter().enumerate().all(|(at, id)| !host.killed[..at].contains(id)));
        prop_assert!(host.last.reading.is_some_and(|it| it.available >= it.headroom));
    }
}
