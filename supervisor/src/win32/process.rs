//! Processes, by handle. While a handle is open, its process's id goes to no other.

use std::{
    io,
    os::windows::io::{AsHandle, AsRawHandle, OwnedHandle},
    process::Child,
    ptr,
    time::Duration,
};

pub(crate) use windows_sys::Win32::System::Threading::{
    BELOW_NORMAL_PRIORITY_CLASS, CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP,
    CREATE_NO_WINDOW, CREATE_SUSPENDED,
};
use windows_sys::{
    Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation},
    Win32::{
        Foundation::{FILETIME, HANDLE},
        Storage::FileSystem::WRITE_OWNER,
        System::{
            Diagnostics::{Debug::ReadProcessMemory, ToolHelp::*},
            ProcessStatus::{
                K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS, PROCESS_MEMORY_COUNTERS_EX2,
            },
            Threading::*,
        },
    },
};

use super::{check, event, own, size};

// Microsoft documents only a call for each thread, which races with new ones. Its own Resource
// Monitor uses these.
#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> i32;
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// The exit code of what we terminate, as of what `taskkill /F` does.
pub(super) const KILLED: u32 = 1;

#[derive(Debug)]
pub(crate) struct Handle {
    handle: OwnedHandle,
    pub(crate) pid: u32,
}

/// In units of 100 ns; the first from the year 1601.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub(crate) created: u64,
    pub(crate) kernel: u64,
    pub(crate) user: u64,
}

/// Microsoft documents no way to read another process's environment. Its address has followed the
/// command line since NT; were that to change, only a process that escaped its tree would be missed.
#[derive(Default)]
#[repr(C)]
struct Parameters {
    documented: RTL_USER_PROCESS_PARAMETERS,
    environment: *const u16,
}

