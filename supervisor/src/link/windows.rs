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
    store::KEEPER_ADDRESS,
    win32::{self, codes::*, pipe},
};

/// How long a keeper gets to notice that its last supervisor has left.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Listener = OwnedHandle;

/// A supervisor that dies while Windows creates a keeper leaves it suspended, holding a pipe that
/// nobody will ever answer. So the pipe's name is recorded only once the keeper is whole, and the
/// keeper does nothing until it has the first message, which come after that.
pub(crate) fn establish(
    dir: &Path,
    first_message: &[u8],
    start_keeper: impl FnOnce(Listener) -> io::Result<()>,
) -> io::Result<Stream> {
    // An earlier keeper's would have this one taken for whole.
    let _ = fs::remove_file(dir.join(KEEPER_ADDRESS));
    let name = format!("framewarden-{:032x}", fastrand::u128(..));
    let listener = pipe::Pipe::create(&name)?;
    let mut stream = pipe::open(&name, true)?;
    start_keeper(listener.0)?;
    fs::write(dir.join(KEEPER_ADDRESS), name)?;
    stream.write_all(first_message).map(|()| stream)
}

/// Succeeds only while a keeper holds the pipe, so no pid has to be trusted.
pub(crate) fn connect(dir: &Path) -> io::Result<Stream> {
    let address = dir.join(KEEPER_ADDRESS);
    let name = fs::read_to_string(&address)?;
    let deadline = Instant::now() + BUSY_TIMEOUT;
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
    crate::account::check_owner(&address, &stream).map_err(io::Error::other)?;
    Ok(stream)
}

/// Any other error of [`connect`] says nothing about the keeper, and must not cost a tree its life.
pub(crate) fn means_no_keeper(error: &io::Error) -> bool {
    let passing = [
        ERROR_PIPE_BUSY,
        ERROR_SHARING_VIOLATION,
        ERROR_NOT_ENOUGH_MEMORY,
        ERROR_NO_SYSTEM_RESOURCES,
        ERROR_COMMITMENT_LIMIT,
    ];
    !win32::has_code(error, &passing)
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
        fs::write(dir.path().join(KEEPER_ADDRESS), "an earlier keeper's").unwrap();
        let _stream = establish(dir.path(), b"{}\n", |listener| {
            assert!(!dir.path().join(KEEPER_ADDRESS).exists());
            let listener = held.insert(pipe::Pipe(listener));
            assert_eq!((is_keeperless(dir.path()), listener.waiting()), (true, 0));
            Ok(())
        })
        .unwrap();
        assert_eq!((dir.path().join(KEEPER_ADDRESS).exists(), held.unwrap().waiting()), (true, 3));
    }

    #[test]
    fn an_empty_address_is_no_keepers() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(KEEPER_ADDRESS), "").unwrap();
        assert!(is_keeperless(dir.path()));
    }
}
