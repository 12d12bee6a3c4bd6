//! The host's processes, seen without the code under test.

use std::{
    os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle},
    path::{Path, PathBuf},
    ptr,
};

use windows_sys::{
    Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation},
    Win32::System::{
        Diagnostics::Debug::ReadProcessMemory, ProcessStatus::K32EnumProcesses, Threading::*,
    },
};

/// Each terminates.
#[derive(Clone, Copy, PartialEq)]
#[allow(clippy::upper_case_acronyms, reason = "as on Linux")]
pub(crate) enum Signal {
    SIGKILL,
    SIGTERM,
}

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// As on Linux: the program has no folder or extension, and a keeper goes by its name.
    pub(crate) command: String,
    directory: PathBuf,
    /// Keeps the id from going to another test's process.
    _handle: OwnedHandle,
}

impl Process {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let (mut pids, mut bytes) = (vec![0; 8192], 0);
        // SAFETY: `pids` is as long as Windows is told.
        unsafe { K32EnumProcesses(pids.as_mut_ptr(), 8192 * 4, &raw mut bytes) };
        pids.into_iter().take(bytes as usize / 4).filter_map(Self::read)
    }

    fn read(pid: u32) -> Option<Self> {
        let process = open(pid, PROCESS_QUERY_INFORMATION | PROCESS_VM_READ)?;
        let (raw, mut basics) = (process.as_raw_handle(), [0_usize; 6]);
        // SAFETY: the handle is open, and `basics` has the 48 bytes of this class.
        unsafe {
            NtQueryInformationProcess(
                raw,
                ProcessBasicInformation,
                basics.as_mut_ptr().cast(),
                48,
                ptr::null_mut(),
            )
        };
        let read = |address: usize, length: usize| {
            let mut bytes = vec![0_u8; length];
            // SAFETY: `bytes` is that long, and Windows checks the other address.
            let is_read = unsafe {
                ReadProcessMemory(
                    raw,
                    address as _,
                    bytes.as_mut_ptr().cast(),
                    length,
                    ptr::null_mut(),
                )
            };
            (is_read != 0).then_some(bytes)
        };
        let word = |address| Some(usize::from_le_bytes(read(address, 8)?.try_into().unwrap()));
        // From the environment block to the parameters, where a string is a length and an address.
        let parameters = word(basics[1] + 0x20)?;
        let string = |offset: usize| {
            let bytes = read(word(parameters + offset + 8)?, word(parameters + offset)? & 0xffff)?;
            let units: Vec<_> =
                bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
            Some(String::from_utf16_lossy(&units))
        };
        let (directory, line) = (string(0x38)?.into(), string(0x70)?);
        let (program, rest) = match line.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => line.split_once(' ').unwrap_or((&line, "")),
        };
        let program = Path::new(program).file_stem()?.to_str().filter(|name| *name != "conhost")?;
        let words =
            [program].into_iter().filter(|_| !rest.trim().starts_with("framewarden-keeper"));
        Some(Self {
            pid,
            command: words.chain(rest.split_whitespace()).collect::<Vec<_>>().join(" "),
            directory,
            _handle: process,
        })
    }

    /// Keepers name the folder in their arguments; all else works in it.
    pub(crate) fn belongs_to(&self, folder: &Path) -> bool {
        // By its own name, since the folders above it have a long and a short one.
        let name = folder.file_name().unwrap().to_str().unwrap();
        self.command.starts_with("framewarden-keeper") && self.command.contains(name)
            || self.directory.iter().any(|part| part == name)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        Self::signal_pid(self.pid, signal);
    }

    pub(crate) fn signal_pid(pid: u32, _signal: Signal) {
        if let Some(process) = open(pid, PROCESS_TERMINATE) {
            // SAFETY: the handle is open.
            unsafe { TerminateProcess(process.as_raw_handle(), 1) };
        }
    }
}

fn open(pid: u32, rights: u32) -> Option<OwnedHandle> {
    // SAFETY: a handle that is not null is new.
    unsafe {
        Some(OpenProcess(rights, 0, pid))
            .filter(|raw| !raw.is_null())
            .map(|raw| OwnedHandle::from_raw_handle(raw))
    }
}
