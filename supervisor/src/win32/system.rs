//! The machine and its files.

use std::{
    ffi::c_void, fs::File, io, os::windows::io::AsRawHandle, path::Path, ptr, time::Duration,
};

pub(crate) use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT,
};
use windows_sys::{
    Wdk::System::SystemInformation::{
        NtQuerySystemInformation, SystemProcessorPerformanceInformation, SystemTimeOfDayInformation,
    },
    Win32::{
        Foundation::FILETIME,
        Storage::FileSystem::{
            BY_HANDLE_FILE_INFORMATION, FILE_REMOTE_PROTOCOL_INFO, FileRemoteProtocolInfo,
            GetDiskFreeSpaceExW, GetFileInformationByHandle, GetFileInformationByHandleEx,
            MOVEFILE_DELAY_UNTIL_REBOOT, MoveFileExW,
        },
        System::{
            ProcessStatus::{ENUM_PAGE_FILE_INFORMATION, K32EnumPageFilesW},
            SystemInformation::{GetTickCount64, GlobalMemoryStatusEx, MEMORYSTATUSEX},
            Threading::GetSystemTimes,
            WindowsProgramming::SYSTEM_PROCESSOR_PERFORMANCE_INFORMATION,
        },
    },
    core::BOOL,
};

use super::{check, processors, size};
use crate::Bytes;

// The documented calls see only the caller's processor group, and the counters take a right.
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtQuerySystemInformationEx(
        class: i32,
        question: *const c_void,
        question_length: u32,
        into: *mut c_void,
        room: u32,
        length: *mut u32,
    ) -> i32;
}

pub(crate) fn memory() -> io::Result<MEMORYSTATUSEX> {
    let mut status = MEMORYSTATUSEX::default();
    status.dwLength = size(&status);
    // SAFETY: `status` is there to be written, and gives its own length.
    check(unsafe { GlobalMemoryStatusEx(&raw mut status) }).map(|()| status)
}

pub(crate) struct PageFile {
    pub(crate) path: String,
    pub(crate) size: Bytes,
    pub(crate) used: Bytes,
}

pub(crate) fn page_files() -> Vec<PageFile> {
    const PAGE: Bytes = Bytes::from_kib(4);
    unsafe extern "system" fn add(
        files: *mut c_void,
        file: *mut ENUM_PAGE_FILE_INFORMATION,
        path: *const u16,
    ) -> BOOL {
        // SAFETY: `files` is the vector below, and Windows passes a structure and a string.
        unsafe {
            (*files.cast::<Vec<PageFile>>()).push(PageFile {
                path: super::narrow_at(path),
                size: PAGE * (*file).TotalSize as u64,
                used: PAGE * (*file).TotalInUse as u64,
            });
        }
        1
    }
    let mut files = Vec::<PageFile>::new();
    // SAFETY: `add` is called only during this call, which `files` outlives.
    unsafe { K32EnumPageFilesW(Some(add), (&raw mut files).cast()) };
    files
}

/// What the processors have spent since the boot, in units of 100 ns.
#[derive(Clone, Copy)]
pub(crate) struct CpuTimes {
    pub(crate) idle: u64,
    pub(crate) total: u64,
}

pub(crate) fn cpu_times() -> io::Result<CpuTimes> {
    if processors::has_several_groups() { times_of_all_groups() } else { times_of_own_group() }
}

fn times_of_all_groups() -> io::Result<CpuTimes> {
    let mut sum = CpuTimes { idle: 0, total: 0 };
    for group in 0..processors::group_count() {
        let mut cpus =
            [SYSTEM_PROCESSOR_PERFORMANCE_INFORMATION::default(); processors::GROUP_SIZE as usize];
        let (room, mut length) = (size(&cpus), 0);
        // SAFETY: the class takes a group's number, and `cpus` has room for the largest group.
        let status = unsafe {
            NtQuerySystemInformationEx(
                SystemProcessorPerformanceInformation,
                (&raw const group).cast(),
                size(&group),
                cpus.as_mut_ptr().cast(),
                room,
                &raw mut length,
            )
        };
        if status < 0 {
            return Err(io::Error::other(format!("status {status:#010X} for group {group}")));
        }
        for cpu in cpus.iter().take(length as usize / size_of_val(&cpus[0])) {
            let [idle, kernel, user] =
                [cpu.IdleTime, cpu.KernelTime, cpu.UserTime].map(i64::cast_unsigned);
            sum.idle = sum.idle.wrapping_add(idle);
            sum.total = sum.total.wrapping_add(kernel).wrapping_add(user);
        }
    }
    Ok(sum)
}

