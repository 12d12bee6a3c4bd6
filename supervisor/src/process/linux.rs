//! Single processes, as `/proc` shows them.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::libc;
use procfs::{FromRead, process::Stat};
use rustix::process::{self as sys, PidfdFlags, Signal};

use super::{ProcessId, ProcessMemory, Writes};
use crate::{
    Bytes, Error, Io, ProcessUsage,
    error::Doing,
    kernel_file::{KernelFile, noting},
};

const KERNEL_STACK: Bytes = Bytes::from_kib(16);

impl ProcessId {
    /// The process as it is now, unless it has been reaped.
    pub(crate) fn find(self) -> Option<Process> {
        Process::read(self.pid).filter(|process| process.id == self)
    }

    /// Signals this process, and never a later owner of its pid.
    pub(crate) fn signal(self, signal: Signal) {
        let Some(pid) = i32::try_from(self.pid).ok().and_then(sys::Pid::from_raw) else { return };
        let handle = sys::pidfd_open(pid, PidfdFlags::empty());
        if self.find().is_some() {
            // A failure leaves the process in its tree, where the caller will see it again.
            let _ = match handle {
                Ok(handle) => sys::pidfd_send_signal(handle, signal),
                // Before Linux 5.3, the check just above is the best there is.
                Err(_) => sys::kill_process(pid, signal),
            };
        }
    }
}

/// What can be read of a process without waiting for its address space, which it may hold
/// locked for as long as a mount hangs.
#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub(crate) id: ProcessId,
    pub(crate) parent: u32,
    /// With that of the children it has reaped.
    pub(crate) user_time: Duration,
    pub(crate) system_time: Duration,
    /// Every resident page, mapped files included.
    pub(crate) resident: Bytes,
    pub(crate) virtual_size: Bytes,
    pub(crate) session: u32,
    name: String,
    state: char,
    threads: i64,
    exiting: bool,
}

impl Process {
    pub(crate) fn read(pid: u32) -> Option<Self> {
        const PF_EXITING: u32 = 0x4;
        let stat =
            Stat::from_read(KernelFile::read(format!("/proc/{pid}/stat"))?.text().as_bytes())
                .ok()?;
        let ticks = |own: u64, reaped: i64| from_ticks(own.saturating_add_signed(reaped));
        Some(Self {
            id: ProcessId { pid, start_ticks: stat.starttime },
            parent: stat.ppid.cast_unsigned(),
            session: stat.session.cast_unsigned(),
            user_time: ticks(stat.utime, stat.cutime),
            system_time: ticks(stat.stime, stat.cstime),
            resident: Bytes(stat.rss) * procfs::page_size(),
            name: stat.comm,
            state: stat.state,
            threads: stat.num_threads,
            exiting: stat.flags & PF_EXITING != 0,
            virtual_size: Bytes(stat.vsize),
        })
    }

    /// Reads every process on the host. Not for use on a timer.
    pub(crate) fn all() -> Vec<Self> {
        all_pids().into_iter().filter_map(Self::read).collect()
    }

    /// The kernel's short name for it.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether it runs the program of this name, of which the kernel keeps 15 bytes.
    pub(crate) fn is_named(&self, program: &str) -> bool {
        self.name == program.get(..15).unwrap_or(program)
    }

    pub(crate) fn real_user(&self) -> Option<u32> {
        self.file("status")?.word("Uid")?.parse().ok()
    }

