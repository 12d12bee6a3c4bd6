//! Telling a tree that is hung from one that is only quiet.

use std::time::{Duration, Instant, SystemTime};

use super::inbox::KEEPER;
use crate::{
    Kill, KillCause,
    process::{Process, ProcessId},
};

/// How often to look, for each window.
const LOOKS: u32 = 4;

/// Whatever changes when a tree does anything at all.
#[derive(Default, PartialEq)]
struct Traces {
    /// Each process's CPU time, and the bytes that it has read and written.
    processes: Vec<(ProcessId, Duration, u64)>,
    last_output: Option<SystemTime>,
}

pub(super) struct Progress {
    window: Duration,
    traces: Traces,
    changed: Instant,
    next_look: Instant,
}

impl Progress {
    pub(super) fn new(window: Duration, now: Instant) -> Self {
        Self { window, traces: Traces::default(), changed: now, next_look: now + window / LOOKS }
    }

    pub(super) fn next_look(&self) -> Instant {
        self.next_look
    }

    pub(super) fn look(
        &mut self,
        members: &[Process],
        last_output: Option<SystemTime>,
        now: Instant,
    ) -> Option<Kill> {
        self.next_look = now + self.window / LOOKS;
        let processes =
            members.iter().map(|p| (p.id, p.user_time + p.system_time, p.bytes_moved())).collect();
        let traces = Traces { processes, last_output };
        if traces != self.traces {
            (self.traces, self.changed) = (traces, now);
        }
        let idle = now - self.changed;
        (idle >= self.window).then(|| {
            let each: Vec<_> = members.iter().take(8).map(Process::whereabouts).collect();
            let evidence =
                format!("no CPU time, I/O or output for {} s: {}", idle.as_secs(), each.join("; "));
            Kill::new(KillCause::FrameHung, KEEPER, evidence)
        })
    }
}
