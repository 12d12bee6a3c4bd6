//! Single processes, through their handles.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{InputFile, ProcessId, ProcessMemory, Streams, Writes};
use crate::{
    Bytes, Io, ProcessUsage,
    win32::{self, process::Handle, sid::Sid, token::Token},
};

/// From 1601, where Windows begins to count.
const UNIX_EPOCH: Duration = Duration::from_secs(11_644_473_600);

/// While this exists, its id goes to no other process.
#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub(crate) id: ProcessId,
    pub(crate) parent: u32,
    pub(crate) user_time: Duration,
    pub(crate) system_time: Duration,
    /// What it has committed.
    pub(crate) virtual_size: Bytes,
    pub(crate) handle: Arc<Handle>,
}

impl Process {
    /// `None` if there is no such process, or this account may not end it.
    pub(crate) fn read(pid: u32) -> Option<Self> {
        Handle::open(pid).ok().map(|handle| Self::behind(handle.into()))
    }

    pub(crate) fn behind(handle: Arc<Handle>) -> Self {
        let times = handle.times();
        Self {
            id: ProcessId { pid: handle.pid, start_ticks: times.created },
            parent: handle.parent(),
            user_time: from_ticks(times.user),
            system_time: from_ticks(times.kernel),
            virtual_size: Bytes(handle.memory().PagefileUsage as u64),
            handle,
        }
    }

    /// Reads every process on the host that could be of a tree. Not for use on a timer.
    pub(crate) fn all() -> Vec<Self> {
        let Ok(own) = Token::current().and_then(|token| token.user()) else { return Vec::new() };
        let may_be_ours = |handle: &Handle| {
            let owner = Token::of(handle).and_then(|token| token.user()).ok();
            may_be_of_a_tree(&handle.executable(), owner.as_ref(), &own)
        };
        identify_all().filter(may_be_ours).filter_map(|handle| Self::read(handle.pid)).collect()
    }

    /// Those of other accounts too, where this one may ask. None of them can be killed.
    pub(crate) fn all_to_measure() -> Vec<Self> {
        identify_all().map(|handle| Self::behind(handle.into())).collect()
    }

    /// Windows does not say which process group another process is in.
    pub(crate) fn session(&self) -> Option<u32> {
        None
    }

    pub(crate) fn is_zombie(&self) -> bool {
        self.handle.has_ended()
    }

    pub(crate) fn kill(&self) {
        self.handle.terminate();
    }

    /// Returns whether it could. Windows counts these, so each needs its own [`resume`](Self::resume).
    pub(crate) fn suspend(&self) -> bool {
        self.handle.set_suspended(true)
    }

    pub(crate) fn resume(&self) {
        self.handle.set_suspended(false);
    }

    /// A suspended process does not suspend its parent.
    pub(crate) fn resume_if_stopped(&self) {}

    /// Whether it runs the program of this name, with or without `.exe`.
    pub(crate) fn is_named(&self, program: &str) -> bool {
        let stem = |name: &str| name.to_lowercase().trim_end_matches(".exe").to_owned();
        stem(&self.name()) == stem(program)
    }

    /// Windows has no OOM killer to steer.
    pub(crate) fn set_oom_score_adj(&self, _score: i32) {}

    /// Through any kind of file or device.
    pub(crate) fn bytes_moved(&self) -> u64 {
        let io = self.handle.io();
        io.ReadTransferCount.wrapping_add(io.WriteTransferCount).wrapping_add(io.OtherTransferCount)
    }

    pub(crate) fn describe_wait(&self) -> String {
        format!("{} (pid {}) is idle", self.name(), self.id.pid)
    }

    pub(crate) fn memory(&self) -> ProcessMemory {
        let counters = self.handle.memory();
        let bytes = |count: usize| Bytes(count as u64);
        let working_set = bytes(counters.WorkingSetSize);
        let private = bytes(counters.PrivateWorkingSetSize);
        let rss = own_resident(working_set, private, bytes(counters.PagefileUsage));
        // Windows does not say how much of a process is in a page file, so there is no swap.
        ProcessMemory {
            rss,
            mapped_files: working_set - rss,
            high_water: bytes(counters.PeakWorkingSetSize),
            ..ProcessMemory::default()
        }
    }

    /// Windows does not tell a disk from a pipe.
    pub(crate) fn writes(&self) -> Writes {
        let io = self.handle.io();
        Writes { bytes: io.WriteTransferCount, calls: io.WriteOperationCount, to_disk: 0 }
    }

    /// Nor what another process has open, so a small write may be a heartbeat down a pipe.
    pub(crate) fn streams(&self, _log_pipe: u64) -> Streams {
        Streams { writes_other: true, ..Streams::default() }
    }

