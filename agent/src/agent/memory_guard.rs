//! Keeping the host from running out of memory: look, measure, steer the kernel, kill one, wait.

use std::{
    cmp::Reverse,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use framewarden_supervisor::{
    AttemptId, Bytes, Kill, KillCause, Stage, Status,
    host::MemoryGauge,
    pressure::{
        Candidate, Need, Neighbour, Reach, Reading, Scene, Scope, Sensor, Standing, Tracker,
        choose_victim,
    },
};
use tokio::{task::JoinSet, time::timeout};

use super::Agent;
use crate::{
    config::{PressureMode, Settings},
    explain,
    frames::{Frame, Hold},
};

/// How long a dying tree gets to give its memory back before another is chosen.
const RETURN_PATIENCE: Duration = Duration::from_secs(5);
/// The kernel's kill is heard of after the memory is back, so the worst reading is kept this long.
const WORST_LASTS: Duration = Duration::from_secs(2);
/// With no frames there is nobody to kill, and a budget has no kernel to race.
const UNHURRIED: Duration = Duration::from_millis(100);
/// A launch trusts a reading for this fraction of the guard's own pause: 100 ms on a roomy host.
const GLANCES_PER_PAUSE: u32 = 20;
const NEIGHBOURS_NAMED: usize = 8;
/// The first outweighs the whole host's memory.
const VICTIM_SCORE: i32 = 1000;
const GUILTY_SCORE: i32 = 500;

pub(super) struct MemoryGuard(Mutex<Readings>);

struct Readings {
    sensor: Sensor,
    tracker: Tracker,
    worst: (Instant, Reading),
    trusted_until: Instant,
}

impl MemoryGuard {
    pub(super) fn new(settings: &Settings, gauge: MemoryGauge) -> Self {
        let mut sensor = Sensor::new(gauge, settings.memory, settings.protection.pressure_headroom);
        let tracker = Tracker::new(f32::from(settings.protection.pressure_stall) / 100.0);
        Self(Mutex::new(Readings {
            worst: (Instant::now(), sensor.read(Bytes::ZERO)),
            sensor,
            tracker,
            trusted_until: Instant::now(),
        }))
    }

    fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Agent {
    /// Looks, unless the last look found plenty a moment ago.
    pub(super) fn glance_at_memory(&self) {
        let trusted_until = self.memory_guard.lock().trusted_until;
        if Instant::now() >= trusted_until || self.table().pressure.is_some() {
            self.look_at_memory();
        }
    }

    /// Reads the host, and puts it on hold or takes it off.
    pub(crate) fn look_at_memory(&self) -> (Reading, Need) {
        let (trees, now) = (self.table().memory_in_use(), Instant::now());
        let mut readings = self.memory_guard.lock();
        let reading = readings.sensor.read(trees);
        let need = readings.tracker.observe(reading, now);
        if reading.available <= readings.worst.1.available || now - readings.worst.0 > WORST_LASTS {
            readings.worst = (now, reading);
        }
        readings.trusted_until = now + need.pause / GLANCES_PER_PAUSE;
        drop(readings);

        let is_held =
            need.is_under_pressure && self.settings().protection.pressure == PressureMode::Kill;
        let was_held = self.table().pressure.is_some();
        match (was_held, is_held) {
            (false, false) => return (reading, need),
            (false, true) => tracing::warn!("taking no frames: {}", Hold::Pressure(reading)),
            (true, false) => tracing::info!("memory is back: {} available", reading.available),
            (true, true) => {}
        }
        self.change(|table| table.pressure = is_held.then_some(reading));
        (reading, need)
    }

    /// `decided` is the reading and the victim's use, when it is this agent that chose to kill.
    pub(super) fn scene_around(
        &self,
        victim: AttemptId,
        decided: Option<(Reading, Bytes)>,
    ) -> Scene {
        let mut scene = Scene::default();
        scene.victim_used = decided.map(|(_, used)| used);
        scene.host = decided.map(|(reading, _)| reading).unwrap_or_else(|| {
            self.look_at_memory();
            self.memory_guard.lock().worst.1
        });
        let table = self.table();
        let mut others: Vec<_> = table.live().filter(|frame| frame.id != victim).collect();
        others.sort_by_key(|frame| Reverse(used(frame)));
        scene.neighbours.extend(others.into_iter().take(NEIGHBOURS_NAMED).map(|frame| {
            let mut neighbour = Neighbour::default();
            (neighbour.name, neighbour.used) = (frame.launch.title(), used(frame));
            neighbour.reserved = frame.reserved_memory();
            neighbour
        }));
        scene
    }

    pub(super) async fn guard_memory(self: Arc<Self>) {
        let mode = self.settings().protection.pressure;
        if mode == PressureMode::Off {
            return;
        }
        let alarm = self.memory_guard.lock().sensor.alarm();
        tracing::debug!("the kernel warns of memory pressure through: {:?}", alarm.sources());
        let mut measured = (Instant::now(), Bytes::ZERO);
        let mut spared = None;
        loop {
            let (mut reading, mut need) = self.look_at_memory();
            if are_figures_stale(&reading, &need, measured) {
                self.measure_all().await;
                (reading, need) = self.look_at_memory();
                measured = (Instant::now(), reading.available);
            }
            measured.1 = measured.1.max(reading.available);

            let candidates: Vec<_> = self.table().live().filter_map(candidate).collect();
            let choose = |reach| {
                choose_victim(&candidates, reach, need.shortfall, need.negligible).map(|c| c.id)
            };
            if mode == PressureMode::Kill {
                self.steer_kernel(&candidates, choose(need.kernel_reach));
            }
            match choose(need.reach).filter(|_| !self.is_memory_on_its_way(need.negligible)) {
                Some(victim) if mode == PressureMode::Kill => self.relieve(victim, reading).await,
                Some(victim) if spared.replace(victim) != Some(victim) => {
                    let (title, evidence, _) =
                        self.case_against(victim, &reading).unwrap_or_default();
                    tracing::warn!(attempt = %victim, "dry run: would kill {title}: {evidence}");
                }
                _ => {}
            }

            let is_unhurried =
                reading.scope == Scope::Budget || self.table().live().next().is_none();
            let _ = timeout(
                if is_unhurried { need.pause.max(UNHURRIED) } else { need.pause },
                alarm.ring(),
            )
            .await;
        }
    }

    async fn measure_all(self: &Arc<Self>) {
        let mut measurements = JoinSet::new();
        for id in self.table().live().map(|frame| frame.id) {
            let agent = self.clone();
            measurements.spawn(async move { agent.measure(id).await });
        }
        while measurements.join_next().await.is_some() {}
    }

    /// If the kernel has to act between two looks, it should take the frame that we would have.
    fn steer_kernel(&self, candidates: &[Candidate<AttemptId>], victim: Option<AttemptId>) {
        for candidate in candidates {
            let score = match candidate.standing {
                _ if Some(candidate.id) == victim => VICTIM_SCORE,
                Standing::OverSoftLimit => GUILTY_SCORE,
                _ => 0,
            };
            if let Some(handle) = self.handle(candidate.id) {
                handle.attempt.set_oom_score_adj(score);
            }
        }
    }

    /// Whether a tree that is dying now, by anyone's hand, may yet end the shortage.
    fn is_memory_on_its_way(&self, negligible: Bytes) -> bool {
        self.table().live().filter_map(Frame::status).any(|status| {
            let killed =
                status.kill.as_ref().filter(|kill| kill.cause.is_memory()).map(|kill| kill.at);
            let is_recent =
                |at: std::time::SystemTime| at.elapsed().is_ok_and(|ago| ago < RETURN_PATIENCE);
            status.forced.or(killed).is_some_and(is_recent) && status.usage.peak_rss >= negligible
        })
    }

    async fn relieve(self: &Arc<Self>, victim: AttemptId, reading: Reading) {
        let (Some((title, evidence, used)), Some(handle)) =
            (self.case_against(victim, &reading), self.handle(victim))
        else {
            return;
        };
        tracing::warn!(attempt = %victim, "killing {title}: {evidence}");
        self.memory_guard.lock().tracker.note_kill(Instant::now());
        handle.attempt.explain(|| self.scene_around(victim, Some((reading, used))));
        self.clone()
            .kill(
                victim,
                Kill::new(KillCause::HostUnderOom, "the agent, to protect the host", evidence),
            )
            .await;
    }

    /// The frame's title, the grounds, and what it holds.
    fn case_against(
        &self,
        victim: AttemptId,
        reading: &Reading,
    ) -> Option<(String, String, Bytes)> {
        let table = self.table();
        let frame = table.get(victim)?;
        let held = explain::against_reservation(used(frame), frame.reserved_memory());
        let evidence = format!(
            "the host had {} of {} left, and this frame held {held}",
            reading.available, reading.total
        );
        Some((frame.launch.title(), evidence, used(frame)))
    }
}

/// A keeper whose frame was steady can be a second behind, which is too long when memory is going.
/// `measured` is when the keepers were last asked, and the most that has been available since.
fn are_figures_stale(reading: &Reading, need: &Need, (at, available): (Instant, Bytes)) -> bool {
    let (lost, margin) = (available - reading.available, reading.available - reading.headroom);
    let has_fallen = lost > (margin / 4).max(need.negligible * 2);
    // Only these figures show a budget being used up.
    let is_blind = reading.scope == Scope::Budget
        && at.elapsed() >= need.pause.max(UNHURRIED)
        && margin < Bytes::from_mib(4096);
    has_fallen
        || is_blind
        || need.reach > Reach::Nobody && at.elapsed() > Duration::from_millis(250)
}

fn used(frame: &Frame) -> Bytes {
    frame.usage().rss + frame.usage().swap
}

/// `None` for a frame that has not started, or whose death cannot be hastened.
fn candidate(frame: &Frame) -> Option<Candidate<AttemptId>> {
    let (Status { stage, started, kill, forced, usage, .. }, launch) =
        (frame.status()?, &frame.launch);
    let standing = match (stage, kill) {
        (Stage::Preparing | Stage::Running, _) => Standing::of(
            used(frame),
            frame.reserved_memory(),
            launch.soft_limit.or(launch.hard_limit),
        ),
        (Stage::Ending, Some(kill)) if forced.is_none() && !kill.cause.is_memory() => {
            Standing::Doomed
        }
        _ => return None,
    };
    let run_time = started.and_then(|at| at.elapsed().ok()).unwrap_or_default();
    let work = run_time.saturating_mul(launch.cores.hundredths().unsigned_abs()) / 100;
    Some(Candidate::new(frame.id, standing, usage.rss, work))
}
