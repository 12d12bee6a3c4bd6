//! Safe wrappers for the Win32 calls that this crate makes. No other module calls Windows itself.

pub(crate) mod console;
pub(crate) mod counters;
pub(crate) mod desktop;
pub(crate) mod environment;
pub(crate) mod event;
pub(crate) mod event_log;
mod grant;
pub(crate) mod group;
pub(crate) mod integrity;
pub(crate) mod job;
mod local;
pub(crate) mod logon;
pub(crate) mod network;
pub(crate) mod pipe;
pub(crate) mod power;
pub(crate) mod process;
pub(crate) mod processors;
pub(crate) mod security;
pub(crate) mod session;
pub(crate) mod sid;
pub(crate) mod system;
pub(crate) mod tcp;
pub(crate) mod token;

use std::{
    ffi::OsStr,
    io,
    os::windows::{
        ffi::OsStrExt,
        io::{FromRawHandle, OwnedHandle},
    },
    slice, thread,
    time::Duration,
};

pub(crate) use windows_sys::Win32::Foundation as codes;
use windows_sys::{
    Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE},
    core::BOOL,
};

pub(crate) fn has_code(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}

/// Tries for half a second while another program has the file open, as a virus scanner does with
/// each new one.
pub fn retry_while_in_use<T>(mut act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for pause in [2, 8, 40, 150, 300] {
        match act() {
            Err(error) if is_in_use(&error) => thread::sleep(Duration::from_millis(pause)),
            done => return done,
        }
    }
    act()
}

/// Renaming a directory with an open file in it is denied, with no word of sharing.
pub(crate) fn is_in_use(error: &io::Error) -> bool {
    has_code(error, &[codes::ERROR_SHARING_VIOLATION, codes::ERROR_ACCESS_DENIED])
}

fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For the calls that return their error.
fn check_code(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}

/// # Safety
/// `handle` must be the result of the last call, and one that `CloseHandle` closes.
unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the caller hands it over.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// With the NUL that ends it.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Up to the first NUL.
fn narrow(text: &[u16]) -> String {
    String::from_utf16_lossy(text.split(|unit| *unit == 0).next().unwrap_or_default())
}

/// # Safety
/// `text` must point to a string that ends with NUL.
unsafe fn narrow_at(text: *const u16) -> String {
    // SAFETY: no unit past the NUL is read.
    unsafe {
        let length = (0..).take_while(|at| *text.add(*at) != 0).count();
        narrow(slice::from_raw_parts(text, length))
    }
}

/// A `FILETIME` as one number, in units of 100 ns.
fn ticks(time: FILETIME) -> u64 {
    u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)
}

/// A length that Windows may use less of.
fn size<T: ?Sized>(value: &T) -> u32 {
    size_of_val(value).try_into().unwrap_or(u32::MAX)
}

/// Room for `bytes`, aligned for any of Windows' structures.
fn buffer(bytes: u32) -> Vec<u64> {
    vec![0; (bytes as usize).div_ceil(8)]
}
