//! Copying output from the command's pipe to its log.

use std::{
    fs::File,
    io::{self, PipeReader, Write},
    os::fd::AsFd,
    time::{Duration, SystemTime},
};

use nix::{
    poll::{self, PollFd, PollFlags},
    unistd,
};
use rustix::{buffer::spare_capacity, io::Errno};

use super::{Log, stamp::Stamper};
use crate::{
    LogSpec,
    keeper::inbox::{Event, Mailbox},
};

/// A pipe's default capacity.
const CHUNK: usize = 64 * 1024;
/// How long the pipe is silent before looking whether the command wrote to the file itself.
const SILENCE_MS: u16 = 15_000;

struct Pump<'a> {
    log: &'a Log,
    spec: &'a LogSpec,
    mailbox: &'a Mailbox,
    file: File,
    stamper: Stamper,
    chunk: Vec<u8>,
}

/// Returns once the footer is written and the file closed.
pub(super) fn pump(log: &Log, spec: &LogSpec, pipe: PipeReader, file: File, mailbox: &Mailbox) {
    let (stamper, chunk) = (Stamper::new(spec.timestamps), Vec::with_capacity(CHUNK));
    let mut pump = Pump { log, spec, mailbox, file, stamper, chunk };
    let mut pipe = Some(pipe);
    let footer = loop {
        let sources = [Some(log.footer_is_ready.as_fd()), pipe.as_ref().map(AsFd::as_fd)];
        let mut fds: Vec<_> =
            sources.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let ready = poll::poll(&mut fds, SILENCE_MS);
        match (log.footer.get(), ready) {
            (Some(footer), _) => break footer,
            (None, Ok(0)) => pump.notice_direct_writes(),
            (None, Ok(_)) => drop(pipe.take_if(|pipe| pump.copy(pipe) == 0)),
            (None, Err(_)) => {}
        }
    };

    // The tree is gone, but it may have passed the pipe to an outsider: do not wait for its end.
    if let Some(pipe) = pipe {
        let mut waiting = rustix::io::ioctl_fionread(&pipe).unwrap_or(0);
        while waiting > 0 {
            waiting = match pump.copy(&pipe) {
                0 => 0,
                copied => waiting.saturating_sub(copied as u64),
            };
        }
    }
    let line_end = if pump.stamper.is_mid_line() && !footer.is_empty() { "\n" } else { "" };
    let written = pump.file.write_all([line_end, footer].concat().as_bytes());
    // A network file system may save its complaint for `close`, which `drop` would ignore.
    let closed = unistd::close(pump.file).map_err(io::Error::from);
    note_error(log, spec, written.and(closed));
}

impl Pump<'_> {
    /// Returns the bytes read, which is 0 at the end. Output that the file refuses is dropped: a
    /// full share is no reason to lose the render too.
    fn copy(&mut self, pipe: &PipeReader) -> usize {
        self.chunk.clear();
        while rustix::io::read(pipe, spare_capacity(&mut self.chunk)) == Err(Errno::INTR) {}
        if !self.chunk.is_empty() {
            let now = SystemTime::now();
            self.note_output(now);
            let written = self.file.write_all(self.stamper.stamp(&self.chunk, now));
            note_error(self.log, self.spec, written);
        }
        self.chunk.len()
    }

    fn notice_direct_writes(&self) {
        let modified = self.file.metadata().and_then(|metadata| metadata.modified());
        let known = self.log.last_output().map(|known| known + Duration::from_secs(1));
        if let Some(modified) = modified.ok().filter(|modified| Some(*modified) > known) {
            self.note_output(modified.min(SystemTime::now()));
        }
    }

    fn note_output(&self, at: SystemTime) {
        if self.log.note_output(at) {
            self.mailbox.post(Event::Output);
        }
    }
}

fn note_error(log: &Log, spec: &LogSpec, result: io::Result<()>) {
    if let Err(cause) = result {
        log.error.get_or_init(|| format!("cannot write {}: {cause}", spec.path.display()));
    }
}
