//! An end of a named pipe. Its I/O is overlapped, since a handle that is not does one
//! thing at a time and cannot be waited for beside another.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::windows::{
        fs::OpenOptionsExt,
        io::{AsRawHandle, OwnedHandle},
    },
    ptr,
    time::Duration,
};

use windows_sys::{
    Win32::{
        Foundation::{ERROR_IO_PENDING, ERROR_NO_DATA, ERROR_PIPE_CONNECTED, HANDLE},
        Storage::FileSystem::{
            FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, ReadFile,
            SECURITY_ANONYMOUS, WriteFile,
        },
        System::{
            IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED},
            Pipes::{
                ConnectNamedPipe, CreateNamedPipeW, DisconnectNamedPipe,
                GetNamedPipeServerProcessId, PIPE_REJECT_REMOTE_CLIENTS, PeekNamedPipe,
            },
        },
    },
    core::BOOL,
};

use super::{
    check,
    event::{self, Event},
    has_code,
    security::Descriptor,
    size,
};

const CAPACITY: u32 = 64 * 1024;

pub(crate) struct Pipe(pub(crate) OwnedHandle);

/// What may cut a wait short. The result is then `ERROR_OPERATION_ABORTED`.
type Limits<'a> = Option<(&'a Event, Duration)>;

impl Pipe {
    /// For one client at a time, of this account and this machine. Fails if the name is taken.
    pub(crate) fn create(name: &str) -> io::Result<Self> {
        Self::create_with(name, &Descriptor::for_pipe(&[])?)
    }

    /// As [`create`](Self::create), for the clients that `rights` admit.
    pub(crate) fn create_with(name: &str, rights: &Descriptor) -> io::Result<Self> {
        let name = super::wide(path(name));
        let flags = PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE | FILE_FLAG_OVERLAPPED;
        let (mode, security) = (PIPE_REJECT_REMOTE_CLIENTS, rights.attributes());
        // SAFETY: the name and the descriptor outlive the call, and the handle is new.
        unsafe {
            super::own(CreateNamedPipeW(
                name.as_ptr(),
                flags,
                mode,
                1,
                CAPACITY,
                CAPACITY,
                0,
                &raw const security,
            ))
        }
        .map(Self)
    }

    /// A client's end that only reads. Its server cannot act as the client.
    pub(crate) fn open_to_read(name: &str) -> io::Result<Self> {
        let mut options = File::options();
        options
            .read(true)
            .security_qos_flags(SECURITY_ANONYMOUS)
            .custom_flags(FILE_FLAG_OVERLAPPED);
        Ok(Self(options.open(path(name))?.into()))
    }

    /// The process that made the pipe.
    pub(crate) fn server_pid(&self) -> io::Result<u32> {
        let mut pid = 0;
        // SAFETY: the handle is open, and `pid` is there to be written.
        check(unsafe { GetNamedPipeServerProcessId(self.0.as_raw_handle(), &raw mut pid) })?;
        Ok(pid)
    }

    /// Returns once a client has connected, though it may have left again.
    pub(crate) fn accept(&self) -> io::Result<()> {
        // SAFETY: `complete` keeps `request` alive until the operation has ended.
        match self.complete(None, |pipe, request| unsafe { ConnectNamedPipe(pipe, request) }) {
            Err(error) if !has_code(&error, &[ERROR_PIPE_CONNECTED, ERROR_NO_DATA]) => Err(error),
            _ => Ok(()),
        }
    }

    /// Makes way for the next client.
    pub(crate) fn disconnect(&self) {
        // SAFETY: the handle is open.
        unsafe { DisconnectNamedPipe(self.0.as_raw_handle()) };
    }

    /// Replaces what `chunk` holds, up to its capacity. A short read costs nothing for the rest.
    pub(crate) fn refill(&self, chunk: &mut Vec<u8>, limits: Limits<'_>) -> io::Result<()> {
        chunk.clear();
        let room = size(chunk.spare_capacity_mut());
        // SAFETY: the room is the vector's own, and Windows has written as much of it as it says.
        unsafe { self.read_to(chunk.as_mut_ptr(), room, limits).map(|read| chunk.set_len(read)) }
    }

    /// # Safety
    /// `into` must have room for `length` bytes.
    unsafe fn read_to(&self, into: *mut u8, length: u32, limits: Limits<'_>) -> io::Result<usize> {
        // SAFETY: `complete` returns only when the operation has ended, so `into` outlives it.
        self.complete(limits, |pipe, request| unsafe {
            ReadFile(pipe, into, length, ptr::null_mut(), request)
        })
    }

    /// How much can be read without waiting.
    pub(crate) fn waiting(&self) -> u64 {
        let (mut waiting, none) = (0, ptr::null_mut());
        // SAFETY: the handle is open, and every pointer but the one to `waiting` is optional.
        unsafe {
            PeekNamedPipe(self.0.as_raw_handle(), ptr::null_mut(), 0, none, &raw mut waiting, none)
        };
        waiting.into()
    }

    /// Starts an operation, and returns only when Windows is done with it.
    fn complete(
        &self,
        limits: Limits<'_>,
        start: impl FnOnce(HANDLE, *mut OVERLAPPED) -> BOOL,
    ) -> io::Result<usize> {
        let (pipe, done, mut moved) = (self.0.as_raw_handle(), Event::new()?, 0);
        let mut request = OVERLAPPED { hEvent: done.raw(), ..Default::default() };
        match check(start(pipe, &raw mut request)) {
            Err(error) if !has_code(&error, &[ERROR_IO_PENDING]) => return Err(error),
            _ => {}
        }
        if let Some((stop, timeout)) = limits
            && event::first_of(&[done.raw(), stop.raw()], timeout) != Some(0)
        {
            // SAFETY: `request` names an operation on this pipe. It may yet succeed.
            unsafe { CancelIoEx(pipe, &raw const request) };
        }
        // SAFETY: likewise, and this waits for its end.
        check(unsafe { GetOverlappedResult(pipe, &raw const request, &raw mut moved, 1) })?;
        Ok(moved as usize)
    }
}

impl Read for &Pipe {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the slice is at least that long.
        unsafe { self.read_to(into.as_mut_ptr(), size(into), None) }
    }
}

impl Write for &Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (length, bytes) = (size(bytes), bytes.as_ptr());
        // SAFETY: `complete` returns only when the operation has ended, so `bytes` outlives it.
        self.complete(None, |pipe, request| unsafe {
            WriteFile(pipe, bytes, length, ptr::null_mut(), request)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A client's end. Its server learns nothing of the client, and cannot act as it.
pub(crate) fn open(name: &str, is_overlapped: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).security_qos_flags(SECURITY_ANONYMOUS);
    options.custom_flags(if is_overlapped { FILE_FLAG_OVERLAPPED } else { 0 }).open(path(name))
}

fn path(name: &str) -> String {
    format!(r"\\.\pipe\{name}")
}
