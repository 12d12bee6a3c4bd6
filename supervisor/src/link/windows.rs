//! The link as a named pipe, whose name is in the attempt's directory.

pub(crate) use std::fs::File as Stream;
use std::{
    fs,
    io::{self, Write},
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

/// A supervisor that dies while Windows creates a keeper leaves it suspended, holding a pipe that
/// nobody will ever answer. So the pipe's name is recorded only once the keeper is whole, and the
/// keeper does nothing until it has the first wishes, which come after that.
pub(crate) fn establish(
    dir: &Path,
    first_wishes: &[u8],
    start_keeper: impl FnOnce(Listener) -> io::Result<()>,
) -> io::Result<Stream> {
    // An earlier keeper's would have this one taken for whole.
    let _ = fs::remove_file(dir.join(ADDRESS));
    let name = format!("framewarden-{:032x}", fastrand::u128(..));
    let listener = pipe::Pipe::create(&name)?;
    let mut stream = pipe::open(&name, true)?;
    start_keeper(listener.0)?;
    fs::write(dir.join(ADDRESS), name)?;
    stream.write_all(first_wishes).map(|()| stream)
}

/// Succeeds only while a keeper holds the pipe, so no pid has to be trusted.
pub(crate) fn connect(dir: &Path) -> io::Result<Stream> {
    let address = dir.join(ADDRESS);
    let (name, deadline) = (fs::read_to_string(&address)?, Instant::now() + BUSY_PATIENCE);
    // Its writer died. Without a name, the path would open the folder of all pipes.
    if name.is_empty() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let stream = loop {
        match pipe::open(&name, true) {
            Err(error)
                if win32::has_code(&error, &[ERROR_PIPE_BUSY]) && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(10))
            }
            opened => break opened?,
        }
    };
    // Anybody can take the name once the keeper has gone.
    store::check_owner(&address, &stream).map_err(io::Error::other)?;
    Ok(stream)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_keeperless(dir: &Path) -> bool {
        connect(dir).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    #[test]
    fn a_keeper_is_neither_findable_nor_addressed_while_it_is_being_created() {
        let (dir, mut held) = (tempfile::tempdir().unwrap(), None);
        fs::write(dir.path().join(ADDRESS), "an earlier keeper's").unwrap();
        let _stream = establish(dir.path(), b"wishes", |listener| {
            assert!(!dir.path().join(ADDRESS).exists());
            let listener = held.insert(pipe::Pipe(listener));
            assert_eq!((is_keeperless(dir.path()), listener.waiting()), (true, 0));
            Ok(())
        })
        .unwrap();
        assert_eq!((dir.path().join(ADDRESS).exists(), held.unwrap().waiting()), (true, 6));
    }

    #[test]
    fn an_empty_address_is_no_keepers() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(ADDRESS), "").unwrap();
        assert!(is_keeperless(dir.path()));
    }
}
