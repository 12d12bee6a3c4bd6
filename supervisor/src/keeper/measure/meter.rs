//! One measurement of a tree, from its enclosure's counters and its processes.

use std::{
    cmp::Reverse,
    mem,
    ops::Add,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    busy_threads::BusyThreads,
    kernel,
    need::{Need, Observed},
    peak::Peak,
    temp_files::TempFiles,
};
use crate::{
    Bytes, Io, ProcessUsage, Usage,
    keeper::members::Members,
    memory::MemoryCharge,
    process::{MAX_LISTED, Process, ProcessMemory, thread_cpu_time},
};

/// How stale CPU times and the process list may get while a cgroup's memory stands still.
const MAX_LISTING_AGE: Duration = Duration::from_secs(30);
/// The search for processes outside the enclosure may take one part in this many of a core.
const STRAYS_INVERSE_DUTY_CYCLE: u32 = 200;

pub(in crate::keeper) struct Sample {
    pub(in crate::keeper) usage: Usage,
    pub(in crate::keeper) members: Vec<Process>,
    /// The latest request for a measurement that this one answers.
    pub(in crate::keeper) measurement: u64,
}

pub(in crate::keeper) struct Meter {
    members: Arc<Members>,
    next_search_for_strays: Instant,
    limit: Option<Bytes>,
    charged: Option<MemoryCharge>,
    listed: Instant,
    usage: Usage,
    mapped_files: Bytes,
    peak: Peak,
    need: Need,
    busy_threads: BusyThreads,
    temp_files: Option<TempFiles>,
    began: Instant,
    /// The largest sample's memory, and its processes.
    largest_rss: Bytes,
    largest_processes: Vec<ProcessUsage>,
}

impl Meter {
    pub(in crate::keeper) fn new(
        members: Arc<Members>,
        limit: Option<Bytes>,
        temp_dir: Option<PathBuf>,
    ) -> Self {
        Self {
            members,
            next_search_for_strays: Instant::now(),
            limit,
            charged: None,
            listed: Instant::now(),
            usage: Usage::default(),
            mapped_files: Bytes::ZERO,
            peak: Peak::default(),
            need: Need::default(),
            busy_threads: BusyThreads::new(),
            temp_files: temp_dir.map(TempFiles::new),
            began: Instant::now(),
            largest_rss: Bytes::ZERO,
            largest_processes: Vec::new(),
        }
    }

    pub(super) fn is_counted_by_kernel(&self) -> bool {
        self.members.enclosure().counts_memory()
    }

    /// What is left of the limit.
    pub(super) fn headroom(&self) -> Option<Bytes> {
        self.limit.map(|limit| limit - self.used())
    }

    /// What counts against a limit.
    fn used(&self) -> Bytes {
        self.usage.rss + self.usage.swap
    }

    /// All that the peak's estimate depends on.
    pub(super) fn footprint(&self) -> Bytes {
        self.used() + self.charged.map_or(self.mapped_files, |charged| charged.page_cache)
    }

    /// Not at every sample, since it reads a file for each thread.
    pub(super) fn bring_back_strays_if_due(&mut self) {
        if Instant::now() >= self.next_search_for_strays {
            let began = thread_cpu_time();
            self.members.bring_back_strays();
            let cost = thread_cpu_time().saturating_sub(began);
            self.next_search_for_strays = Instant::now() + cost * STRAYS_INVERSE_DUTY_CYCLE;
        }
    }