    /// Where a link such as `exe` or `ns/pid` leads.
    pub(crate) fn link(&self, name: &str) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/{name}", self.id.pid)).ok()
    }

    /// The pid of the process that began its session.
    pub(crate) fn session(&self) -> Option<u32> {
        Some(self.session)
    }

    /// A process whose first thread has ended shows as a zombie while its others run.
    pub(crate) fn is_zombie(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    /// Whether it is on its way out, or SIGKILL is waiting for it.
    pub(crate) fn is_dying(&self) -> bool {
        let pending = self
            .file("status")
            .and_then(|status| u64::from_str_radix(status.word("ShdPnd")?, 16).ok());
        self.exiting || pending.is_none_or(|mask| mask & (1 << (Signal::KILL.as_raw() - 1)) != 0)
    }

    pub(crate) fn oom_score_adj(&self) -> i32 {
        self.file("oom_score_adj").and_then(|file| file.value()).unwrap_or(0)
    }

    /// A process that has ended, or become another user's, is left as it is.
    pub(crate) fn set_oom_score_adj(&self, score: i32) {
        let _ = fs::write(format!("/proc/{}/oom_score_adj", self.id.pid), score.to_string());
    }

    /// Through any kind of file, sockets and pipes included.
    pub(crate) fn bytes_moved(&self) -> u64 {
        self.file("io").map_or(0, |io| io.bytes(&["rchar", "wchar", "read_bytes", "write_bytes"]).0)
    }

    /// What it and the children that it has reaped have read, from the page cache and pipes too.
    pub(crate) fn bytes_read(&self) -> Bytes {
        self.file("io").map_or(Bytes::ZERO, |io| io.bytes(&["rchar"]))
    }

    /// The length of its mappings of files, resident or not. Waits for the address space.
    pub(crate) fn mapped_length(&self) -> Bytes {
        let length = |line: &str| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
            // Shared memory shows as a deleted file.
            let is_file = line.contains(" /") && !line.ends_with(" (deleted)");
            is_file.then_some(Bytes(end?) - Bytes(start?))
        };
        self.file("maps").map_or(Bytes::ZERO, |maps| maps.lines().filter_map(length).sum())
    }

    /// Its state, and where in the kernel it waits, for people.
    pub(crate) fn describe_wait(&self) -> String {
        let function = self
            .file("wchan")
            .and_then(|file| file.value::<String>())
            .filter(|name| name.len() > 1);
        let function = function.map(|name| format!(", in {name}")).unwrap_or_default();
        format!("{} (pid {}) is in state {}{function}", self.name, self.id.pid, self.state)
    }

    pub(crate) fn memory(&self) -> ProcessMemory {
        let Some(status) = self.file("status") else { return ProcessMemory::default() };
        let rss = status.kib(&["RssAnon", "RssShmem"]);
        let mapped_files = status.kib(&["RssFile"]);
        ProcessMemory {
            rss,
            mapped_files,
            high_water: status.kib(&["VmHWM"]),
            swap: status.kib(&["VmSwap"]),
            locked_files: (status.kib(&["VmLck"]) - rss).min(mapped_files),
            kernel: status.kib(&["VmPTE"]) + KERNEL_STACK * self.threads.unsigned_abs(),
        }
    }

    pub(crate) fn writes(&self) -> Writes {
        let Some(io) = self.file("io") else { return Writes::default() };
        let count = |key| io.number(key).unwrap_or(0);
        Writes { bytes: count("wchar"), calls: count("syscw"), to_disk: count("write_bytes") }
    }

    /// What it and the children that it has reaped have read from storage and written to it.
    pub(crate) fn io(&self) -> Io {
        let Some(io) = self.file("io") else { return Io::default() };
        Io { read: io.bytes(&["read_bytes"]), written: io.bytes(&["write_bytes"]) }
    }

    /// Whether [`io`](Self::io) means anything: a kernel can be built without those counters.
    pub(crate) fn is_io_counted() -> bool {
        fs::exists("/proc/self/io").unwrap_or(false)
    }

    /// Whether any of its threads is running, or waiting for a CPU or a disk.
    pub(crate) fn is_active(&self) -> bool {
        self.thread_states().any(is_busy)
    }

    /// How many of its threads are. `None` where the system does not say.
    pub(crate) fn busy_threads(&self) -> Option<u32> {
        Some(match self.threads {
            1 => is_busy(self.state).into(),
            _ => self.thread_states().map(|state| u32::from(is_busy(state))).sum(),
        })
    }

    fn thread_states(&self) -> impl Iterator<Item = char> {
        let tasks = format!("/proc/{}/task", self.id.pid);
        let threads = numbered_entries(&tasks).into_iter();
        let threads = threads.flat_map(move |id| Stat::from_file(format!("{tasks}/{id}/stat")));
        threads.map(|thread| thread.state)
    }

    /// Its fair share of the memory and the swap in `whole`. Waits for the address space, and
    /// takes time in proportion to it.
    pub(crate) fn share_of(&self, whole: ProcessMemory) -> (Bytes, Bytes) {
        match self.file("smaps_rollup") {
            Some(rollup) if rollup.number("Pss_Anon").is_some() => {
                (rollup.kib(&["Pss_Anon", "Pss_Shmem"]), rollup.kib(&["SwapPss"]))
            }
            // Kernels before 5.3 do not split the figure. Both of these are upper bounds.
            Some(rollup) => (rollup.kib(&["Pss"]).min(whole.rss), rollup.kib(&["SwapPss"])),
            // Unreadable: either it has just ended, or it changed user.
            None => {
                let now = self.memory();
                (now.rss, now.swap)
            }
        }
    }

    /// A child of `vfork` runs in its parent's address space, and both list all of it as their own.
    pub(crate) fn borrows_parents_memory(&self) -> bool {
        const KCMP_VM: libc::c_long = 1;
        let [child, parent] = [self.id.pid, self.parent].map(libc::c_long::from);
        // SAFETY: kcmp takes only integers, and with KCMP_VM reads no memory of ours.
        unsafe { libc::syscall(libc::SYS_kcmp, child, parent, KCMP_VM, 0, 0) == 0 }
    }

    /// The start of its command line. Waits for the address space.
    pub(crate) fn command(&self) -> String {
        let mut line = Vec::new();
        let _ = File::open(format!("/proc/{}/cmdline", self.id.pid))
            .and_then(|file| file.take(256).read_to_end(&mut line));
        String::from_utf8_lossy(&line).trim_end_matches('\0').replace('\0', " ")
    }

    pub(crate) fn kill(&self) {
        self.id.signal(Signal::KILL);
    }

    /// Returns `false` for one that somebody else has stopped, and that is not ours to resume.
    pub(crate) fn suspend(&self) -> bool {
        (self.state != 'T').then(|| self.id.signal(Signal::STOP)).is_some()
    }

    pub(crate) fn resume(&self) {
        self.id.signal(Signal::CONT);
    }

    pub(crate) fn resume_if_stopped(&self) {
        if self.id.find().is_some_and(|now| now.state == 'T') {
            self.resume();
        }
    }

    /// Sends SIGTERM, and SIGCONT so that a stopped process can act on it.
    pub(crate) fn terminate(&self) {
        self.id.signal(Signal::TERM);
        self.id.signal(Signal::CONT);
    }

    /// A variable of the environment that it started with. Waits for the address space.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let environment = fs::read(format!("/proc/{}/environ", self.id.pid)).ok()?;
        let value = environment
            .split(|byte| *byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        String::from_utf8(value.to_vec()).ok()
    }

    /// For people. The command line is left out, since reading it can block.
    pub(crate) fn describe(&self, rss: Bytes) -> ProcessUsage {
        let boot = procfs::boot_time_secs().ok().map(Duration::from_secs);
        ProcessUsage {
            pid: self.id.pid,
            parent: self.parent,
            name: self.name.clone(),
            command: String::new(),
            state: self.state,
            rss,
            virtual_size: self.virtual_size,
            started: boot
                .map(|boot| SystemTime::UNIX_EPOCH + boot + from_ticks(self.id.start_ticks)),
        }
    }

    fn file(&self, name: &str) -> Option<KernelFile> {
        KernelFile::read(format!("/proc/{}/{name}", self.id.pid))
    }
}

