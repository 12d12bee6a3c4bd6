//! The means to make a disk hang, and to leave the agent's output unread.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use nix::{libc, sys::stat::Mode, unistd::mkfifo};

use super::kernel::PausedOpen;
use crate::rig::{Agent, Site};

/// Each start of the agent is read from its log, which a long run would make slow.
const MAX_LOG_BYTES: u64 = 1 << 20;

/// The place that hangs, and the calls that wait there.
#[derive(Default)]
pub(super) struct Stall(Mutex<Option<(PathBuf, Vec<PausedOpen>)>>);

impl Stall {
    pub(super) fn begin(&self, place: &Path) {
        *self.0.lock().unwrap() = Some((place.into(), Vec::new()));
    }

    pub(super) fn end(&self) {
        *self.0.lock().unwrap() = None;
    }

    pub(super) fn has_held_one(&self) -> bool {
        self.0.lock().unwrap().as_ref().is_some_and(|(_, held)| !held.is_empty())
    }

    /// Gives `open` back unless it is to hang.
    pub(super) fn hold(&self, open: PausedOpen) -> Option<PausedOpen> {
        match &mut *self.0.lock().unwrap() {
            Some((place, held)) if open.path().starts_with(&*place) => held.push(open),
            _ => return Some(open),
        }
        None
    }
}

/// A pipe that every agent of a run writes to, and a thread that copies it to the agent's log.
pub(super) struct Output {
    pipe: Arc<Mutex<File>>,
    log: PathBuf,
}

impl Output {
    pub(super) fn new(site: &Site) -> Self {
        let (path, log) = (site.path("output"), site.path("agent.log"));
        mkfifo(&path, Mode::S_IRWXU).unwrap();
        let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
        let pipe = Arc::new(Mutex::new(pipe.unwrap()));
        let mut copy = File::options().append(true).create(true).open(&log).unwrap();
        let source = Arc::downgrade(&pipe);
        thread::spawn(move || {
            while let Some(pipe) = source.upgrade() {
                let mut text = Vec::new();
                let _ = pipe.lock().unwrap().read_to_end(&mut text);
                text.retain(|byte| *byte != 0);
                copy.write_all(&text).unwrap();
                thread::sleep(Duration::from_millis(10));
            }
        });
        Self { pipe, log }
    }

    pub(super) fn start_agent(&self, site: &Site, agent: &mut Agent) {
        if fs::metadata(&self.log).unwrap().len() > MAX_LOG_BYTES {
            assert!(!agent.log().contains("panicked"), "{}", agent.log());
            File::create(&self.log).unwrap();
        }
        agent.start_as(
            site.wrapped(&["sh", "-c", "exec \"$0\" \"$@\" >output 2>&1"], &agent.args()),
        );
    }

    /// Fills the pipe. Nobody reads it until the result is dropped.
    pub(super) fn stop_reading(&self) -> MutexGuard<'_, File> {
        let mut pipe = self.pipe.lock().unwrap();
        while pipe.write(&[0; 64]).is_ok() {}
        pipe
    }
}
