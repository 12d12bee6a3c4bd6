//! Keeping the host from running out of memory: from one reading to what must be done about it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use framewarden_supervisor::{
    AttemptId, Bytes, OomPreference, Stage, Usage,
    host::HostMemory,
    pressure::{Reading, Scope},
};

use super::{
    shortage::{Decision, Reach, Rules, Tracker, outside},
    victim::{Candidate, VictimClass, choose_victims},
};
use crate::{Attempt, PauseCause};

/// How long a dying frame gets to give its memory back before another is chosen.
pub(super) const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);
/// The least interval with no frames to kill, or under a budget, where there is no kernel to race.
const MIN_IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// How old the frames' figures may be when a victim is chosen.
const MAX_FIGURE_AGE: Duration = Duration::from_millis(250);
/// With more than this left of a budget, the keepers' own pace of measuring is enough.
const ROOMY_BUDGET: Bytes = Bytes::from_mib(4096);

/// What the guard needs to know of a frame that has a keeper.
#[derive(Clone, Copy, Debug)]
pub struct FrameMemory {
    pub(super) id: AttemptId,
    pub(super) life: Life,
    pub(super) rss: Bytes,
    pub(super) swap: Bytes,
    /// On Windows, its commit charge. That has untouched pages and a GPU's memory too.
    pub(super) committed: Bytes,
    pub(super) growth: Bytes,
    pub(super) reserved: Option<Bytes>,
    pub(super) soft_limit: Option<Bytes>,
    /// Its run time times its cores.
    pub(super) work: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Life {
    Running,
    PausedForDesktop,
    /// Killed, and in its grace period.
    Doomed,
    /// Its death cannot be hastened.
    Dying,
}

/// What to do after one reading.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The bound that is nearest to its headroom. `None` if none can be seen.
    pub reading: Option<Reading>,
    /// The host is to take no frames for want of memory. `None` leaves that as it is.
    pub is_short: Option<bool>,
    pub kills: Vec<AttemptId>,
    /// Frames that are paused for somebody at the machine, who now needs their memory.
    pub evictions: Vec<AttemptId>,
    /// If the kernel has to act between two readings, it should choose as we would.
    pub scores: Vec<(AttemptId, OomPreference)>,
    pub next_reading: NextReading,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NextReading {
    /// The frames' figures are too old to decide by, so have the keepers measure them first.
    #[default]
    AfterMeasuring,
    After(Duration),
}

pub struct Guard {
    rules: Rules,
    tracker: Tracker,
    measured: Option<Measured>,
    is_measuring: bool,
    /// What each frame held at the last step, and what was used outside them.
    last: (HashMap<AttemptId, Bytes>, Bytes),
    dying: HashMap<AttemptId, Death>,
}

/// When the keepers last measured their frames for the guard.
struct Measured {
    at: Instant,
    /// The most memory that has been available since.
    max_available: Bytes,
    kernel_charge: Bytes,
}

/// How things stood when a frame was killed, by anybody.
struct Death {
    at: Instant,
    held: Bytes,
    outside: Bytes,
}

impl Guard {
    pub fn new(rules: Rules) -> Self {
        let (last, dying) = Default::default();
        Self {
            rules,
            tracker: Tracker::new(rules),
            measured: None,
            is_measuring: false,
            last,
            dying,
        }
    }

