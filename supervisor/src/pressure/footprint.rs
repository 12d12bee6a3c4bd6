//! This process's own memory, which is taken from the trees.

use std::{
    env,
    os::unix::process::CommandExt,
    process::Command,
    ptr::{self, NonNull},
};

use nix::{
    libc,
    sys::mman::{MlockAllFlags, MmapAdvise, madvise, mlockall, munlockall},
};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

/// By default glibc gives each thread an arena and a cache of freed blocks, which scatter what lives
/// long over more than twice the pages that it needs. It reads these only as a program starts.
pub(crate) const ONE_HEAP: [(&str, &str); 2] =
    [("MALLOC_ARENA_MAX", "1"), ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")];

/// Has all threads share one heap, by starting the program again under the same pid. It returns if
/// that has been done or cannot be, or if the environment has other settings for the allocator.
///
/// # Safety
/// There must be no other thread, since this changes the environment.
pub unsafe fn restart_with_one_heap() {
    if ONE_HEAP.iter().all(|(name, value)| env::var_os(name).is_some_and(|set| set == *value)) {
        // Other programs must not inherit them.
        for (name, _) in ONE_HEAP {
            // SAFETY: there is one thread.
            unsafe { env::remove_var(name) };
        }
        return;
    }
    // SAFETY: it takes a number. The loader drops both variables for a program with file capabilities.
    let would_loop = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if would_loop || ONE_HEAP.iter().any(|(name, _)| env::var_os(name).is_some()) {
        return;
    }
    let mut args = env::args_os();
    if let (Ok(program), Some(name)) = (env::current_exe(), args.next()) {
        let _ = Command::new(program).arg0(name).args(args).envs(ONE_HEAP).exec();
    }
}

/// Keeps each page in memory from when it is first used.
pub(super) fn lock() {
    let _ =
        mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT));
}

/// Lets go of the code that only start-up needed, and that
/// [`protect_this_process`](super::protect_this_process) would hold for good. What is used again
/// comes back from the page cache, and is held from then on.
pub fn shed_start_up() {
    let _ = munlockall();
    shed_unused();
    lock();
}

/// Lets go of free heap and of all code, for a process that locks nothing.
pub(crate) fn shed_unused() {
    unmap_code();
    return_free_memory();
}

/// Gives the kernel back what a burst of work has left free in the heap.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes a number, and the allocator's own lock.
    unsafe {
        libc::malloc_trim(0)
    };
}

fn unmap_code() -> Option<()> {
    let maps = Process::myself().and_then(|own| own.smaps()).ok()?;
    let is_clean = |map: &MemoryMap| {
        map.extension.map.get("Anonymous") == Some(&0)
            && !map.perms.intersects(MMPermissions::WRITE | MMPermissions::SHARED)
    };
    let ranges: Vec<_> = maps
        .into_iter()
        .filter(|map| matches!(map.pathname, MMapPath::Path(_)) && is_clean(map))
        .map(|map| map.address)
        .collect();
    for (start, end) in ranges {
        let (start, end) = (usize::try_from(start).ok()?, usize::try_from(end).ok()?);
        let address = NonNull::new(ptr::without_provenance_mut(start))?;
        // SAFETY: every page there is the file's own and cannot be written, so it reads the same after.
        let _ = unsafe { madvise(address, end - start, MmapAdvise::MADV_DONTNEED) };
    }
    Some(())
}
