//! What the programs touch, and how each thing is broken and mended.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    net::TcpListener,
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use nix::{fcntl::OFlag, pty, sys::stat::Mode};

use crate::rig::*;

/// Of every frame that the scheduler launches, so that it can turn all their reports away.
pub(super) const START_TIME: i64 = 1_800_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thing {
    State,
    Logs,
    Temp,
    Work,
    /// Standard output and standard error.
    Output,
    Kernel,
    Runtime,
    Scheduler,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Hangs,
    Fills,
    Fails,
    Vanishes,
}

use self::Fault::*;
use Thing::{Kernel, Logs, Output, Runtime, State, Temp, Work};

pub(super) struct Surroundings<'a> {
    site: &'a Site,
    thing: Thing,
    fault: Fault,
    /// Those that the thing is broken for, while it is.
    pids: Vec<u32>,
    shares: Vec<DeadShare>,
    /// The broken thing is on it, if that is a folder or a file.
    disk: Option<Disk>,
    pipe: Pipe,
    terminal: Option<pty::PtyMaster>,
    printed: String,
    pub(super) scheduler: Scheduler,
    silent_scheduler: Option<TcpListener>,
}

impl<'a> Surroundings<'a> {
    pub(super) fn new(site: &'a Site, thing: Thing, fault: Fault) -> Self {
        let disk = match (thing, fault) {
            (State | Logs | Temp | Work, _) => Some(Disk::freezable(site, "disk")),
            (Output, Fills) => Some(Disk::small(site, "disk")),
            _ => None,
        };
        let is_a_terminal = (thing, fault) == (Output, Fails);
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let new = Self {
            site,
            thing,
            fault,
            pids: Vec::new(),
            shares: Vec::new(),
            disk,
            pipe: Pipe::new(),
            terminal: is_a_terminal.then(|| pty::posix_openpt(flags).unwrap()),
            printed: String::new(),
            scheduler: Scheduler::start(fresh_address()),
            silent_scheduler: None,
        };
        [State, Logs, Temp, Work].into_iter().for_each(|thing| make_folder(&new.folder(thing)));
        new.restore_meminfo();
        new.write_runtime("");
        new
    }

    pub(super) fn is(&self, thing: Thing, fault: Fault) -> bool {
        (self.thing, self.fault) == (thing, fault)
    }

    pub(super) fn folder(&self, thing: Thing) -> PathBuf {
        let name = ["state", "logs", "temp", "work"][thing as usize];
        self.site.path(if thing == self.thing { "disk" } else { "" }).join(name)
    }

    /// A wrapper of the real one, under its name.
    pub(super) fn runtime(&self) -> Option<PathBuf> {
        let real = images::runtime().filter(|_| self.thing == Runtime)?;
        Some(self.site.dir().join(real.file_name()?))
    }

    /// `framewarden ARGS`, with its output where the case needs it.
    pub(super) fn command(&self, args: &[&str]) -> Command {
        let with_meminfo = ["sh", "-c", "mount --bind meminfo /proc/meminfo && exec \"$@\"", "sh"];
        let wrapper = if self.is(Kernel, Vanishes) { &with_meminfo[..] } else { &[] };
        let mut command = self.site.wrapped(wrapper, args);
        command.stdout(self.stream()).stderr(self.stream());
        command
    }

    fn stream(&self) -> OwnedFd {
        if let Some(terminal) = &self.terminal {
            pty::unlockpt(terminal).unwrap();
            let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
            return nix::fcntl::open(&*pty::ptsname_r(terminal).unwrap(), flags, Mode::empty())
                .unwrap();
        }
        if self.is(Output, Hangs) || self.is(Output, Vanishes) {
            return self.pipe.writer().into();
        }
        let path = self.site.path(if self.is(Output, Fills) { "disk/output" } else { "output" });
        File::options().append(true).create(true).open(path).unwrap().into()
    }

    /// All that the programs have printed.
    pub(super) fn printed(&mut self) -> String {
        self.printed += &self.pipe.take();
        self.printed.clone() + &self.site.read("output")
    }