    /// `host` is `None` if it could not be read. A budget still holds then.
    pub fn step(
        &mut self,
        now: Instant,
        host: Option<&HostMemory>,
        frames: &[FrameMemory],
    ) -> Plan {
        let Some(reading) = self.tightest(now, host, frames) else {
            return Plan { next_reading: NextReading::After(MIN_IDLE_INTERVAL), ..Plan::default() };
        };
        let decision = self.tracker.observe(reading, now);
        // What is left of a budget does not show that a shortage is over.
        let is_short = Some(decision.is_under_pressure).filter(|short| *short || host.is_some());
        let mut plan = Plan { reading: Some(reading), is_short, ..Plan::default() };
        if self.needs_fresh_figures(now, &reading, &decision) {
            return plan;
        }

        let coming_back = self.coming_back(now, &reading, frames);
        let living = || frames.iter().filter(|frame| !self.dying.contains_key(&frame.id));
        let candidates: Vec<_> = living().map(|frame| frame.candidate(reading.scope)).collect();
        plan.scores = scores(&candidates, &decision);
        if reading.scope != Scope::Budget && reading.available + coming_back < reading.headroom * 2
        {
            let paused = living().filter(|frame| frame.life == Life::PausedForDesktop);
            plan.evictions = paused.map(|frame| frame.id).collect();
        }
        if plan.evictions.is_empty() {
            plan.kills = victims(candidates, &decision, coming_back);
        }
        let is_idle = reading.scope == Scope::Budget || frames.is_empty();
        let least = if is_idle { MIN_IDLE_INTERVAL } else { Duration::ZERO };
        plan.next_reading = NextReading::After(decision.interval.max(least));
        plan
    }

    /// The frame counts as dying from now, however long its kill takes to be recorded.
    pub fn note_kill(&mut self, id: AttemptId, now: Instant) {
        let (held, outside) = &self.last;
        let held = held.get(&id).copied().unwrap_or_default();
        self.dying.insert(id, Death { at: now, held, outside: *outside });
        self.tracker.note_kill(now);
    }

    fn tightest(
        &mut self,
        now: Instant,
        host: Option<&HostMemory>,
        frames: &[FrameMemory],
    ) -> Option<Reading> {
        let stall = host.map_or(0.0, |host| self.tracker.stall(host.stalled, now));
        let held = |scope| frames.iter().map(|frame| frame.holds(scope)).sum::<Bytes>();
        let budget = self.rules.budget.map(|total| {
            let scope = Scope::Budget;
            Reading { scope, total, available: total - held(scope), ..Reading::default() }
        });
        let bounds = host.into_iter().flat_map(|host| &host.bounds).copied().chain(budget);
        let complete = |bound: Reading| {
            let headroom = self.rules.headroom.of(bound.total);
            Reading { headroom, trees: held(bound.scope), stall, ..bound }
        };
        let margin = |it: &Reading| i128::from(it.available.0) - i128::from(it.headroom.0);
        bounds.map(complete).min_by_key(margin)
    }

    /// A keeper whose frame was steady can be a second behind, which is too long in a shortage.
    fn needs_fresh_figures(
        &mut self,
        now: Instant,
        reading: &Reading,
        decision: &Decision,
    ) -> bool {
        let Reading { available, headroom, kernel_charge, scope, .. } = *reading;
        let fresh = Measured { at: now, max_available: available, kernel_charge };
        if std::mem::take(&mut self.is_measuring) {
            self.measured = Some(fresh);
            return false;
        }
        self.is_measuring = self.measured.as_mut().is_none_or(|measured| {
            measured.max_available = measured.max_available.max(available);
            let age = now - measured.at;
            let lost =
                measured.max_available - available + (kernel_charge - measured.kernel_charge);
            let margin = available - headroom;
            let has_fallen = lost > (margin / 4).max(decision.negligible * 2);
            // Nothing but the frames' figures shows a budget being used up.
            let is_budget_due = scope == Scope::Budget
                && age >= decision.interval.max(MIN_IDLE_INTERVAL)
                && margin < ROOMY_BUDGET;
            let is_choosing = decision.reach > Reach::Nobody && age > MAX_FIGURE_AGE;
            has_fallen || is_budget_due || is_choosing
        });
        self.is_measuring
    }

