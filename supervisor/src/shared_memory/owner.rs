//! Whether a piece of shared memory is a cgroup's, and unused by anybody else.

use std::{
    ffi::c_void,
    fs::File,
    num::NonZeroUsize,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::Path,
    ptr::{self, NonNull},
};

use nix::{
    errno::Errno,
    libc,
    sys::mman::{MapFlags, ProtFlags, mlock, mmap, munmap},
    unistd::{Whence, lseek},
};

use crate::{Bytes, cgroup::files};

pub(super) struct Owner {
    /// The kernel names a cgroup by the inode of its directory.
    cgroups: Vec<u64>,
    page_frames: File,
    charges: File,
}

impl Owner {
    /// `None` without `CAP_SYS_ADMIN`. The memory cgroup must not have been removed yet.
    pub(super) fn new(cgroup: &Path) -> Option<Self> {
        let cgroups = files::subtree(cgroup).into_iter().flat_map(|dir| dir.metadata());
        Some(Self {
            cgroups: cgroups.map(|dir| dir.ino()).collect(),
            charges: File::open("/proc/kpagecgroup").ok()?,
            page_frames: File::open("/proc/self/pagemap").ok()?,
        })
    }

    /// By its first page of data. If so, nobody else can open the file until it is closed.
    pub(super) fn has_file(&self, file: &File) -> bool {
        // Pages that were reserved and never written are no data.
        let start = lseek(file, 0, Whence::SeekData).unwrap_or(0);
        let (read, shared) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        // SAFETY: the mapping is new, and nothing reads it.
        let Ok(page) = (unsafe { mmap(None, NonZeroUsize::MIN, read, shared, file, start) }) else {
            return false;
        };
        let is_own = self.has_page(page).unwrap_or(false);
        // SAFETY: it was mapped just above, and is not used again.
        let _ = unsafe { munmap(page, 1) };
        is_own && is_open_only_here(file)
    }

    /// By its first page in memory.
    pub(super) fn has_segment(&self, id: i32, size: Bytes) -> bool {
        /// Bounds the search, and its buffer.
        const MAX_PAGES: u64 = 1 << 20;
        let page_size = procfs::page_size();
        let pages = size.0.div_ceil(page_size).min(MAX_PAGES);
        let (Ok(pages), Ok(page_size)) = (usize::try_from(pages), usize::try_from(page_size))
        else {
            return false;
        };
        // SAFETY: the kernel chooses the address, and nothing reads the segment.
        let start = unsafe { libc::shmat(id, ptr::null(), libc::SHM_RDONLY) };
        if start.addr() == usize::MAX {
            return false;
        }
        let mut resident = vec![0_u8; pages];
        // SAFETY: the buffer has a byte for each page. After a failure it stays as it is.
        unsafe { libc::mincore(start, pages * page_size, resident.as_mut_ptr()) };
        let first = resident.iter().position(|page| page & 1 == 1).unwrap_or(0);
        let page = NonNull::new(start.wrapping_byte_add(first * page_size));
        let is_own = page.and_then(|page| self.has_page(page)).unwrap_or(false);
        // SAFETY: it was attached just above, and is not used again.
        unsafe { libc::shmdt(start) };
        is_own
    }

    fn has_page(&self, page: NonNull<c_void>) -> Option<bool> {
        const FRAME_NUMBER: u64 = (1 << 55) - 1;
        // SAFETY: the page is mapped. Unlike a read, this fails without a signal if its file has shrunk.
        unsafe { mlock(page, 1) }.ok()?;
        let entry = |table: &File, index: u64| {
            let mut bytes = [0; 8];
            table.read_exact_at(&mut bytes, index * 8).ok().map(|()| u64::from_ne_bytes(bytes))
        };
        let frame = entry(&self.page_frames, page.addr().get() as u64 / procfs::page_size())?;
        Some(self.cgroups.contains(&entry(&self.charges, frame & FRAME_NUMBER)?))
    }
}

/// The kernel refuses a write lease on a file that anybody else has open or mapped.
fn is_open_only_here(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: both calls take only integers.
    let leased = unsafe {
        // Whoever opens the file has a signal sent to us, and the usual one would be fatal.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGWINCH);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK)
    };
    Errno::result(leased) != Err(Errno::EAGAIN)
}
