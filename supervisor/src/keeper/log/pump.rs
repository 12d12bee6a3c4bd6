//! Copying output from the command's pipe to its log.

use std::time::{Duration, Instant, SystemTime};

use super::{
    Flow,
    destination::{Destination, unwritable},
    os::Output,
    progress::ProgressFinder,
    shared::{Log, LogEvent},
    stamp::Stamper,
    tail::Tail,
};
use crate::{Bytes, LogSpec, Outcome, ProgressReader};

/// A pipe's default capacity.
const CHUNK: usize = 64 * 1024;
/// How long the pipe is silent before looking whether the command wrote to the file itself.
const SILENCE: Duration = Duration::from_secs(15);
/// How far past its limit a log may get while its tree is being killed.
const MAX_OVERSHOOT: Bytes = Bytes::from_kib(256);

pub(super) struct Pump<'a, 'b> {
    log: &'a Log,
    spec: &'a LogSpec,
    destination: &'a mut Destination<'b>,
    tell: &'a dyn Fn(LogEvent),
    stamper: Stamper,
    tail: Tail,
    progress: ProgressFinder<'a>,
    chunk: Vec<u8>,
    written: Bytes,
    /// The file's modification time at the last look, if nothing was copied since.
    modified: Option<SystemTime>,
    first_error: Option<String>,
}

impl<'a, 'b> Pump<'a, 'b> {
    pub(super) fn new(
        log: &'a Log,
        spec: &'a LogSpec,
        destination: &'a mut Destination<'b>,
        tell: &'a dyn Fn(LogEvent),
        new_reader: &'a dyn Fn() -> Option<ProgressReader>,
    ) -> Self {
        // A sink keeps the time itself.
        let has_stamps = spec.timestamps && matches!(destination, Destination::File(..));
        Self {
            log,
            spec,
            destination,
            tell,
            stamper: Stamper::new(has_stamps),
            tail: Tail::new(spec.tail_lines),
            progress: ProgressFinder::new(new_reader, Instant::now()),
            chunk: Vec::with_capacity(CHUNK),
            written: Bytes::ZERO,
            modified: None,
            first_error: None,
        }
    }

    /// Returns once the tree is gone and its output copied.
    pub(super) fn until_outcome(&mut self, pipe: &Output) -> &'a Outcome {
        let mut is_open = true;
        let outcome = loop {
            if let Some(outcome) = self.log.outcome.get() {
                break outcome;
            }
            let until = |at: Instant| at.saturating_duration_since(Instant::now());
            let interval = self.progress.next_news().map_or(SILENCE, until);
            let flow = if is_open {
                pipe.read(&mut self.chunk, Some((&self.log.has_outcome, interval)))
            } else {
                self.log.has_outcome.wait(interval);
                Flow::Nothing
            };
            match flow {
                Flow::Output => {
                    self.copy();
                    self.progress.push(&self.chunk);
                }
                Flow::Ended => is_open = false,
                Flow::Nothing if self.log.outcome.get().is_none() => self.notice_direct_writes(),
                Flow::Nothing => {}
            }
            if let Some(news) = self.progress.take_news(Instant::now()) {
                (self.tell)(news);
            }
        };
        if is_open {
            self.drain(pipe);
        }
        outcome
    }

    pub(super) fn tail(&self) -> &[u8] {
        self.tail.bytes()
    }

    /// Writes the footer. The error is the first that any write has had.
    pub(super) fn finish(self, footer: &str) -> Result<(), String> {
        let line_end = if self.stamper.is_mid_line() && !footer.is_empty() { "\n" } else { "" };
        let written = self.destination.write([line_end, footer].concat().as_bytes());
        let written = written.map_err(|cause| unwritable(&self.spec.path, &cause));
        self.first_error.map_or(written, Err)
    }

    /// Copies only what is in the pipe now. The tree may have passed it to another program, so
    /// its end may never come.
    fn drain(&mut self, pipe: &Output) {
        let mut waiting = pipe.waiting();
        while waiting > 0 {
            let flow = pipe.read(&mut self.chunk, None);
            if matches!(flow, Flow::Ended) {
                return;
            }
            waiting = waiting.saturating_sub(self.chunk.len() as u64);
            self.copy();
        }
    }

    /// Output that the file refuses is dropped: a full share is no reason to lose the work too.
    fn copy(&mut self) {
        let now = SystemTime::now();
        self.note_output(now);
        self.modified = None;
        self.tail.push(&self.chunk);
        if self.spec.limit.is_some_and(|limit| self.written > limit + MAX_OVERSHOOT) {
            return;
        }
        let stamped = self.stamper.stamp(&self.chunk, now);
        let size = self.written + Bytes(stamped.len() as u64);
        if let Err(cause) = self.destination.write(stamped) {
            self.first_error.get_or_insert_with(|| unwritable(&self.spec.path, &cause));
        }
        self.note_size(size);
    }

    fn notice_direct_writes(&mut self) {
        let Some(file) = self.destination.metadata() else { return };
        let known = self.log.last_output().map(|known| known + Duration::from_secs(1));
        let modified = file.modified().ok();
        // After the clock was set back, a later write has an earlier time.
        let has_changed = self.modified.is_some() && modified != self.modified;
        self.modified = modified;
        if let Some(modified) = modified.filter(|at| has_changed || Some(*at) > known) {
            self.note_output(modified.min(SystemTime::now()));
        }
        self.note_size(self.written.max(Bytes(file.len())));
    }

    fn note_output(&self, at: SystemTime) {
        let is_new_second = self.log.note_output(at);
        if is_new_second {
            (self.tell)(LogEvent::Output);
        }
    }

    fn note_size(&mut self, size: Bytes) {
        if let Some(limit) = self.spec.limit.filter(|limit| (self.written..size).contains(limit)) {
            (self.tell)(LogEvent::OverLimit(limit));
        }
        self.written = size;
    }
}
