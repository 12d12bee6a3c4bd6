//! Whether the host is short of memory, and how far the agent may go to end that.

use std::time::{Duration, Instant};

use framewarden_supervisor::{
    Bytes,
    pressure::{Reading, Scope},
};

/// How long the host must stay critical, and not recover, before an innocent frame is at risk.
const CRITICAL_FOR: Duration = Duration::from_millis(100);
const STEADY_FOR: Duration = Duration::from_millis(500);
/// A frame that has outrun its measurements looks like another program, but not for this long.
const OTHERS_FAULT_AFTER: Duration = Duration::from_secs(1);
/// Long enough that one burst of reclaim is no stall.
const STALL_WINDOW: Duration = Duration::from_secs(2);
/// A reading's stall figure can be this much older than the reading.
const STALL_LAG: Duration = Duration::from_secs(5);
/// What one core can touch in a second, with huge pages. Memory keeps up with about one core in 16.
const GROWTH_OF_A_CORE: Bytes = Bytes::from_mib(10 << 10);
const CORES_PER_STREAM: u64 = 16;
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(2);

/// How much memory to keep available.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Headroom {
    /// Grows with the two-thirds power of the total: 45 MiB of 512, 1.1 GiB of 64, 7 GiB of 1024.
    #[default]
    Auto,
    Fixed(Bytes),
    /// A share of the total.
    Percent(u8),
}

impl Headroom {
    /// Never more than half, whatever was asked for.
    pub fn of(self, total: Bytes) -> Bytes {
        let wanted = match self {
            #[allow(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "small and positive"
            )]
            Self::Auto => Bytes((71.0 * (total.0 as f64).powf(2.0 / 3.0)) as u64),
            Self::Fixed(amount) => amount,
            Self::Percent(percent) => total / 100 * percent.into(),
        };
        wanted.min(total / 2)
    }
}

/// What the settings and the hardware say.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub headroom: Headroom,
    /// Stalls for more than this share of the time, from 0 to 1, count as thrashing.
    pub stall_limit: f32,
    /// The `memory` setting.
    pub budget: Option<Bytes>,
    /// More cores can fill the memory faster, and bring more readings.
    pub cores: usize,
}

/// Which frames may be killed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    #[default]
    Nobody,
    /// Those over their reservation.
    OverReservation,
    /// Failing those, any.
    Anybody,
}

/// What the host needs now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Decision {
    /// The host should take no new work. This outlasts the need to kill, so that it does not flap.
    pub(super) is_under_pressure: bool,
    pub(super) reach: Reach,
    /// Memory is getting short, and programs other than the frames are the reason.
    pub(super) is_others_fault: bool,
    /// A death that frees this much is enough.
    pub(super) shortfall: Bytes,
    /// A death that frees less than this is pointless.
    pub(super) negligible: Bytes,
    /// When to read again.
    pub(super) interval: Duration,
}

/// Remembers just enough of earlier readings to tell a trend and who caused it.
#[derive(Debug)]
pub(super) struct Tracker {
    stall_limit: f32,
    /// In a second. The interval between readings is the time that this would take to use the margin up.
    fastest_growth: Bytes,
    is_under_pressure: bool,
    /// What was available at least [`MIN_INTERVAL`] before, and when it was last seen to have risen.
    earlier: Option<(Instant, Bytes)>,
    recovered: Option<Instant>,
    /// The stall counter at the start of the current window, and the last window's share.
    stall_window: Option<(Instant, Duration)>,
    stall: f32,
    /// The latest reading with room to spare, or from before the current growth.
    calm: Option<Reading>,
    /// Since when about this much has been available.
    steady: Option<(Instant, Bytes)>,
    last_kill: Option<Instant>,
    critical_since: Option<Instant>,
    others_fault_since: Option<Instant>,
}

impl Tracker {
    pub(super) fn new(Rules { stall_limit, cores, .. }: Rules) -> Self {
        Self {
            stall_limit,
            fastest_growth: GROWTH_OF_A_CORE * (cores as u64).div_ceil(CORES_PER_STREAM).max(1),
            is_under_pressure: false,
            earlier: None,
            recovered: None,
            stall_window: None,
            stall: 0.0,
            calm: None,
            steady: None,
            last_kill: None,
            critical_since: None,
            others_fault_since: None,
        }
    }

    /// Stalls from before a kill are no reason for another.
    pub(super) fn note_kill(&mut self, now: Instant) {
        self.last_kill = Some(now);
    }

