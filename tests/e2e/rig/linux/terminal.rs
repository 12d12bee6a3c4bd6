//! A real pseudo-terminal, and as much of an emulator as `top` needs.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::{Child, Command},
    sync::{Arc, Mutex},
    thread,
};

use nix::{
    fcntl::OFlag,
    libc, pty,
    sys::termios::{self, LocalFlags},
    unistd,
};

use super::{wait_for, wait_until};

pub(crate) struct Terminal {
    keyboard: File,
    device: File,
    output: Arc<Mutex<Vec<u8>>>,
    process: Child,
}

impl Terminal {
    /// Runs `command` with this as its controlling terminal.
    pub(crate) fn run(mut command: Command, columns: u16, rows: u16) -> Self {
        // Not `openpty`, whose descriptors the children of other tests would inherit.
        let master = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let name = pty::ptsname_r(&master).unwrap();
        let device =
            File::from(nix::fcntl::open(&*name, flags, nix::sys::stat::Mode::empty()).unwrap());
        let keyboard = File::from(std::os::fd::OwnedFd::from(master));
        set_size(&keyboard, columns, rows);

        let copy = || device.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy());
        let take_control = || {
            unistd::setsid()?;
            // SAFETY: this request takes a number, and touches no memory.
            let result = unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) };
            if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        // SAFETY: `take_control` only makes system calls.
        let process = unsafe { command.pre_exec(take_control) }.spawn().unwrap();

        let output = Arc::<Mutex<Vec<u8>>>::default();
        let (mut display, shared) = (keyboard.try_clone().unwrap(), output.clone());
        thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut piece) {
                shared.lock().unwrap().extend(&piece[..length]);
            }
        });
        Self { keyboard, device, output, process }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, columns: u16, rows: u16) {
        set_size(&self.keyboard, columns, rows);
    }

    /// All that the program has written, escapes included.
    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into()
    }

    /// What a person would see now.
    pub(crate) fn screen(&self) -> String {
        let (mut cells, mut row, mut column) = (vec![vec![' '; 256]; 64], 0, 0);
        for sequence in self.output().split("\x1b[").skip(1) {
            let Some(end) = sequence.find(|c: char| c.is_ascii_alphabetic()) else { continue };
            match (&sequence[end..=end], sequence[..end].split_once(';')) {
                ("H", Some((y, x))) => {
                    [row, column] = [y, x].map(|number| number.parse::<usize>().unwrap() - 1);
                }
                ("J", _) => cells.iter_mut().for_each(|line| line.fill(' ')),
                _ => {}
            }
            for (cell, c) in cells[row].iter_mut().skip(column).zip(sequence[end + 1..].chars()) {
                (*cell, column) = (c, column + 1);
            }
        }
        let lines = cells.iter().map(|line| String::from_iter(line).trim_end().to_owned());
        lines.collect::<Vec<_>>().join("\n").trim_end().into()
    }

    #[track_caller]
    pub(crate) fn wait_to_show(&self, parts: &[&str]) {
        self.wait_until(&format!("{parts:?}"), |seen| parts.iter().all(|part| seen.contains(part)));
    }

    #[track_caller]
    pub(crate) fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) {
        wait_until(what, || holds(&self.screen()));
    }

    /// Waits for the program's exit code, and checks that it left the terminal as it found it.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> Option<i32> {
        let status = wait_for("the program to exit", || self.process.try_wait().unwrap());
        let modes = termios::tcgetattr(&self.device).unwrap().local_flags;
        assert!(modes.contains(LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG));
        for (on, off) in [("?1049h", "?1049l"), ("?25l", "?25h"), ("?2004h", "?2004l")] {
            wait_until(off, || self.output().rfind(on) <= self.output().rfind(off));
        }
        status.code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen());
        }
    }
}

fn set_size(terminal: &File, ws_col: u16, ws_row: u16) {
    let size = pty::Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request reads one `winsize`, which outlives the call.
    assert_eq!(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }, 0);
}
