//! The link as a Unix socket in the attempt's directory.

pub(crate) use std::os::unix::net::UnixStream as Stream;
use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::Path,
    time::Duration,
};

use nix::libc::{EINTR, EMFILE, ENFILE, ENOBUFS, ENOMEM};

pub(crate) const ADDRESS: &str = "keeper.sock";

pub(crate) type Listener = OwnedFd;

/// The socket is listening and connected before the keeper exists, so there is no moment at which
/// a keeper is alive and cannot be found.
pub(crate) fn establish(
    dir: &Path,
    first_wishes: &[u8],
    start_keeper: impl FnOnce(Listener) -> io::Result<()>,
) -> io::Result<Stream> {
    let listener = with_socket_path(dir, |path| {
        let _ = fs::remove_file(path);
        UnixListener::bind(path)
    })?;
    let mut stream = connect(dir)?;
    stream.write_all(first_wishes)?;
    start_keeper(listener.into()).map(|()| stream)
}

/// Succeeds only while a keeper holds the socket, so no pid has to be trusted.
pub(crate) fn connect(dir: &Path) -> io::Result<Stream> {
    with_socket_path(dir, |path| Stream::connect(path))
}

/// `Some` for an error that says nothing about the keeper, and so must not cost the tree its life.
pub(crate) fn retry_after(error: &io::Error) -> Option<Duration> {
    let is_ours = matches!(error.raw_os_error(), Some(EINTR | EMFILE | ENFILE | ENOBUFS | ENOMEM));
    is_ours.then_some(Duration::from_secs(1))
}

pub(crate) fn into_async(stream: Stream) -> io::Result<tokio::net::UnixStream> {
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream)
}

/// A socket's path may have 107 bytes; going through a descriptor makes any directory fit.
fn with_socket_path<T>(dir: &Path, act: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    act(&format!("/proc/self/fd/{}/{ADDRESS}", dir.as_raw_fd()))
}