    /// The share of the last few seconds in which a task waited for memory, from the kernel's counter.
    pub(super) fn stall(&mut self, stalled: Duration, now: Instant) -> f32 {
        if self.stall_window.is_none_or(|(since, _)| now - since >= STALL_WINDOW)
            && let Some((since, before)) = self.stall_window.replace((now, stalled))
        {
            self.stall = stalled.saturating_sub(before).div_duration_f32(now - since).min(1.0);
        }
        self.stall
    }

    pub(super) fn observe(&mut self, reading: Reading, now: Instant) -> Decision {
        let Reading { available, headroom, .. } = reading;
        let relieved = headroom + headroom / 2;
        // File I/O stalls tasks too, but leaves its memory available.
        let is_thrashing = reading.stall > self.stall_limit
            && self.last_kill.is_none_or(|at| now - at > STALL_LAG)
            && available < headroom * 2
            && reading.scope != Scope::Budget;
        let is_short = available < headroom || is_thrashing;
        let is_critical = match reading.scope {
            // Nothing happens to a host whose budget is merely full.
            Scope::Budget => reading.trees > reading.total,
            _ if is_thrashing => available < headroom / 2,
            _ => available + reading.free_swap < headroom / 2,
        };
        let is_recovering = self.is_recovering(&reading, now);

        self.is_under_pressure = is_short || self.is_under_pressure && available < relieved;
        self.critical_since =
            (is_critical && !is_recovering).then(|| self.critical_since.unwrap_or(now));
        let is_near =
            |steady: &Bytes| (*steady - available).max(available - *steady) <= headroom / 16;
        let since = self.steady.filter(|(_, level)| is_near(level)).unwrap_or((now, available));
        self.steady = Some(since);
        // Growth that ended a while ago is not what is using the last of the memory.
        if available >= headroom * 2 || available >= headroom / 2 && now - since.0 >= STEADY_FOR {
            self.calm = Some(reading);
        }

        let are_frames_to_blame = self.are_frames_to_blame(&reading);
        let looks_others_fault = available < headroom * 2 && !are_frames_to_blame;
        self.others_fault_since =
            looks_others_fault.then(|| self.others_fault_since.unwrap_or(now));
        let furthest =
            if is_short && are_frames_to_blame { Reach::Anybody } else { Reach::OverReservation };
        let reach = match self.critical_since {
            Some(since) if now - since >= CRITICAL_FOR => furthest,
            _ if is_short && !is_recovering => Reach::OverReservation,
            _ => Reach::Nobody,
        };
        let time_to_headroom =
            Duration::from_millis(((available - headroom) * 1000 / self.fastest_growth.0).0);
        Decision {
            is_under_pressure: self.is_under_pressure,
            reach,
            is_others_fault: self
                .others_fault_since
                .is_some_and(|at| now - at >= OTHERS_FAULT_AFTER),
            shortfall: (relieved - available).max(headroom / 2),
            negligible: headroom / 16,
            interval: time_to_headroom.clamp(MIN_INTERVAL, MAX_INTERVAL),
        }
    }

    /// A large process takes seconds to give its memory back, and shows as empty meanwhile. Readings
    /// in quick succession, as after the kernel's warning, must not hide that.
    fn is_recovering(&mut self, reading: &Reading, now: Instant) -> bool {
        if self.earlier.is_some_and(|(_, then)| reading.available > then + reading.headroom / 16) {
            self.recovered = Some(now);
        }
        if self.earlier.is_none_or(|(at, _)| now - at >= MIN_INTERVAL) {
            self.earlier = Some((now, reading.available));
        }
        self.recovered.is_some_and(|at| now - at < MIN_INTERVAL)
    }

    /// Killing an innocent frame helps only if frames fill the host, and it was they who grew.
    fn are_frames_to_blame(&self, now: &Reading) -> bool {
        let outgrown = self
            .calm
            .filter(|calm| calm.scope == now.scope)
            .is_some_and(|calm| now.trees - calm.trees < (calm.available - now.available) / 2);
        outside(now) <= now.total / 4 && !outgrown
    }
}

/// What is used, and in no frame's figures.
pub fn outside(reading: &Reading) -> Bytes {
    reading.total - reading.available - reading.trees
}

#[cfg(test)]
mod tests {
    use super::*;
    use Reach::{Anybody, Nobody, OverReservation};

    const RULES: Rules =
        Rules { headroom: Headroom::Auto, stall_limit: 0.3, budget: None, cores: 2 };

    /// A host of 1000 MiB that keeps 80 free.
    fn host(trees: u64, outside: u64) -> Reading {
        let [total, headroom, trees, outside] = [1000, 80, trees, outside].map(Bytes::from_mib);
        Reading { total, headroom, trees, available: total - trees - outside, ..Reading::default() }
    }

