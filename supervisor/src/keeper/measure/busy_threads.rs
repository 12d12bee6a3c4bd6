//! How many cores a tree could use. Its CPU time does not say, on a host that keeps it waiting.

use std::time::{Duration, Instant};

use crate::process::{Process, thread_cpu_time};

/// While a shell starts a command, both are busy.
const START_UP: Duration = Duration::from_millis(50);
/// Counting reads a file for each thread, and may take one part in this many of a core.
const INVERSE_DUTY_CYCLE: u32 = 200;

pub(super) struct BusyThreads {
    next_count: Instant,
    most: Option<u32>,
}

impl BusyThreads {
    pub(super) fn new() -> Self {
        Self { next_count: Instant::now() + START_UP, most: None }
    }

    /// Returns the most that were busy at any count so far.
    pub(super) fn count_if_due(&mut self, members: &[Process]) -> Option<u32> {
        if Instant::now() >= self.next_count && !members.is_empty() {
            let began = thread_cpu_time();
            self.most = self.most.max(members.iter().map(Process::busy_threads).sum());
            let cost = thread_cpu_time().saturating_sub(began);
            self.next_count = Instant::now() + cost * INVERSE_DUTY_CYCLE;
        }
        self.most
    }
}
