//! Reading the bounds on the trees' memory.

use std::{
    fs,
    time::{Duration, Instant},
};

use nix::sys::mman::{MlockAllFlags, mlockall};
use procfs::{FromRead, MemoryPressure};

use super::{Alarm, Headroom, Reading, Scope};
use crate::{Bytes, host::MemoryGauge};

/// Long enough that one burst of reclaim is no stall.
const STALL_WINDOW: Duration = Duration::from_secs(2);

/// Takes [`Reading`]s.
pub struct Sensor {
    gauge: MemoryGauge,
    budget: Option<Bytes>,
    headroom: Headroom,
    /// The stall counter at the start of the current window, and the last window's share.
    window: Option<(Instant, Duration)>,
    stall: f32,
}

impl Sensor {
    /// For what `gauge` covers, and `budget`.
    pub fn new(gauge: MemoryGauge, budget: Option<Bytes>, headroom: Headroom) -> Self {
        Self { gauge, budget, headroom, window: None, stall: 0.0 }
    }

    /// The bound that is nearest to its headroom. `trees` is what the trees have resident.
    pub fn read(&mut self, trees: Bytes) -> Reading {
        let stall = self.stall();
        let budget = self.budget.map(|total| (Scope::Budget, total, total - trees, Bytes::ZERO));
        let bounds = self.gauge.bounds().into_iter();
        let bounds =
            bounds.map(|(scope, memory)| (scope, memory.total, memory.available, memory.free_swap));
        let readings = bounds.chain(budget).map(|(scope, total, available, free_swap)| Reading {
            scope,
            total,
            available,
            headroom: self.headroom.of(total),
            trees,
            free_swap,
            stall,
        });
        let margin =
            |reading: &Reading| i128::from(reading.available.0) - i128::from(reading.headroom.0);
        readings.min_by_key(margin).unwrap_or_default()
    }

    /// Asks the kernel for whatever early warnings it gives. Needs a tokio runtime.
    pub fn alarm(&self) -> Alarm {
        let limits =
            self.gauge.cgroups().iter().filter_map(|cgroup| Some((cgroup, cgroup.limit()?)));
        let tightest = limits.min_by_key(|(_, limit)| *limit);
        let threshold = tightest
            .and_then(|(cgroup, limit)| cgroup.usage_alarm(limit - self.headroom.of(limit)));
        Alarm::new(&self.gauge.pressure_file, threshold)
    }

    fn stall(&mut self) -> f32 {
        let now = Instant::now();
        if self.window.is_none_or(|(since, _)| now - since >= STALL_WINDOW) {
            let counter = MemoryPressure::from_file(&self.gauge.pressure_file);
            let total = Duration::from_micros(counter.map_or(0, |counter| counter.some.total));
            if let Some((since, before)) = self.window.replace((now, total)) {
                self.stall = total.saturating_sub(before).div_duration_f32(now - since).min(1.0);
            }
        }
        self.stall
    }
}

/// Keeps this process and its future keepers from the OOM killer, and its code from being paged
/// out just when it is needed. Commands inherit neither. Both take privileges; returns whether
/// the first was had.
pub fn protect_this_process() -> bool {
    let on_fault = MlockAllFlags::from_bits_retain(nix::libc::MCL_ONFAULT);
    let _ = mlockall(MlockAllFlags::MCL_CURRENT | on_fault);
    // One short of immunity, so that the kernel still has a last resort.
    fs::write("/proc/self/oom_score_adj", "-999").is_ok()
}