fn is_busy(state: char) -> bool {
    matches!(state, 'R' | 'D')
}

/// The children of each of a process's threads.
pub(super) fn child_pids(parent: u32) -> Vec<u32> {
    let threads = numbered_entries(&format!("/proc/{parent}/task")).into_iter();
    let lists =
        threads.filter_map(|id| KernelFile::read(format!("/proc/{parent}/task/{id}/children")));
    let lists: Vec<_> = lists.collect();
    lists.iter().flat_map(KernelFile::words).filter_map(|pid| pid.parse().ok()).collect()
}

/// What the calling thread has used so far.
pub(crate) fn thread_cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// Names this boot of the machine.
pub(crate) fn boot_id() -> Result<String, Error> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(path).doing("read", path)?.trim().into())
}

pub(crate) fn all_pids() -> Vec<u32> {
    numbered_entries("/proc")
}

fn numbered_entries(directory: &str) -> Vec<u32> {
    let entries =
        noting(fs::read_dir(directory), directory.as_ref()).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(1000) / procfs::ticks_per_second().max(1))
}

#[cfg(test)]
mod tests {
    use std::{os::unix::process::ExitStatusExt, process::Command};

    use super::*;

    #[test]
    fn a_process_is_active_while_its_first_thread_sleeps_and_another_runs() {
        let look = || {
            let mut reads = std::iter::repeat_with(|| Process::read(std::process::id()).unwrap());
            reads.find(|process| process.state == 'S').unwrap().is_active()
        };
        assert!(std::thread::spawn(look).join().unwrap());
    }

    #[test]
    fn a_signal_spares_a_later_owner_of_the_pid() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let id = Process::read(child.id()).unwrap().id;
        ProcessId { start_ticks: id.start_ticks - 1, ..id }.signal(Signal::KILL);
        id.signal(Signal::TERM);
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }
}