    pub(super) fn break_it(&mut self, pids: &[u32]) {
        self.pids = pids.into();
        let (site, disk) = (self.site, self.disk.as_ref());
        match (self.thing, self.fault) {
            // The freeze stops writes to open files, and the share stops every use of a path.
            (State | Logs | Temp | Work, Hangs | Fails) => {
                let disk = disk.unwrap();
                self.shares = pids.iter().map(|pid| DeadShare::over(&disk.path, *pid)).collect();
                match self.fault {
                    Hangs => disk.freeze(),
                    _ => self.shares.iter_mut().for_each(DeadShare::disconnect),
                }
            }
            (State | Logs | Temp | Work, Fills) => disk.unwrap().fill(),
            (State | Logs | Temp | Work, Vanishes) => {
                let folder = self.folder(self.thing);
                // The programs may make it anew at once.
                wait_until("the folder to go", || fs::remove_dir_all(&folder).is_ok());
            }
            (Output, Hangs) => self.pipe.fill(),
            (Output, Fills) => {
                disk.unwrap().fill();
                let mut output = File::from(self.stream());
                while output.write_all(b"\n").is_ok() {}
            }
            (Output, Fails) => self.terminal = None,
            (Output, Vanishes) => self.pipe.close_reader(),
            (Kernel, Hangs) => unreachable!(),
            (Kernel, Fills) => site.sandbox.as_ref().unwrap().limit_tasks("0"),
            (Kernel, Fails) => pids.iter().for_each(|pid| limit_descriptors(*pid, 3)),
            (Kernel, Vanishes) => fs::write(site.path("meminfo"), "").unwrap(),
            (Runtime, Hangs) => {
                self.write_runtime(&await_file(&site.path("answer").to_string_lossy()))
            }
            (Runtime, Fills) => self.write_runtime(
                "case $1 in run | pull | rm) echo no space left on device >&2; exit 125; esac",
            ),
            (Runtime, Fails) => self.write_runtime("echo cannot connect >&2; exit 1"),
            (Runtime, Vanishes) => fs::remove_file(self.runtime().unwrap()).unwrap(),
            (Thing::Scheduler, Hangs) => {
                self.scheduler.stop();
                let listen = || TcpListener::bind(self.scheduler.address).ok();
                self.silent_scheduler = Some(wait_for("the scheduler's port", listen));
            }
            (Thing::Scheduler, Fills) => self.scheduler.heard().refuse = vec![START_TIME],
            (Thing::Scheduler, Fails) => {
                let broken = Bookings { fault: Some(SearchFault::Fails), ..<_>::default() };
                self.scheduler.heard().bookings = Some(broken);
            }
            (Thing::Scheduler, Vanishes) => self.scheduler.stop(),
        }
    }

    /// As an administrator would, who knows nothing of what was in a folder.
    pub(super) fn mend(&mut self) {
        let (site, disk, pids) = (self.site, self.disk.as_ref(), std::mem::take(&mut self.pids));
        match (self.thing, self.fault) {
            _ if pids.is_empty() => {}
            (State | Logs | Temp | Work, Hangs | Fails) => {
                self.shares.clear();
                disk.filter(|_| self.fault == Hangs).into_iter().for_each(Disk::thaw);
            }
            (State | Logs | Temp | Work | Output, Fills) => disk.unwrap().make_room(),
            (State | Logs | Temp | Work, Vanishes) => make_folder(&self.folder(self.thing)),
            (Output, Hangs) => self.printed += &self.pipe.take(),
            // The reader and the terminal are gone for good.
            (Output, Fails | Vanishes) | (Kernel, Hangs) => {}
            (Kernel, Fills) => site.sandbox.as_ref().unwrap().limit_tasks("max"),
            (Kernel, Fails) => {
                let live = pids.into_iter().filter(|pid| !is_exiting(*pid));
                live.for_each(|pid| limit_descriptors(pid, 1024));
            }
            (Kernel, Vanishes) => self.restore_meminfo(),
            (Runtime, _) => self.write_runtime(""),
            (Thing::Scheduler, Hangs | Vanishes) => {
                self.silent_scheduler = None;
                self.scheduler.resume();
            }
            (Thing::Scheduler, Fills | Fails) => {
                let mut heard = self.scheduler.heard();
                (heard.refuse, heard.bookings) = (Vec::new(), None);
            }
        }
    }

    /// In place, since it is mounted.
    fn restore_meminfo(&self) {
        fs::write(self.site.path("meminfo"), fs::read("/proc/meminfo").unwrap()).unwrap();
    }

    /// A call that hangs waits for `answer`, which is there while the runtime is sound.
    fn write_runtime(&self, fault: &str) {
        let (Some(path), Some(real)) = (self.runtime(), images::runtime()) else { return };
        let _ = fs::remove_file(self.site.path("answer"));
        let script = format!("#!/bin/sh\n{fault}\nexec {} \"$@\"\n", real.display());
        // By another process: one of our threads could fork while we had it open for writing.
        let write = "printf %s \"$1\" > \"$2.new\" && chmod 755 \"$2.new\" && mv \"$2.new\" \"$2\"";
        assert!(
            Command::new("sh")
                .args(["-c", write, "sh", &script])
                .arg(path)
                .status()
                .unwrap()
                .success()
        );
        if fault.is_empty() {
            self.site.touch("answer");
        }
    }
}

impl Drop for Surroundings<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let printed = self.printed();
            let lines: Vec<_> = printed.lines().filter(|line| !line.is_empty()).collect();
            eprintln!("--- output\n{}", lines[..lines.len().min(80)].join("\n"));
            eprintln!("--- processes\n{}", describe_processes(self.site.dir()));
        }
    }
}

/// A thread that waits for a frozen disk keeps its process from being reaped, even after `exit`.
pub(super) fn is_exiting(pid: u32) -> bool {
    let status = Process { pid, command: String::new() }.read("status");
    let pending = status.lines().find_map(|line| line.strip_prefix("SigPnd:\t"));
    let is_killed =
        |mask| u64::from_str_radix(mask, 16).unwrap() >> (Signal::SIGKILL as u32 - 1) & 1 == 1;
    status.contains("State:\tZ") || pending.is_none_or(is_killed)
}

fn make_folder(path: &Path) {
    if fs::create_dir(path).is_ok() {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
}
