//! This executable as a frame's command, using memory in ways that a shell cannot.

use std::{
    ffi::c_void,
    fs::File,
    hint::black_box,
    io::{Read, Write},
    num::NonZeroUsize,
    ptr::NonNull,
    thread,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::mman::{self, MapFlags, MmapAdvise, ProtFlags},
    unistd::{ForkResult, fork},
};

const MIB: usize = 1 << 20;
/// After each MiB.
const GROWTH_PAUSE: Duration = Duration::from_millis(5);
const PASSES: usize = 6;

pub(crate) fn run_if_asked() {
    let args: Vec<String> = std::env::args().collect();
    let [_, flag, how, mib, seconds] = &args[..] else { return };
    if flag != "--hog" {
        return;
    }
    let (size, time) =
        (mib.parse::<usize>().unwrap() * MIB, Duration::from_secs_f64(seconds.parse().unwrap()));
    match how.as_str() {
        "private" => touch(None, size, MapFlags::MAP_PRIVATE),
        "growing" => {
            for _ in 0..size / MIB {
                touch(None, MIB, MapFlags::MAP_PRIVATE);
                thread::sleep(GROWTH_PAUSE);
            }
        }
        "churning" => {
            let mut memory = vec![0_u8; size];
            for round in (1..=u8::MAX).cycle() {
                black_box(&mut memory).iter_mut().step_by(4096).for_each(|byte| *byte = round);
            }
        }
        "shared" => touch(None, size, MapFlags::MAP_SHARED),
        "file" => touch(Some(File::open("texture").unwrap()), size, MapFlags::MAP_PRIVATE),
        "file-again" => {
            for _ in 0..PASSES {
                let start = map(Some(File::open("texture").unwrap()), size, MapFlags::MAP_PRIVATE);
                // SAFETY: nothing else knows of that mapping.
                unsafe { mman::munmap(start, size) }.unwrap();
            }
        }
        "read" => read_texture(1),
        "read-again" => read_texture(PASSES),
        "forked" => {
            touch(None, size, MapFlags::MAP_PRIVATE);
            // SAFETY: there is one thread.
            if (0..3).any(|_| matches!(unsafe { fork() }.unwrap(), ForkResult::Child)) {
                thread::sleep(time);
                std::process::exit(0);
            }
        }
        "page-tables" => fill_page_tables(size),
        "pipes" => fill_pipes(size),
        "locked" => lock_a_file(size),
        "odd-name" => {
            nix::sys::prctl::set_name(c"caf\xe9) R").unwrap();
            touch(None, size, MapFlags::MAP_PRIVATE);
        }
        other => panic!("no hog {other}"),
    }
    println!("holding");
    thread::sleep(time);
    std::process::exit(0);
}

/// Slowly enough for each pass to be sampled.
fn read_texture(passes: usize) {
    let mut piece = vec![0; MIB];
    for _ in 0..passes {
        let mut file = File::open("texture").unwrap();
        while file.read(&mut piece).unwrap() > 0 {
            thread::sleep(GROWTH_PAUSE);
        }
    }
}

/// Reading one byte in each table's range takes that table, and no page.
fn fill_page_tables(size: usize) {
    // SAFETY: it takes a number.
    let page = usize::try_from(unsafe { nix::libc::sysconf(nix::libc::_SC_PAGESIZE) }).unwrap();
    let entries = page / size_of::<u64>();
    let length = NonZeroUsize::new(size * entries).unwrap();
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
    // SAFETY: the kernel chooses the address, and every offset is within the new mapping.
    unsafe {
        let start = mman::mmap_anonymous(None, length, ProtFlags::PROT_READ, flags).unwrap();
        mman::madvise(start, length.get(), MmapAdvise::MADV_NOHUGEPAGE).unwrap();
        for offset in (0..length.get()).step_by(page * entries) {
            black_box(start.cast::<u8>().add(offset).read_volatile());
            if offset % (entries * MIB) == 0 {
                thread::sleep(GROWTH_PAUSE);
            }
        }
    }
}

/// An ordinary user's pipes are limited to 64 MiB.
fn fill_pipes(size: usize) {
    for _ in 0..size / MIB {
        let (reader, mut writer) = std::io::pipe().unwrap();
        fcntl(&writer, FcntlArg::F_SETPIPE_SZ(1 << 20)).unwrap();
        writer.write_all(&vec![1; MIB]).unwrap();
        std::mem::forget(reader);
        thread::sleep(GROWTH_PAUSE);
    }
}

/// Page cache, which would not count if it were not locked. That takes root.
fn lock_a_file(size: usize) {
    let file = tempfile::tempfile_in(".").unwrap();
    file.set_len(size as u64).unwrap();
    let (length, flags) = (NonZeroUsize::new(MIB).unwrap(), MapFlags::MAP_SHARED);
    for offset in (0..size).step_by(MIB).map(|offset| offset.try_into().unwrap()) {
        // SAFETY: the kernel chooses the address, and nothing is read or written there.
        unsafe {
            let piece =
                mman::mmap(None, length, ProtFlags::PROT_READ, flags, &file, offset).unwrap();
            mman::mlock(piece, MIB).unwrap();
        }
        thread::sleep(GROWTH_PAUSE);
    }
}

/// Maps `size` bytes for good, and makes each page resident.
fn touch(file: Option<File>, size: usize, flags: MapFlags) {
    map(file, size, flags);
}

fn map(file: Option<File>, size: usize, flags: MapFlags) -> NonNull<c_void> {
    let (length, access) =
        (NonZeroUsize::new(size).unwrap(), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
    // SAFETY: the kernel chooses the address, and every offset is within the new mapping.
    unsafe {
        let start = match &file {
            Some(file) => mman::mmap(None, length, access, flags, file, 0),
            None => mman::mmap_anonymous(None, length, access, flags),
        };
        let start = start.unwrap().cast::<u8>();
        for page in (0..size).step_by(4096).map(|offset| start.add(offset)) {
            match file {
                Some(_) => drop(black_box(page.read_volatile())),
                None => page.write_volatile(1),
            }
        }
        start.cast()
    }
}
