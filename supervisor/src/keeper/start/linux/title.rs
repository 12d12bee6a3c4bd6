//! A forked keeper's command line and marker, by which `ps` and a later supervisor tell it apart.
//!
//! The kernel shows both from the process's own memory, so they are written over in place, as
//! `setproctitle` does. The fork server is started with enough blanks to make room.

use std::{ffi::CString, io, os::unix::ffi::OsStrExt, ptr, slice};

use nix::libc;
use procfs::{FromRead, process::Stat};

use crate::{
    containment::MARKER,
    keeper::start::program::{KEEP, NAME},
    store::AttemptDir,
};

/// The memory that holds this process's command line and the value of its marker.
pub(super) struct Title {
    command_line: &'static mut [u8],
    marker: &'static mut [u8],
}

/// A keeper's words, each ended by a NUL.
pub(super) fn command_line(dir: &AttemptDir) -> Vec<u8> {
    [NAME.as_bytes(), KEEP.as_bytes(), dir.path().as_os_str().as_bytes(), b""].join(&0)
}

pub(super) fn blanks(length: usize) -> String {
    " ".repeat(length)
}

impl Title {
    /// # Safety
    /// Only once, and nothing may read the arguments or the marker while this is being written.
    pub(super) unsafe fn take() -> io::Result<Self> {
        let stat = Stat::from_file("/proc/self/stat").map_err(io::Error::other)?;
        let address = |address: Option<u64>| usize::try_from(address?).ok().filter(|at| *at > 0);
        let missing = || io::Error::other("this process's command line cannot be found");
        let start = address(stat.arg_start).ok_or_else(missing)?;
        let end = address(stat.arg_end).filter(|end| *end > start).ok_or_else(missing)?;
        let name = CString::new(MARKER)?;
        // SAFETY: the name ends with NUL, and the caller has no other thread in the environment.
        let marker = unsafe { libc::getenv(name.as_ptr()) };
        if marker.is_null() {
            return Err(io::Error::other("only a supervisor starts a fork server"));
        }
        // SAFETY: the kernel put both strings on the first stack, which is writable and never goes.
        unsafe {
            let words = ptr::with_exposed_provenance_mut(start);
            Ok(Self {
                command_line: slice::from_raw_parts_mut(words, end - start),
                marker: slice::from_raw_parts_mut(marker.cast(), libc::strlen(marker)),
            })
        }
    }

    pub(super) fn set(&mut self, command_line: &[u8], marker: &str) -> io::Result<()> {
        overwrite(self.command_line, command_line)?;
        overwrite(self.marker, marker.as_bytes())
    }
}

/// Fills the rest of `place` with NULs.
fn overwrite(place: &mut [u8], text: &[u8]) -> io::Result<()> {
    let Some((start, rest)) = place.split_at_mut_checked(text.len()) else {
        let text = String::from_utf8_lossy(text);
        return Err(io::Error::other(format!("the fork server has no room for {text:?}")));
    };
    start.copy_from_slice(text);
    rest.fill(0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_written_whole_or_not_at_all() {
        let mut place = *b"server";
        assert!(overwrite(&mut place, b"a keeper").is_err());
        assert_eq!(&place, b"server");
        overwrite(&mut place, b"keep").unwrap();
        assert_eq!(&place, b"keep\0\0");
    }
}
