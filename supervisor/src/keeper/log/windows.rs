use std::{
    fs::{File, Metadata},
    io::{self, PipeWriter},
    os::windows::{fs::OpenOptionsExt, io::OwnedHandle},
    path::Path,
    time::{Duration, SystemTime},
};

use super::{Flow, rotation::create_new};
use crate::{
    Account, LogSpec,
    win32::{
        self,
        codes::ERROR_OPERATION_ABORTED,
        pipe::{self, Pipe},
    },
};

pub(super) use crate::win32::event::Event as Waker;
pub(crate) use crate::win32::system::file_index as inode;

/// The keeper's end of the command's pipe. Reading an anonymous one could not be cut short.
pub(super) struct Output(Pipe);

impl Output {
    pub(super) fn new(_account: &Account) -> io::Result<(Self, PipeWriter)> {
        let name = format!("framewarden-output-{:032x}", fastrand::u128(..));
        let pipe = Pipe::create(&name)?;
        Ok((Self(pipe), OwnedHandle::from(pipe::open(&name, false)?).into()))
    }

    /// Fills `chunk` anew, up to its capacity.
    pub(super) fn read(&self, chunk: &mut Vec<u8>, limits: Option<(&Waker, Duration)>) -> Flow {
        match self.0.refill(chunk, limits) {
            // A program may write no bytes, and that is not the end.
            Ok(()) if chunk.is_empty() => Flow::Nothing,
            Ok(()) => Flow::Output,
            Err(error) if win32::has_code(&error, &[ERROR_OPERATION_ABORTED]) => Flow::Nothing,
            Err(_) => Flow::Ended,
        }
    }

    pub(super) fn waiting(&self) -> u64 {
        self.0.waiting()
    }
}

/// Moves the old log aside, and starts a new one. A viewer can keep the old one from being moved:
/// then it is added to or, if the viewer forbids that too, the new one takes the number.
pub(super) fn replace(log: &LogSpec) -> io::Result<File> {
    match win32::retry_while_in_use(|| log.rotate()) {
        Err(error) if win32::is_in_use(&error) => {
            reopen(&log.path).or_else(|_| File::create(log.next_place()))
        }
        moved => moved.and_then(|_| create_new(&log.path)),
    }
}

/// A link may be another user's trap.
pub(super) fn open_special(_path: &Path) -> io::Result<File> {
    Err(io::Error::other("it is a link; name a plain file, or remove it"))
}

pub(super) fn reopen(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(win32::system::FILE_FLAG_OPEN_REPARSE_POINT).open(path)
}

/// None is needed, since NTFS gives no later file the same index.
pub(crate) fn created(_metadata: &Metadata) -> Option<SystemTime> {
    None
}

/// A file that was only renamed, as by a retry, is not removed.
pub(super) fn is_removed(file: &File) -> bool {
    win32::system::link_count(file).is_ok_and(|count| count == 0)
}

/// Writes to a share are cached, and one that fails later, as on a full disk, shows only in a flush.
pub(super) fn close(file: File) -> io::Result<()> {
    if win32::system::is_remote(&file) { file.sync_data() } else { Ok(()) }
}