impl Handle {
    /// To measure it and to kill it.
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        let basic = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE | PROCESS_TERMINATE;
        Self::open_for(pid, basic | PROCESS_QUERY_INFORMATION | PROCESS_VM_READ)
            .or_else(|_| Self::open_for(pid, basic))
    }

    pub(crate) fn open_to_identify(pid: u32) -> io::Result<Self> {
        Self::open_for(pid, PROCESS_QUERY_LIMITED_INFORMATION)
    }

    pub(crate) fn of_child(child: &Child) -> io::Result<Self> {
        Ok(Self { handle: child.as_handle().try_clone_to_owned()?, pid: child.id() })
    }

    /// Whether it has ended, or does within `timeout`. Its files are closed by then.
    pub(crate) fn ends_within(&self, timeout: Duration) -> bool {
        event::first_of(&[self.raw()], timeout).is_some()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub(crate) fn terminate(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(self.raw(), KILLED) };
    }

    /// Suspends or resumes all its threads, and says whether it could.
    pub(crate) fn set_suspended(&self, is_suspended: bool) -> bool {
        let call = if is_suspended { NtSuspendProcess } else { NtResumeProcess };
        // SAFETY: the handle is open.
        Self::open_for(self.pid, PROCESS_SUSPEND_RESUME)
            .is_ok_and(|own| unsafe { call(own.raw()) } >= 0)
    }

    /// The one thread of a process that was created suspended.
    pub(crate) fn first_thread(&self) -> io::Result<Thread> {
        let mut entry = THREADENTRY32::default();
        entry.dwSize = size(&entry);
        let threads = snapshot(TH32CS_SNAPTHREAD, entry, [Thread32First, Thread32Next])?;
        let thread = threads.iter().find(|thread| thread.th32OwnerProcessID == self.pid);
        let id = thread.ok_or_else(|| io::Error::other("it has no thread"))?.th32ThreadID;
        // SAFETY: it takes numbers, and the handle is new.
        unsafe { own(OpenThread(THREAD_SUSPEND_RESUME | WRITE_OWNER, 0, id)) }.map(Thread)
    }

    /// A bit for each logical processor of its group. Its children inherit this.
    pub(crate) fn set_affinity(&self, mask: usize) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { SetProcessAffinityMask(self.raw(), mask) })
    }

    pub(crate) fn times(&self) -> Times {
        let mut times = [FILETIME::default(); 4];
        let [created, ended, kernel, user] = times.each_mut().map(ptr::from_mut);
        // SAFETY: the handle is open, and the four results are there to be written.
        unsafe { GetProcessTimes(self.raw(), created, ended, kernel, user) };
        let [created, _, kernel, user] = times.map(super::ticks);
        Times { created, kernel, user }
    }

    /// The peaks can still be read once it has ended. Before its updates of September 2023,
    /// Windows leaves the private working set at zero.
    pub(crate) fn memory(&self) -> PROCESS_MEMORY_COUNTERS_EX2 {
        let mut counters = PROCESS_MEMORY_COUNTERS_EX2::default();
        for length in [size(&counters), size(&PROCESS_MEMORY_COUNTERS::default())] {
            // SAFETY: the handle is open, and `counters` starts with the shorter structure.
            if unsafe { K32GetProcessMemoryInfo(self.raw(), (&raw mut counters).cast(), length) }
                != 0
            {
                break;
            }
        }
        counters
    }

    /// Windows may keep a process with a low priority or no window to slow, efficient cores.
    pub(crate) fn forbid_throttling(&self) -> io::Result<()> {
        let state = PROCESS_POWER_THROTTLING_STATE {
            Version: PROCESS_POWER_THROTTLING_CURRENT_VERSION,
            ControlMask: PROCESS_POWER_THROTTLING_EXECUTION_SPEED,
            StateMask: 0,
        };
        let process = Self::open_for(self.pid, PROCESS_SET_INFORMATION)?;
        let from = (&raw const state).cast();
        // SAFETY: the handle is open, and the class and the length are those of `state`.
        check(unsafe {
            SetProcessInformation(process.raw(), ProcessPowerThrottling, from, size(&state))
        })
    }

    pub(crate) fn io(&self) -> IO_COUNTERS {
        let mut counters = IO_COUNTERS::default();
        // SAFETY: the handle is open, and `counters` is there to be written.
        unsafe { GetProcessIoCounters(self.raw(), &raw mut counters) };
        counters
    }

    pub(crate) fn executable(&self) -> String {
        let (mut path, mut length) = ([0; 1024], 1024);
        // SAFETY: the handle is open, and `path` has room for `length` units.
        unsafe { QueryFullProcessImageNameW(self.raw(), 0, path.as_mut_ptr(), &raw mut length) };
        super::narrow(&path)
    }

    /// The id that its parent had. Another process may have it by now.
    pub(crate) fn parent(&self) -> u32 {
        self.basics().InheritedFromUniqueProcessId.try_into().unwrap_or(0)
    }

    /// The first 256 units.
    pub(crate) fn command_line(&self) -> Option<String> {
        let line = self.parameters()?.documented.CommandLine;
        let mut units = vec![0_u16; usize::from(line.Length / 2).min(256)];
        self.read(line.Buffer, &mut units[..])?;
        Some(super::narrow(&units))
    }

    /// `NAME=value` entries, from the first MiB. The process can put anything here, so no length
    /// that it gives is trusted.
    pub(crate) fn environment(&self) -> Option<Vec<String>> {
        const PAGE: usize = 4096;
        let (mut next, mut units) = (self.parameters()?.environment, Vec::new());
        for _ in 0..256 {
            let mut page = vec![0_u16; (PAGE - next.addr() % PAGE) / 2];
            if self.read(next, &mut page[..]).is_none() {
                break;
            }
            next = next.wrapping_add(page.len());
            units.extend(&page);
            if page.windows(2).any(|pair| pair == [0, 0]) {
                break;
            }
        }
        let entries = units.split(|unit| *unit == 0).take_while(|entry| !entry.is_empty());
        Some(entries.map(String::from_utf16_lossy).collect())
    }

    fn parameters(&self) -> Option<Parameters> {
        let (mut block, mut parameters) = (PEB::default(), Parameters::default());
        self.read(self.basics().PebBaseAddress, &mut block)?;
        self.read(block.ProcessParameters, &mut parameters).map(|()| parameters)
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }

    fn open_for(pid: u32, rights: u32) -> io::Result<Self> {
        // SAFETY: it takes numbers, and the handle is new.
        Ok(Self { handle: unsafe { own(OpenProcess(rights, 0, pid)) }?, pid })
    }

    fn basics(&self) -> PROCESS_BASIC_INFORMATION {
        let mut basics = PROCESS_BASIC_INFORMATION::default();
        let (length, into) = (size(&basics), (&raw mut basics).cast());
        // SAFETY: the handle is open, and the class and the length are those of `basics`.
        unsafe {
            NtQueryInformationProcess(
                self.raw(),
                ProcessBasicInformation,
                into,
                length,
                ptr::null_mut(),
            )
        };
        basics
    }

    fn read<A, T: ?Sized>(&self, address: *const A, into: &mut T) -> Option<()> {
        let (length, into) = (size_of_val(into), ptr::from_mut(into).cast());
        // SAFETY: Windows checks the other process's address. Each caller's type is made of
        // integers and raw pointers, so any bytes will do.
        check(unsafe {
            ReadProcessMemory(self.raw(), address.cast(), into, length, ptr::null_mut())
        })
        .ok()
    }
}

pub(crate) struct Thread(OwnedHandle);

impl Thread {
    pub(crate) fn resume(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check((unsafe { ResumeThread(self.raw()) } != u32::MAX).into())
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

/// The id of every process on the host, with that of its parent.
pub(crate) fn all() -> Vec<(u32, u32)> {
    let mut entry = PROCESSENTRY32W::default();
    entry.dwSize = size(&entry);
    let all = snapshot(TH32CS_SNAPPROCESS, entry, [Process32FirstW, Process32NextW]);
    all.iter().flatten().map(|entry| (entry.th32ProcessID, entry.th32ParentProcessID)).collect()
}

fn snapshot<T: Copy>(
    kind: u32,
    mut entry: T,
    [mut step, next]: [unsafe extern "system" fn(HANDLE, *mut T) -> i32; 2],
) -> io::Result<Vec<T>> {
    // SAFETY: it takes numbers, and the handle is new.
    let list = unsafe { own(CreateToolhelp32Snapshot(kind, 0)) }?;
    let mut entries = Vec::new();
    // SAFETY: the handle is open, and the caller has put the entry's size in it.
    while unsafe { step(list.as_raw_handle(), &raw mut entry) } != 0 {
        entries.push(entry);
        step = next;
    }
    Ok(entries)
}
