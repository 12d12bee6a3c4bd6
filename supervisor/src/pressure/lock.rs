//! Keeping this process able to kill when the host has no memory to spare: `mlock`, in advance.
//!
//! Code that has never run, or has been paged out, would have to be read from a disk that is busy
//! with everybody else's pages. Children inherit no lock: `fork` and `exec` each drop them.

use std::{
    hint::black_box,
    num::NonZeroUsize,
    ops::Range,
    ptr::{self, NonNull},
    slice,
    sync::Once,
};

use nix::{
    libc,
    sys::{
        mman::{MapFlags, MlockAllFlags, ProtFlags, mlock, mlockall, mmap_anonymous, munmap},
        resource::{RLIM_INFINITY, Resource, getrlimit},
    },
};
use procfs::process::{MMPermissions, MemoryMap, Process};

/// Stack and heap that are touched in advance, so that a kill finds them resident. glibc keeps up
/// to 128 KiB of free heap.
const STACK_RESERVE: usize = 24 << 10;
pub(super) const SUPERVISOR_HEAP_RESERVE: usize = 96 << 10;
const KEEPER_HEAP_RESERVE: usize = 16 << 10;

/// [`lock_memory`] for a keeper, of which there may be hundreds. They share the code's pages.
pub(crate) fn lock_keeper_memory() {
    // The lock lasts into a keeper's later attempts.
    static LOCKED: Once = Once::new();
    LOCKED.call_once(|| {
        // What the start has freed again would otherwise stay resident all night.
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes a number, and the allocator's own lock.
        unsafe {
            libc::malloc_trim(0)
        };
        lock_memory(KEEPER_HEAP_RESERVE);
    });
}

/// Reads in and locks the code. Given `CAP_IPC_LOCK` or no `RLIMIT_MEMLOCK`, also locks every other
/// page from when it is first used, in later mappings and stacks too.
pub(super) fn lock_memory(heap_reserve: usize) {
    forget_relocations();
    // Under a limit, `MCL_FUTURE` would make allocations and new threads fail once that is reached,
    // and `MCL_CURRENT` the stack's growth.
    if may_lock_without_limit() {
        let on_fault = MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT);
        let _ = mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::MCL_FUTURE | on_fault);
        black_box([1_u8; STACK_RESERVE]);
        black_box(vec![1_u8; heap_reserve]);
    }
    lock_code();
}

/// By default glibc gives each thread an arena, whose pages would be locked and seldom used.
pub(crate) fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two numbers, and the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Asks the kernel by trying, since `CAP_IPC_LOCK` in a user namespace shows and does not count.
fn may_lock_without_limit() -> bool {
    let Ok((limit, _)) = getrlimit(Resource::RLIMIT_MEMLOCK) else { return false };
    if limit == RLIM_INFINITY {
        return true;
    }
    let over_limit = usize::try_from(limit.saturating_add(procfs::page_size())).ok();
    let Some(length) = over_limit.and_then(NonZeroUsize::new) else { return false };
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_LOCKED;
    // SAFETY: the mapping is new, cannot be accessed and so takes no memory, and is removed at once.
    unsafe {
        let mapped = mmap_anonymous(None, length, ProtFlags::PROT_NONE, flags);
        mapped.and_then(|address| munmap(address, length.get())).is_ok()
    }
}

/// Locks the read-only parts of the executable and then of libc, as far as the limit allows. Other
/// libraries play no part in a kill, and a GPU driver's is large.
fn lock_code() {
    let Ok(maps) = Process::myself().and_then(|own| own.maps()) else { return };
    let (first, last) = Layout::read().map_or((0, 0), |it| (it.relocations.end, it.unwind_tables));
    for function in [lock_code as *const (), libc::kill as *const ()] {
        let address = function.addr() as u64;
        let holds_it = |map: &&MemoryMap| (map.address.0..map.address.1).contains(&address);
        let Some(text) = maps.iter().find(holds_it) else { continue };
        // First, so that a small limit is spent on the code itself.
        lock_range(text.address);
        for map in maps.iter().filter(|map| map.pathname == text.pathname && is_constant(map)) {
            let (start, end) = map.address;
            let within =
                |address| Some(address).filter(|at| map != text && (start..end).contains(at));
            lock_range((within(first).unwrap_or(start), within(last).unwrap_or(end)));
        }
    }
}

/// Locking a writable mapping would copy each page that it shares with the fork server.
fn is_constant(map: &MemoryMap) -> bool {
    map.perms.contains(MMPermissions::READ) && !map.perms.contains(MMPermissions::WRITE)
}

/// The parts of the executable's constants that no kill reads. They are two thirds of them.
struct Layout {
    /// From its start to just before the end of its relocations, which only the loader reads.
    relocations: Range<u64>,
    /// Where its tables for backtraces begin, which come last.
    unwind_tables: u64,
}

impl Layout {
    fn read() -> Option<Self> {
        const DT_RELASZ: u64 = 8;
        // SAFETY: the kernel gives these two for the program headers, which stay mapped.
        let headers: &[libc::Elf64_Phdr] = unsafe {
            let first =
                ptr::with_exposed_provenance(libc::getauxval(libc::AT_PHDR).try_into().ok()?);
            slice::from_raw_parts(first, libc::getauxval(libc::AT_PHNUM).try_into().ok()?)
        };
        let header = |kind| headers.iter().find(|header| header.p_type == kind);
        let base = headers.as_ptr().addr() as u64 - header(libc::PT_PHDR)?.p_vaddr;
        let dynamic = header(libc::PT_DYNAMIC)?;
        // SAFETY: that header names a table of tags and values, which stays mapped too.
        let entries: &[[u64; 2]] = unsafe {
            let first = ptr::with_exposed_provenance((base + dynamic.p_vaddr).try_into().ok()?);
            slice::from_raw_parts(first, (dynamic.p_memsz / 16).try_into().ok()?)
        };
        let size = entries.iter().find(|[tag, _]| *tag == DT_RELASZ).map_or(0, |[_, size]| *size);
        let start = base + header(libc::PT_LOAD)?.p_vaddr;
        let unwind_tables = base + header(libc::PT_GNU_EH_FRAME)?.p_vaddr;
        Some(Self { relocations: start..start + size, unwind_tables })
    }
}

/// The loader has left them mapped, so `mlockall` would keep them.
pub(crate) fn forget_relocations() {
    let Some(Layout { relocations: Range { start, end }, .. }) = Layout::read() else { return };
    let (Ok(start), Ok(length)) = (usize::try_from(start), usize::try_from(end - start)) else {
        return;
    };
    // SAFETY: they are in the read-only start of the file, from which a page would be read again.
    unsafe { libc::madvise(ptr::without_provenance_mut(start), length, libc::MADV_DONTNEED) };
}

fn lock_range((start, end): (u64, u64)) {
    let (Ok(start), Ok(end)) = (usize::try_from(start), usize::try_from(end)) else { return };
    if let Some(address) = NonNull::new(ptr::without_provenance_mut(start)) {
        // SAFETY: locking changes no memory, and the kernel checks the range.
        let _ = unsafe { mlock(address, end - start) };
    }
}