    pub(crate) fn channels(&self) -> impl Iterator<Item = String> {
        std::iter::empty()
    }

    /// Through any kind of file, since Windows does not count storage apart.
    pub(crate) fn io(&self) -> Io {
        let io = self.handle.io();
        Io { read: Bytes(io.ReadTransferCount), written: Bytes(io.WriteTransferCount) }
    }

    pub(crate) fn is_io_counted() -> bool {
        true
    }

    /// Only its threads have states.
    pub(crate) fn is_active(&self) -> bool {
        false
    }

    pub(crate) fn busy_threads(&self) -> Option<u32> {
        None
    }

    /// A job object's limit leaves files out, so nothing is asked about them.
    pub(crate) fn input_files(&self) -> impl Iterator<Item = InputFile> {
        std::iter::empty()
    }

    pub(crate) fn bytes_read(&self) -> Bytes {
        Bytes::ZERO
    }

    pub(crate) fn mapped_length(&self) -> Bytes {
        Bytes::ZERO
    }

    /// A private working set is shared with nobody, so there is nothing to divide.
    pub(crate) fn share_of(&self, whole: ProcessMemory) -> (Bytes, Bytes) {
        (whole.rss, whole.swap)
    }

    pub(crate) fn borrows_parents_memory(&self) -> bool {
        false
    }

    /// The start of its command line.
    pub(crate) fn command(&self) -> String {
        self.handle.command_line().unwrap_or_default()
    }

    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let entries = self.handle.environment()?;
        entries.iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    /// For people.
    pub(crate) fn describe(&self, rss: Bytes) -> ProcessUsage {
        let since_1970 = from_ticks(self.id.start_ticks).checked_sub(UNIX_EPOCH);
        ProcessUsage {
            pid: self.id.pid,
            parent: self.parent,
            name: self.name(),
            command: String::new(),
            // Only its threads have states.
            state: 'R',
            rss,
            virtual_size: self.virtual_size,
            started: since_1970.map(|since| SystemTime::UNIX_EPOCH + since),
        }
    }

    /// The name of its executable.
    pub(crate) fn name(&self) -> String {
        self.handle.executable().rsplit('\\').next().unwrap_or_default().into()
    }
}

impl InputFile {
    pub(crate) fn size(&self) -> Option<Bytes> {
        None
    }
}

fn identify_all() -> impl Iterator<Item = Handle> {
    win32::process::all().into_iter().filter_map(|(pid, _)| Handle::open_to_identify(pid).ok())
}

/// Security software takes a program that opens the memory of others for a thief of passwords.
/// Those are in LSASS, whose account a service may share.
fn may_be_of_a_tree(executable: &str, owner: Option<&Sid>, own: &Sid) -> bool {
    owner == Some(own) && !executable.to_lowercase().ends_with(r"\system32\lsass.exe")
}

/// The private working set. Where Windows gives none, what is both in the working set and committed
/// is a little more. The commit charge alone also has untouched pages, and a GPU's memory.
fn own_resident(working_set: Bytes, private: Bytes, committed: Bytes) -> Bytes {
    if private > Bytes::ZERO { private } else { working_set.min(committed) }
}

/// Windows counts this in ticks of 16 ms, which is far longer than anything that is timed by it.
pub(crate) fn thread_cpu_time() -> Duration {
    Duration::ZERO
}

/// Names this boot of the machine.
pub(crate) fn boot_id() -> Result<String, crate::Error> {
    Ok(win32::system::boot_time().to_string())
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_micros(ticks / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_on_a_gpu_is_not_the_processs_own() {
        let [working_set, private, committed] = [9, 8, 28].map(|gib| Bytes::from_mib(gib << 10));
        assert_eq!(own_resident(working_set, private, committed), private);
        assert_eq!(own_resident(working_set, Bytes::ZERO, committed), working_set);
    }

    #[test]
    fn a_search_opens_only_this_accounts_processes_and_never_lsass() {
        let [system, other] = ["S-1-5-18", "S-1-5-20"].map(|sid| Sid::by_name(sid).unwrap());
        let render = r"C:\Maya\render.exe";
        assert!(may_be_of_a_tree(render, Some(&system), &system));
        assert!(!may_be_of_a_tree(render, Some(&other), &system));
        assert!(!may_be_of_a_tree(render, None, &system));
        assert!(!may_be_of_a_tree(r"C:\Windows\System32\lsass.exe", Some(&system), &system));
        assert!(Process::all().iter().any(|process| process.id.pid == std::process::id()));
    }
}
