//! A pipe for a program's output, whose reader can stop, come back and go away.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
};

use nix::libc;

pub(crate) struct Pipe {
    reader: Option<PipeReader>,
    writer: PipeWriter,
}

impl Pipe {
    pub(crate) fn new() -> Self {
        let (reader, writer) = io::pipe().unwrap();
        Self { reader: Some(reader), writer }
    }

    pub(crate) fn writer(&self) -> PipeWriter {
        self.writer.try_clone().unwrap()
    }

    /// With empty lines. Every write then waits, until [`Self::take`].
    pub(crate) fn fill(&self) {
        let mut end = self.reopen();
        for size in [4096, 1] {
            while end.write(&vec![b'\n'; size]).is_ok() {}
        }
    }

    /// What has been written since the last call.
    pub(crate) fn take(&self) -> String {
        let mut bytes = Vec::new();
        let _ = self.reader.as_ref().map(|_| self.reopen().read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into()
    }

    pub(crate) fn close_reader(&mut self) {
        self.reader = None;
    }

    /// Both ends anew, so that the program's own go on blocking.
    fn reopen(&self) -> File {
        let path = format!("/proc/self/fd/{}", self.writer.as_raw_fd());
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap()
    }
}
