//! Copying output from the command's pipe to its log.

use std::time::{Duration, SystemTime};

use super::{
    Log,
    destination::{Destination, unwritable},
    os::Output,
    stamp::Stamper,
    tail::Tail,
};
use crate::{
    Bytes, Kill, KillCause, LogSpec, Outcome,
    keeper::inbox::{Event, KEEPER, Mailbox},
};

/// A pipe's default capacity.
const CHUNK: usize = 64 * 1024;
/// How long the pipe is silent before looking whether the command wrote to the file itself.
const SILENCE: Duration = Duration::from_secs(15);
/// How far past its limit a log may get while its tree is being killed.
const LAST_WORDS: Bytes = Bytes::from_kib(256);

/// What came of waiting for output.
pub(super) enum Flow {
    Output,
    /// The time ran out, or the bell rang.
    Nothing,
    Ended,
}

pub(super) struct Pump<'a, 'b> {
    log: &'a Log,
    spec: &'a LogSpec,
    destination: &'a mut Destination<'b>,
    mailbox: &'a Mailbox,
    stamper: Stamper,
    tail: Tail,
    chunk: Vec<u8>,
    written: Bytes,
}

impl<'a, 'b> Pump<'a, 'b> {
    pub(super) fn new(
        log: &'a Log,
        spec: &'a LogSpec,
        destination: &'a mut Destination<'b>,
        mailbox: &'a Mailbox,
    ) -> Self {
        // A sink keeps the time itself.
        let stamper = Stamper::new(spec.timestamps && matches!(destination, Destination::File(..)));
        let (tail, chunk) = (Tail::new(spec.tail_lines), Vec::with_capacity(CHUNK));
        Self { log, spec, destination, mailbox, stamper, tail, chunk, written: Bytes::ZERO }
    }

    /// Returns once the tree is gone and its output copied.
    pub(super) fn until_outcome(&mut self, pipe: Output) -> &'a Outcome {
        let mut is_open = true;
        let outcome = loop {
            if let Some(outcome) = self.log.outcome.get() {
                break outcome;
            }
            if !is_open {
                self.log.has_outcome.wait(SILENCE);
            }
            match is_open
                .then(|| pipe.read(&mut self.chunk, Some((&self.log.has_outcome, SILENCE))))
            {
                Some(Flow::Output) => self.copy(),
                Some(Flow::Ended) => is_open = false,
                _ if self.log.outcome.get().is_none() => self.notice_direct_writes(),
                _ => {}
            }
        };
        // The tree may have passed the pipe to an outsider, so do not wait for its end.
        let mut waiting = if is_open { pipe.waiting() } else { 0 };
        while waiting > 0 && !matches!(pipe.read(&mut self.chunk, None), Flow::Ended) {
            waiting = waiting.saturating_sub(self.chunk.len() as u64);
            self.copy();
        }
        outcome
    }

    pub(super) fn tail(&self) -> &[u8] {
        self.tail.bytes()
    }

    pub(super) fn finish(self, footer: &str) {
        let line_end = if self.stamper.is_mid_line() && !footer.is_empty() { "\n" } else { "" };
        let written = self.destination.write([line_end, footer].concat().as_bytes());
        self.log.note_error(written.map_err(|cause| unwritable(&self.spec.path, &cause)));
    }

    /// Output that the file refuses is dropped: a full share is no reason to lose the render too.
    fn copy(&mut self) {
        let now = SystemTime::now();
        self.note_output(now);
        self.tail.push(&self.chunk);
        if self.spec.limit.is_some_and(|limit| self.written > limit + LAST_WORDS) {
            return;
        }
        let stamped = self.stamper.stamp(&self.chunk, now);
        let size = self.written + Bytes(stamped.len() as u64);
        self.log.note_error(
            self.destination.write(stamped).map_err(|cause| unwritable(&self.spec.path, &cause)),
        );
        self.note_size(size);
    }

    fn notice_direct_writes(&mut self) {
        let Some(file) = self.destination.metadata() else { return };
        let known = self.log.last_output().map(|known| known + Duration::from_secs(1));
        if let Some(modified) = file.modified().ok().filter(|modified| Some(*modified) > known) {
            self.note_output(modified.min(SystemTime::now()));
        }
        self.note_size(self.written.max(Bytes(file.len())));
    }

    fn note_output(&self, at: SystemTime) {
        if self.log.note_output(at) {
            self.mailbox.post(Event::Output);
        }
    }

    fn note_size(&mut self, size: Bytes) {
        if let Some(limit) = self.spec.limit.filter(|limit| (self.written..size).contains(limit)) {
            let evidence = format!("the log grew past its limit of {limit}");
            let kill = Kill::new(KillCause::LogTooLarge, KEEPER, evidence);
            self.mailbox.post(Event::Kill { kill, hurry: false });
        }
        self.written = size;
    }
}