    /// What dying frames hold now. A process shows as empty before its memory is free, so what has
    /// left their figures counts too, as far as it has turned up as used outside the frames.
    fn coming_back(&mut self, now: Instant, reading: &Reading, frames: &[FrameMemory]) -> Bytes {
        let held = frames.iter().map(|frame| (frame.id, frame.holds(reading.scope))).collect();
        let (before, outside_before) = std::mem::replace(&mut self.last, (held, outside(reading)));
        let (held, outside) = &self.last;
        self.dying.retain(|id, _| held.contains_key(id));
        for frame in frames.iter().filter(|frame| frame.life == Life::Dying) {
            let held = before.get(&frame.id).copied().unwrap_or_default();
            self.dying.entry(frame.id).or_insert(Death { at: now, held, outside: outside_before });
        }

        let (mut still_held, mut let_go, mut turned_up) = (Bytes::ZERO, Bytes::ZERO, Bytes::ZERO);
        for (id, death) in self.dying.iter().filter(|(_, death)| now - death.at < RECLAIM_TIMEOUT) {
            let holds = held.get(id).copied().unwrap_or_default();
            still_held = still_held + holds;
            let_go = let_go + (death.held - holds);
            turned_up = turned_up.max(*outside - death.outside);
        }
        still_held + let_go.min(turned_up)
    }
}

/// While memory is on its way back, only frames that are still growing die for the rest.
fn victims(
    mut candidates: Vec<Candidate<AttemptId>>,
    decision: &Decision,
    coming_back: Bytes,
) -> Vec<AttemptId> {
    let Decision { mut reach, shortfall, negligible, .. } = *decision;
    if coming_back >= negligible {
        candidates.retain(|candidate| candidate.growth >= negligible);
        reach = reach.min(Reach::OverReservation);
    }
    let chosen = choose_victims(&candidates, reach, shortfall - coming_back, negligible);
    chosen.into_iter().map(|victim| victim.id).collect()
}

fn scores(
    candidates: &[Candidate<AttemptId>],
    decision: &Decision,
) -> Vec<(AttemptId, OomPreference)> {
    let Decision { shortfall, negligible, is_others_fault, .. } = *decision;
    // Never a frame within its reservation: by the time the kernel acts, another may be over.
    let next = choose_victims(candidates, Reach::OverReservation, shortfall, negligible);
    let preference = |id| match next.first() {
        Some(next) if next.id == id => OomPreference::First,
        _ if is_others_fault => OomPreference::Spared,
        _ => OomPreference::ByClaim,
    };
    candidates.iter().map(|candidate| (candidate.id, preference(candidate.id))).collect()
}

/// Windows pages a leak out when it runs short, and does not say whose memory that is. This is what
/// was once resident and is still committed. It may be a GPU's by now, so no limit counts it.
pub(super) fn paged_out(usage: &Usage) -> Bytes {
    usage.peak_rss.min(usage.virtual_size) - usage.rss
}

impl FrameMemory {
    pub fn of(frame: &Attempt) -> Option<Self> {
        let (status, launch) = (frame.status()?, &frame.launch);
        let usage = &status.usage;
        let life = match (status.stage, &status.kill) {
            _ if frame.paused_for(PauseCause::DesktopInUse).is_some() => Life::PausedForDesktop,
            (Stage::Preparing | Stage::Running, _) => Life::Running,
            (_, Some(kill)) if status.forced.is_none() && !kill.cause.is_memory() => Life::Doomed,
            _ => Life::Dying,
        };
        let run_time = status.run_time().unwrap_or_default();
        Some(Self {
            id: frame.id,
            life,
            rss: usage.rss,
            swap: if cfg!(windows) { paged_out(usage) } else { usage.swap },
            committed: usage.virtual_size,
            growth: usage.history.recent_growth(usage.rss),
            reserved: frame.reserved_memory(),
            soft_limit: launch.soft_limit.or(launch.hard_limit),
            work: run_time.saturating_mul(launch.cores.hundredths().unsigned_abs()) / 100,
        })
    }

    /// What counts against its reservation, when `scope` is what is short.
    pub fn uses(&self, scope: Scope) -> Bytes {
        if scope == Scope::Commit { self.committed } else { self.rss + self.swap }
    }

    /// What its death would give back.
    fn holds(&self, scope: Scope) -> Bytes {
        if scope == Scope::Commit { self.committed } else { self.rss }
    }

    fn candidate(&self, scope: Scope) -> Candidate<AttemptId> {
        let class = match self.life {
            Life::Doomed => VictimClass::Doomed,
            _ => VictimClass::of(self.uses(scope), self.reserved, self.soft_limit),
        };
        let Self { id, work, growth, .. } = *self;
        Candidate { id, class, frees: self.holds(scope), work, growth }
    }
}
