//! One measurement of a tree, from its container's account and its processes.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, Instant},
};

use super::peak::Peak;
use crate::{
    Bytes, ProcessUsage, Usage,
    containment::{Accounted, Container},
    process::{LISTED, Process, ProcessMemory},
};

/// How stale CPU times and the process list may get while the kernel's account stands still.
const RELIST: Duration = Duration::from_secs(30);

pub(super) struct Sample {
    pub(super) usage: Usage,
    pub(super) members: Vec<Process>,
    /// The latest request for a measurement that this one satisfies.
    pub(super) answers: u64,
}

pub(super) struct Meter {
    container: Arc<dyn Container>,
    accounted: Option<Accounted>,
    listed: Instant,
    usage: Usage,
    mapped_files: Bytes,
    peak: Peak,
    began: Instant,
    /// The largest sample, and its processes.
    largest: (Bytes, Vec<ProcessUsage>),
}

impl Meter {
    pub(super) fn new(container: Arc<dyn Container>) -> Self {
        Self {
            container,
            accounted: None,
            listed: Instant::now(),
            usage: Usage::default(),
            mapped_files: Bytes::ZERO,
            peak: Peak::default(),
            began: Instant::now(),
            largest: Default::default(),
        }
    }

    pub(super) fn has_kernel_account(&self) -> bool {
        self.accounted.is_some()
    }

    /// What counts against a limit.
    pub(super) fn used(&self) -> Bytes {
        self.usage.rss + self.usage.swap
    }

    /// All that the peak's estimate depends on.
    pub(super) fn footprint(&self) -> Bytes {
        self.used() + self.accounted.map_or(self.mapped_files, |accounted| accounted.page_cache)
    }

    /// `None` when nothing has changed, unless the caller insists.
    pub(super) fn measure(&mut self, insist: bool) -> Option<Sample> {
        let accounted = self.container.memory();
        let is_still = accounted.is_some() && accounted == self.accounted;
        if is_still && !insist && self.listed.elapsed() < RELIST {
            return None;
        }
        (self.accounted, self.listed) = (accounted, Instant::now());

        // Before the members, so that a process that ends in between is not counted twice.
        let departed = self.container.departed();
        let members = self.container.members();
        let mut sized: Vec<_> = members.iter().map(|process| (process, process.memory())).collect();
        sized.sort_by_key(|(_, memory)| Reverse(memory.rss));
        let (rss, swap) = accounted.map_or_else(|| count_once(&sized), |a| (a.rss, a.swap));
        let memories = || sized.iter().map(|(_, memory)| memory);
        self.mapped_files = memories().map(|memory| memory.mapped_files).sum();
        self.peak.observe(rss, accounted, memories().copied(), departed.largest);

        let processes: Vec<_> = (sized.iter().take(LISTED))
            .map(|(p, memory)| ProcessUsage { command: p.command(), ..p.describe(memory.rss) })
            .collect();
        if rss >= self.largest.0 && !processes.is_empty() {
            self.largest = (rss, processes.clone());
        }
        let virtual_size = members.iter().map(|process| process.virtual_size).sum();
        let user_time = departed.user_time + members.iter().map(|p| p.user_time).sum();
        let system_time = departed.system_time + members.iter().map(|p| p.system_time).sum();
        let (peak_rss, mut history) =
            (self.peak.estimate(), std::mem::take(&mut self.usage.history));
        let highest_since = if peak_rss > self.usage.peak_rss { peak_rss } else { rss };
        history.record(self.began.elapsed(), self.usage.rss, highest_since);
        self.usage = Usage {
            rss,
            peak_rss,
            history,
            swap,
            virtual_size,
            peak_virtual_size: self.usage.peak_virtual_size.max(virtual_size),
            user_time: self.usage.user_time.max(user_time),
            system_time: self.usage.system_time.max(system_time),
            last_output: None,
            process_count: members.len().try_into().unwrap_or(u32::MAX),
            processes,
        };
        Some(Sample { usage: self.usage.clone(), members, answers: 0 })
    }

    pub(super) fn finish(&mut self) -> Usage {
        self.measure(true);
        let processes = self.largest.1.clone();
        Usage { rss: Bytes::ZERO, swap: Bytes::ZERO, processes, ..self.usage.clone() }
    }
}

/// The memory and swap of processes, largest first, with pages that they share counted once.
fn count_once(sized: &[(&Process, ProcessMemory)]) -> (Bytes, Bytes) {
    let total = |part: &[(&Process, ProcessMemory)]| -> Bytes {
        part.iter().map(|(_, memory)| memory.rss + memory.swap).sum()
    };
    // Walking page tables is slow, and needless when one process has nearly everything.
    let others = total(sized.get(1..).unwrap_or_default());
    let can_overlap = others > Bytes::from_mib(1).max(total(sized) / 100);
    let shares = sized.iter().map(|(process, memory)| match can_overlap {
        false => (memory.rss, memory.swap),
        true if process.borrows_parents_memory() => (Bytes::ZERO, Bytes::ZERO),
        true => process.share_of(*memory),
    });
    shares.fold(Default::default(), |sum, share| (sum.0 + share.0, sum.1 + share.1))
}
