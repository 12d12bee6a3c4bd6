//! This executable as a frame's command, using memory in ways that a shell cannot.

use std::{fs::File, hint::black_box, num::NonZeroUsize, thread, time::Duration};

use nix::{
    sys::mman::{self, MapFlags, ProtFlags},
    unistd::{ForkResult, fork},
};

const MIB: usize = 1 << 20;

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
                thread::sleep(Duration::from_millis(5));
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
        "forked" => {
            touch(None, size, MapFlags::MAP_PRIVATE);
            // SAFETY: there is one thread.
            if (0..3).any(|_| matches!(unsafe { fork() }.unwrap(), ForkResult::Child)) {
                thread::sleep(time);
                std::process::exit(0);
            }
        }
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

/// Maps `size` bytes for good, and makes each page resident.
fn touch(file: Option<File>, size: usize, flags: MapFlags) {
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
    }
}
