//! Where a log goes: its file, or the caller's sink.

use std::{
    fs::{File, Metadata},
    io::{self, Write},
    path::Path,
};

use super::os;
use crate::LogSink;

pub(super) enum Destination<'a> {
    File(File, &'a Path),
    Sink(Box<dyn LogSink>),
}

impl Destination<'_> {
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::File(file, _) => file.write_all(bytes),
            Self::Sink(sink) => {
                sink.write(bytes);
                Ok(())
            }
        }
    }

    pub(super) fn inode(&self) -> io::Result<u64> {
        if let Self::File(file, _) = self { os::inode(file) } else { Ok(0) }
    }

    pub(super) fn metadata(&self) -> Option<Metadata> {
        if let Self::File(file, _) = self { file.metadata().ok() } else { None }
    }

    /// Also gives back a sink, since dropping that may take a while.
    pub(super) fn close(self) -> (Result<(), String>, Option<Box<dyn LogSink>>) {
        match self {
            Self::File(file, path) => {
                (os::close(file).map_err(|cause| unwritable(path, &cause)), None)
            }
            Self::Sink(mut sink) => (sink.flush(), Some(sink)),
        }
    }
}

pub(super) fn unwritable(path: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", path.display())
}