    /// `None` when nothing has changed, unless a sample `is_required`.
    pub(super) fn measure(&mut self, is_required: bool) -> Option<Sample> {
        let charged = self.members.enclosure().memory();
        let is_still = charged.is_some() && charged == self.charged;
        // A young tree may be computing, or reading cached files, and be gone by the next listing.
        let max_age = MAX_LISTING_AGE.min(self.began.elapsed() / 4);
        if is_still && !is_required && self.listed.elapsed() < max_age {
            return None;
        }
        self.charged = charged;
        self.listed = Instant::now();

        // Before the members, so that a process that ends in between is not counted twice.
        let reaped = self.members.enclosure().reaped_usage();
        let members = self.members.list();
        let mut sized: Vec<_> = members.iter().map(|process| (process, process.memory())).collect();
        sized.sort_by_key(|(_, memory)| Reverse(memory.rss));
        let (rss, swap) = charged.map_or_else(|| count_once(&sized), |c| (c.rss, c.swap));
        let memories = || sized.iter().map(|(_, memory)| memory);
        let kernel = kernel::unreclaimable(charged.map(|charged| charged.kernel), &sized);
        // A cgroup has counted locked files already. Several processes may have locked the same.
        let locked =
            memories().map(|memory| memory.locked_files).max().filter(|_| charged.is_none());
        let rss = rss + kernel + locked.unwrap_or_default();
        self.mapped_files = memories().map(|memory| memory.mapped_files).sum();
        self.peak.observe(rss, charged, memories().copied(), reaped.largest);

        let processes: Vec<_> = (sized.iter().take(MAX_LISTED))
            .map(|(p, memory)| ProcessUsage { command: p.command(), ..p.describe(memory.rss) })
            .collect();
        if rss >= self.largest_rss && !processes.is_empty() {
            self.largest_rss = rss;
            self.largest_processes = processes.clone();
        }
        let virtual_size = members.iter().map(|process| process.virtual_size).sum();
        let user_time = reaped.user_time + members.iter().map(|p| p.user_time).sum();
        let system_time = reaped.system_time + members.iter().map(|p| p.system_time).sum();
        let peak_rss = self.peak.estimate();
        let highest_since_last = if peak_rss > self.usage.peak_rss { peak_rss } else { rss };
        let mut history = mem::take(&mut self.usage.history);
        history.record(self.began.elapsed(), self.usage.rss, highest_since_last);
        let io = members.iter().map(Process::io).fold(reaped.io, Io::add);
        let io = at_least(io, self.usage.io.unwrap_or_default());
        let (needed_memory, thrashing) = self.need.observe(&Observed {
            members: &members,
            mapper: sized.iter().copied().max_by_key(|(_, memory)| memory.mapped_files),
            charged: charged.unwrap_or_default(),
            rss,
            peak: peak_rss,
            process_mark: self.peak.process_mark(),
            io,
            reached_limit: self
                .limit
                .filter(|_| self.members.enclosure().has_reached_memory_limit()),
        });
        self.temp_files.iter_mut().for_each(TempFiles::step_if_due);
        self.usage = Usage {
            rss,
            kernel,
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
            reached_task_limit: self.members.enclosure().reached_task_limit(),
            thrashing,
            needed_memory,
            busy_threads: self.busy_threads.count_if_due(&members),
            io: Process::is_io_counted().then_some(io),
            waits: self.members.enclosure().waits(),
            temp_files: self.temp_files.as_ref().map(TempFiles::size),
            peak_temp_files: self.temp_files.as_ref().map(TempFiles::peak),
            measured_over: self.began.elapsed(),
        };
        Some(Sample { usage: self.usage.clone(), members, measurement: 0 })
    }

    pub(super) fn finish(&mut self) -> Usage {
        // A command that was too brief for one sample is not worth a thread.
        if !self.usage.measured_over.is_zero() {
            self.temp_files.iter_mut().for_each(TempFiles::step);
        }
        self.measure(true);
        let processes = self.largest_processes.clone();
        Usage {
            rss: Bytes::ZERO,
            kernel: Bytes::ZERO,
            swap: Bytes::ZERO,
            temp_files: None,
            processes,
            ..self.usage.clone()
        }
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

/// A process that has ended and is not yet reaped is in no count, and totals must not fall.
fn at_least(now: Io, before: Io) -> Io {
    Io { read: now.read.max(before.read), written: now.written.max(before.written) }
}
