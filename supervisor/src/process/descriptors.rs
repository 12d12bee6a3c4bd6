//! What a process has open, from the links in `/proc/PID/fd`. Reading those touches no file system.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{AtFlags, CWD, Mode, OFlags, StatxFlags, statx},
};

use super::{InputFile, Process, Streams};
use crate::{Bytes, kernel_file::KernelFile};

const STDIN: i32 = 0;
const STDOUT: i32 = 1;
const STDERR: i32 = 2;

struct Descriptor {
    number: i32,
    target: String,
    is_writable: bool,
}

impl Descriptor {
    /// `kind` is `pipe` or `socket`.
    fn inode(&self, kind: &str) -> Option<u64> {
        self.target.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()
    }

    fn socket(&self) -> Option<u64> {
        self.inode("socket")
    }

    /// Whether it is a file that somebody could read afterwards.
    fn is_file(&self) -> bool {
        let is_below = |folder| self.target.starts_with(folder);
        let is_kernels = ["/dev/", "/proc/", "/sys/"].into_iter().any(is_below);
        is_below("/") && (!is_kernels || is_below("/dev/shm/")) && !self.is_deleted()
    }

    /// A memfd, such as the tree's script, shows as deleted too.
    fn is_deleted(&self) -> bool {
        self.target.ends_with(" (deleted)")
    }
}

impl InputFile {
    /// Unlike all else here, this may wait for a share. Most answer from what the host remembers.
    pub(crate) fn size(&self) -> Option<Bytes> {
        let found = statx(CWD, &self.link, AtFlags::STATX_DONT_SYNC, StatxFlags::SIZE).ok()?;
        Some(Bytes(found.stx_size))
    }
}

impl Process {
    /// Those in `/dev/shm` are left out, since they are in memory whoever reads them.
    pub(crate) fn input_files(&self) -> impl Iterator<Item = InputFile> {
        let is_input = |found: &Descriptor| {
            found.is_file() && !found.is_writable && !found.target.starts_with("/dev/")
        };
        let pid = self.id.pid;
        self.descriptors().filter(is_input).filter_map(
            move |Descriptor { number, target, .. }| {
                let position =
                    KernelFile::read(format!("/proc/{pid}/fdinfo/{number}"))?.bytes(&["pos"]);
                Some(InputFile { path: target, position, link: format!("/proc/{pid}/fd/{number}") })
            },
        )
    }

    /// `log_pipe` is the inode of the pipe that leads to the log.
    pub(crate) fn streams(&self, log_pipe: u64) -> Streams {
        let all: Vec<_> =
            self.descriptors().filter(|found| found.inode("pipe") != Some(log_pipe)).collect();
        let standard = |number| all.iter().find(|found| found.number == number);
        let own_log = standard(STDERR).filter(|errors| errors.is_file()).map(|log| &log.target);
        let written = || all.iter().filter(|found| found.is_writable && !found.is_deleted());
        let mut read_pipes =
            all.iter().filter(|found| !found.is_writable && found.inode("pipe").is_some());
        Streams {
            writes_file: written().any(|found| found.is_file() && Some(&found.target) != own_log),
            has_own_log: own_log.is_some(),
            writes_other: written().any(|found| !found.is_file()),
            input: standard(STDIN).and_then(|input| input.inode("pipe")),
            output: standard(STDOUT).and_then(|output| output.inode("pipe")),
            written_pipes: written().filter_map(|found| found.inode("pipe")).collect(),
            has_unread_input: read_pipes.any(|pipe| self.has_input(pipe.number).unwrap_or(false)),
            sockets: all.iter().filter_map(Descriptor::socket).collect(),
        }
    }

    pub(crate) fn sockets(&self) -> Vec<u64> {
        self.descriptors().filter_map(|found| found.socket()).collect()
    }

    /// Its pipes and sockets, each by a name that is the same in every process.
    pub(crate) fn channels(&self) -> impl Iterator<Item = String> {
        let targets = self.descriptors().map(|found| found.target);
        targets.filter(|target| target.starts_with("pipe:") || target.starts_with("socket:"))
    }

    /// Whether data waits in a pipe. Programs also keep tokens and wake-up calls in pipes, so any
    /// but standard input counts only once its writers have gone.
    fn has_input(&self, number: i32) -> rustix::io::Result<bool> {
        let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
        let path = format!("/proc/{}/fd/{number}", self.id.pid);
        let pipe = rustix::fs::open(path, flags, Mode::empty())?;
        let mut polled = [PollFd::new(&pipe, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default()))?;
        let found = polled[0].revents();
        Ok(found.contains(PollFlags::IN) && (number == STDIN || found.contains(PollFlags::HUP)))
    }

    fn descriptors(&self) -> impl Iterator<Item = Descriptor> {
        let links =
            fs::read_dir(format!("/proc/{}/fd", self.id.pid)).into_iter().flatten().flatten();
        links.filter_map(|link| {
            Some(Descriptor {
                number: link.file_name().to_str()?.parse().ok()?,
                is_writable: link.metadata().ok()?.permissions().mode() & 0o200 != 0,
                target: fs::read_link(link.path()).ok()?.to_string_lossy().into(),
            })
        })
    }
}
