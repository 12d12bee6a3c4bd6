use std::{
    fs::{self, File, Metadata},
    io::{self, PipeReader, PipeWriter},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown},
    },
    path::Path,
    time::{Duration, SystemTime},
};

use nix::{
    libc,
    poll::{self, PollFd, PollFlags},
    sys::eventfd::{EfdFlags, EventFd},
    unistd,
};
use rustix::{buffer::spare_capacity, io::Errno};

use super::{Flow, rotation::create_new};
use crate::{Account, LogSpec};

/// Once set, it stays so.
pub(super) struct Waker(EventFd);

impl Waker {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?))
    }

    pub(super) fn set(&self) {
        let _ = self.0.write(1);
    }

    pub(super) fn wait(&self, timeout: Duration) {
        let _ = poll::ppoll(&mut [readable(&self.0)], Some(timeout.into()), None);
    }
}

/// The keeper's end of the command's pipe.
pub(super) struct Output(PipeReader);

impl Output {
    pub(super) fn new(account: &Account) -> io::Result<(Self, PipeWriter)> {
        let (pipe, output) = io::pipe()?;
        if account.credentials().is_some() {
            // Or the command could not open its own /dev/stdout.
            fchown(&output, Some(account.uid), Some(account.gid))?;
        }
        Ok((Self(pipe), output))
    }

    /// Fills `chunk` anew, up to its capacity.
    pub(super) fn read(&self, chunk: &mut Vec<u8>, limits: Option<(&Waker, Duration)>) -> Flow {
        if let Some((waker, timeout)) = limits {
            let mut fds = [readable(&self.0), readable(&waker.0)];
            let _ = poll::ppoll(&mut fds, Some(timeout.into()), None);
            if fds[0].any() == Some(false) {
                return Flow::Nothing;
            }
        }
        chunk.clear();
        while rustix::io::read(&self.0, spare_capacity(chunk)) == Err(Errno::INTR) {}
        if chunk.is_empty() { Flow::Ended } else { Flow::Output }
    }

    pub(super) fn waiting(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.0).unwrap_or(0)
    }
}

/// Moves the old log aside, and starts a new one.
pub(super) fn replace(log: &LogSpec) -> io::Result<File> {
    log.rotate().and_then(|_| create_new(&log.path))
}

/// For a pipe that has a reader, or the null device. A link may be another user's trap.
pub(super) fn open_special(path: &Path) -> io::Result<File> {
    let refuse =
        |what| Err(io::Error::other(format!("it is {what}; name a plain file, or remove it")));
    let is_null = |found: Metadata| {
        found.file_type().is_char_device() && found.rdev() == nix::sys::stat::makedev(1, 3)
    };
    if path.metadata().is_ok_and(is_null) {
        return File::options().write(true).open("/dev/null");
    }
    match path.symlink_metadata()?.file_type() {
        kind if kind.is_symlink() => refuse("a link"),
        kind if !kind.is_fifo() => refuse("a device or a socket"),
        _ => match reopen(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
                refuse("a pipe that nobody reads")
            }
            Err(error) => Err(error),
            Ok(pipe) => Ok(rustix::io::ioctl_fionbio(&pipe, false).map(|()| pipe)?),
        },
    }
}

pub(super) fn reopen(path: &Path) -> io::Result<File> {
    File::options().append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

pub(crate) fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

pub(crate) fn inode(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.ino())
}

/// By the file server's clock, if it keeps such a time.
pub(crate) fn created(metadata: &Metadata) -> Option<SystemTime> {
    metadata.created().ok()
}

/// A file that was only renamed, as by a retry, is not removed. NFS keeps a removed file that is
/// still open under a name of its own, until it is closed.
pub(super) fn is_removed(file: &File) -> bool {
    let is_kept_by_nfs = |path: &Path| {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix(".nfs"));
        name.is_some_and(|number| number.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    file.metadata().is_ok_and(|found| found.nlink() == 0)
        || path.is_ok_and(|path| is_kept_by_nfs(&path))
}

/// A network file system may save its complaint for `close`, which `drop` would ignore.
pub(super) fn close(file: File) -> io::Result<()> {
    Ok(unistd::close(file)?)
}

fn readable(source: &impl AsFd) -> PollFd<'_> {
    PollFd::new(source.as_fd(), PollFlags::POLLIN)
}