    /// One reading a second.
    fn needs<const N: usize>(readings: [Reading; N]) -> [Decision; N] {
        let (mut tracker, mut now) = (Tracker::new(RULES), Instant::now());
        readings.map(|reading| {
            now += Duration::from_secs(1);
            tracker.observe(reading, now)
        })
    }

    fn reaches<const N: usize>(readings: [Reading; N]) -> [Reach; N] {
        needs(readings).map(|decision| decision.reach)
    }

    #[test]
    fn headroom_scales_from_small_hosts_to_large() {
        let auto = [512, 1 << 10, 64 << 10, 1 << 20]
            .map(|mib| Headroom::Auto.of(Bytes::from_mib(mib)).to_string());
        assert_eq!(auto, ["44.7 MiB", "71 MiB", "1.1 GiB", "7 GiB"]);
        assert_eq!(
            Headroom::Fixed(Bytes::from_mib(900)).of(Bytes::from_mib(1000)),
            Bytes::from_mib(500)
        );
    }

    #[test]
    fn the_guilty_go_first_and_the_innocent_only_when_it_stays_critical() {
        let growing = [500, 920, 970, 970].map(|trees| host(trees, 10));
        assert_eq!(reaches(growing), [Nobody, OverReservation, OverReservation, Anybody]);
    }

    #[test]
    fn the_innocent_never_pay_for_an_outsider() {
        assert_eq!(reaches([host(550, 430); 2]), [OverReservation; 2]);
        let small_but_growing = [10, 180, 180].map(|outside| host(800, outside));
        assert_eq!(reaches(small_but_growing), [Nobody, OverReservation, OverReservation]);
    }

    #[test]
    fn a_frame_that_stopped_growing_does_not_pay_for_what_grew_later() {
        let readings = [(100, 10), (930, 10), (930, 10), (930, 40), (930, 40)]
            .map(|(trees, outside)| host(trees, outside));
        assert_eq!(reaches(readings)[4], OverReservation);
    }

    #[test]
    fn an_old_stall_does_not_claim_a_second_victim() {
        let (mut tracker, now) = (Tracker::new(RULES), Instant::now());
        let stalled = Reading { stall: 0.9, ..host(870, 0) };
        tracker.note_kill(now);
        assert_eq!(
            [now, now + STALL_LAG * 2].map(|at| tracker.observe(stalled, at).reach),
            [Nobody, OverReservation]
        );
    }

    #[test]
    fn nobody_dies_while_memory_is_coming_back() {
        assert_eq!(
            reaches([990, 980, 970].map(|trees| host(trees, 0))),
            [OverReservation, Nobody, Nobody]
        );
    }

    #[test]
    fn a_reading_right_after_another_hides_no_recovery() {
        let (mut tracker, start) = (Tracker::new(RULES), Instant::now());
        let reaches = [(0, 990), (10, 980), (11, 980), (20, 970), (30, 970)].map(|(ms, trees)| {
            tracker.observe(host(trees, 0), start + Duration::from_millis(ms)).reach
        });
        assert_eq!(reaches, [OverReservation, Nobody, Nobody, Nobody, OverReservation]);
    }

    #[test]
    fn swap_spares_the_innocent_until_the_host_thrashes() {
        let swapping = Reading { free_swap: Bytes::from_mib(4000), ..host(990, 0) };
        let thrashing = Reading { stall: 0.6, ..swapping };
        assert_eq!(
            reaches([swapping, swapping, thrashing, thrashing]),
            [OverReservation, OverReservation, OverReservation, Anybody]
        );
    }

    #[test]
    fn stalls_count_only_when_memory_is_low() {
        let stalled = [300, 870].map(|trees| Reading { stall: 0.9, ..host(trees, 0) });
        assert_eq!(reaches(stalled), [Nobody, OverReservation]);
    }

    #[test]
    fn a_budget_may_be_used_to_the_full() {
        let budget = [1000, 1000, 1001, 1001]
            .map(|trees| Reading { scope: Scope::Budget, ..host(trees, 0) });
        assert_eq!(reaches(budget), [OverReservation, OverReservation, OverReservation, Anybody]);
    }

    #[test]
    fn pressure_ends_only_with_room_to_spare() {
        let needs = needs([900, 930, 900, 870].map(|trees| host(trees, 0)));
        assert_eq!(needs.map(|decision| decision.is_under_pressure), [false, true, true, false]);
    }

    #[test]
    fn readings_come_faster_as_headroom_shrinks() {
        let roomy = Reading { available: Bytes::from_mib(64 << 10), ..host(0, 0) };
        let intervals = needs([roomy, host(510, 0), host(950, 0)])
            .map(|decision| decision.interval.as_millis());
        assert_eq!(intervals, [2000, 40, 10]);
    }
}
