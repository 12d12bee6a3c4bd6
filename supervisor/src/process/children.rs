//! Reaping this process's children, and adding up what they used.
//!
//! The kernel's own sum cannot be reset for a keeper's next attempt, and would count a container
//! engine's calls too.

use std::{
    mem,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use nix::{
    libc,
    sys::{
        resource::{UsageWho, getrusage},
        time::{TimeVal, TimeValLike},
    },
};

use crate::{Bytes, Exit, Io, containment::ReapedUsage};

/// The unit in which `wait4` counts I/O.
const BLOCK: Bytes = Bytes(512);

/// In bytes, with room for counts that are not exact.
static BORROWED_MARK: AtomicU64 = AtomicU64::new(0);

/// Call it once a child has done with this process's memory, whose high-water mark it keeps as its own.
pub(crate) fn note_borrowed_mark() {
    let kib = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |own| own.max_rss().unsigned_abs());
    BORROWED_MARK.store(Bytes::from_kib(kib + kib / 8).0, Relaxed);
}

/// Reaps every child that has ended, and returns whether any is left.
pub(crate) fn reap(mut on_exit: impl FnMut(u32, Option<Exit>)) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: it is made of numbers, for which zero is a value.
        let mut used: libc::rusage = unsafe { mem::zeroed() };
        // SAFETY: both pointers are to this function's variables.
        match unsafe { libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut used) } {
            ..0 => return false,
            0 => return true,
            pid => {
                add(&used);
                let status = ExitStatus::from_raw(status);
                let exit = status.signal().map(Exit::Signal).or(status.code().map(Exit::Code));
                on_exit(pid.cast_unsigned(), exit);
            }
        }
    }
}

/// That of the children which [`reap`] has found, with all that they reaped in turn.
pub(crate) fn usage() -> ReapedUsage {
    *total()
}

pub(crate) fn forget_usage() {
    *total() = ReapedUsage::default();
}

fn add(used: &libc::rusage) {
    let duration =
        |time| Duration::from_micros(TimeVal::from(time).num_microseconds().unsigned_abs());
    let [read, written] = [used.ru_inblock, used.ru_oublock].map(|n| BLOCK * n.unsigned_abs());
    let mut total = total();
    total.user_time += duration(used.ru_utime);
    total.system_time += duration(used.ru_stime);
    let mark = Bytes::from_kib(used.ru_maxrss.unsigned_abs());
    if mark > Bytes(BORROWED_MARK.load(Relaxed)) {
        total.largest = total.largest.max(mark);
    }
    total.io = total.io + Io { read, written };
}

fn total() -> MutexGuard<'static, ReapedUsage> {
    static TOTAL: LazyLock<Mutex<ReapedUsage>> = LazyLock::new(Mutex::default);
    TOTAL.lock().unwrap_or_else(PoisonError::into_inner)
}