fn times_of_own_group() -> io::Result<CpuTimes> {
    let mut times = [FILETIME::default(); 3];
    let [idle, kernel, user] = times.each_mut().map(ptr::from_mut);
    // SAFETY: the three results are there to be written.
    check(unsafe { GetSystemTimes(idle, kernel, user) })?;
    // The kernel's time includes the idle time.
    let [idle, kernel, user] = times.map(super::ticks);
    Ok(CpuTimes { idle, total: kernel.wrapping_add(user) })
}

/// When the machine booted, by the clock as it was then.
pub(crate) fn boot_time() -> u64 {
    // Microsoft documents the size alone. The first word moves when the clock is set, and the fifth
    // says how far it has. Were that to change, only a frame with no keeper would be misjudged.
    let mut words = [0_u64; 6];
    let (length, into) = (size(&words), words.as_mut_ptr().cast());
    // SAFETY: `words` has room for `length` bytes.
    unsafe { NtQuerySystemInformation(SystemTimeOfDayInformation, into, length, ptr::null_mut()) };
    words[0].wrapping_sub(words[4])
}

/// The time since the boot, sleep included.
pub fn uptime() -> Duration {
    // SAFETY: the call takes no arguments, and cannot fail.
    Duration::from_millis(unsafe { GetTickCount64() })
}

/// The size of the volume that `directory` leads to, and what this account may still use of it.
pub(crate) fn disk_space(directory: &Path) -> io::Result<(Bytes, Bytes)> {
    // A share's name needs the backslash at its end.
    let (path, mut free, mut total) = (super::wide(directory.join("")), 0, 0);
    // SAFETY: the path ends with NUL, and the last result is optional.
    check(unsafe {
        GetDiskFreeSpaceExW(path.as_ptr(), &raw mut free, &raw mut total, ptr::null_mut())
    })?;
    Ok((Bytes(total), Bytes(free)))
}

/// Tells a file from the others of its volume.
pub(crate) fn file_index(file: &File) -> io::Result<u64> {
    let found = file_information(file)?;
    Ok(u64::from(found.nFileIndexHigh) << 32 | u64::from(found.nFileIndexLow))
}

/// How many names a file has.
pub(crate) fn link_count(file: &File) -> io::Result<u32> {
    Ok(file_information(file)?.nNumberOfLinks)
}

/// Whether the file is on a share.
pub(crate) fn is_remote(file: &File) -> bool {
    let mut protocol = FILE_REMOTE_PROTOCOL_INFO::default();
    let length = size(&protocol);
    let into = (&raw mut protocol).cast();
    // SAFETY: the handle is open, and the class and the length are those of `protocol`.
    unsafe {
        GetFileInformationByHandleEx(file.as_raw_handle(), FileRemoteProtocolInfo, into, length)
            != 0
    }
}

/// Has Windows remove a file, or a folder that is empty by then, at its next start.
pub fn remove_at_boot(path: &Path) -> io::Result<()> {
    let path = super::wide(path);
    // SAFETY: the path ends with NUL, and no new name means removal.
    check(unsafe { MoveFileExW(path.as_ptr(), ptr::null(), MOVEFILE_DELAY_UNTIL_REBOOT) })
}

fn file_information(file: &File) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and `found` is there to be written.
    check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut found) })?;
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "Wine has no times by processor group"]
    fn the_groups_times_add_up_to_the_machines() {
        let all = times_of_all_groups().unwrap();
        let own = times_of_own_group().unwrap();
        let share = |times: CpuTimes| times.idle as f64 / times.total as f64;
        let groups = all.total as f64 / own.total as f64;
        assert!((groups - f64::from(processors::group_count())).abs() < 0.05, "{groups}");
        assert!(processors::has_several_groups() || (share(all) - share(own)).abs() < 0.01);
    }
}
