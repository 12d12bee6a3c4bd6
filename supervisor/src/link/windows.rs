//! The link as a named pipe, whose name is in the attempt's directory.

pub(crate) use std::fs::File as Stream;
use std::{
    fs, io,
    os::windows::io::{IntoRawHandle, OwnedHandle},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use tokio::net::windows::named_pipe::NamedPipeClient;

use crate::{
    store,
    win32::{self, codes::*, pipe},
};

pub(crate) const ADDRESS: &str = "keeper.pipe";

/// How long a keeper gets to notice that its last supervisor has left.
const BUSY_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) type Listener = OwnedHandle;

/// Makes the pipe that a keeper will listen on.
pub(crate) fn listen(dir: &Path) -> io::Result<Listener> {
    let name = format!("framewarden-{:032x}", fastrand::u128(..));
    let listener = pipe::Pipe::create(&name)?;
    fs::write(dir.join(ADDRESS), name).map(|()| listener.0)
}

/// Succeeds only while a keeper holds the pipe, so no pid has to be trusted.
pub(crate) fn connect(dir: &Path) -> io::Result<Stream> {
    let address = dir.join(ADDRESS);
    let (name, deadline) = (fs::read_to_string(&address)?, Instant::now() + BUSY_PATIENCE);
    let stream = loop {
        match pipe::open(&name, true) {
            Err(error) if is_unanswered(&error) && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10))
            }
            opened => break opened?,
        }
    };
    // Anybody can take the name once the keeper has gone.
    store::check_owner(&address, &stream).map_err(io::Error::other)?;
    Ok(stream)
}

/// A keeper holds the pipe, and does not listen.
pub(crate) fn is_unanswered(error: &io::Error) -> bool {
    win32::has_code(error, &[ERROR_PIPE_BUSY])
}

/// `Some` for an error that does not mean that the keeper is gone.
pub(crate) fn retry_after(error: &io::Error) -> Option<Duration> {
    let passing = [
        ERROR_PIPE_BUSY,
        ERROR_SHARING_VIOLATION,
        ERROR_NOT_ENOUGH_MEMORY,
        ERROR_NO_SYSTEM_RESOURCES,
        ERROR_COMMITMENT_LIMIT,
    ];
    win32::has_code(error, &passing).then_some(Duration::from_millis(100))
}

pub(crate) fn into_async(stream: Stream) -> io::Result<NamedPipeClient> {
    // SAFETY: it is a client's end of a pipe, opened for overlapped I/O, and has no other owner.
    unsafe { NamedPipeClient::from_raw_handle(stream.into_raw_handle()) }
}
