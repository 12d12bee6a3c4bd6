//! A forked keeper's command line and marker, by which people and a later supervisor find it.
//!
//! The kernel shows both from the process's own memory, so they are written over in place. A cradle
//! is started with stand-ins of the same lengths.

use std::{ffi::CString, io, ptr, slice};

use nix::libc;
use procfs::{FromRead, process::Stat};

use crate::containment::MARKER;

pub(super) struct Title {
    command_line: &'static mut [u8],
    marker: &'static mut [u8],
}

impl Title {
    /// # Safety
    /// Only once, and nothing may read the arguments or the marker while this is being written.
    pub(super) unsafe fn take() -> io::Result<Self> {
        let stat = Stat::from_file("/proc/self/stat").map_err(io::Error::other)?;
        let name = CString::new(MARKER)?;
        let address = |address: Option<u64>| usize::try_from(address?).ok();
        // SAFETY: the kernel put both strings on the first stack, which is writable and never goes.
        unsafe {
            match (address(stat.arg_start), address(stat.arg_end), libc::getenv(name.as_ptr())) {
                (Some(start @ 1..), Some(end), marker) if start < end && !marker.is_null() => {
                    Ok(Self {
                        command_line: slice::from_raw_parts_mut(
                            ptr::with_exposed_provenance_mut(start),
                            end - start,
                        ),
                        marker: slice::from_raw_parts_mut(marker.cast(), libc::strlen(marker)),
                    })
                }
                _ => Err(io::Error::other("this process's command line cannot be found")),
            }
        }
    }

    pub(super) fn set(self, words: &[&[u8]], marker: &[u8]) {
        let line = words.iter().flat_map(|word| word.iter().chain(&[0]));
        self.command_line.iter_mut().zip(line).for_each(|(place, byte)| *place = *byte);
        self.marker.iter_mut().zip(marker).for_each(|(place, byte)| *place = *byte);
    }
}
