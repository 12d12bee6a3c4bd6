//! Adding up a tree's temporary files. That is done a part at a time, and on a thread that can be left
//! behind, so neither a million files nor a disk that hangs holds up the measuring of memory.

use std::{
    fs::Metadata,
    path::PathBuf,
    sync::mpsc,
    time::{Duration, Instant},
};

use walkdir::WalkDir;

use crate::{Bytes, keeper::worker::spawn_thread};

/// Some milliseconds' work.
const ENTRIES_PER_STEP: usize = 2000;
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// A step that takes longer counts at a later sample, if it ever ends.
const STEP_TIMEOUT: Duration = Duration::from_millis(20);

pub(super) struct TempFiles {
    /// `None` while a thread has it.
    walk: Option<Walk>,
    returned: (mpsc::Sender<Walk>, mpsc::Receiver<Walk>),
    next_step: Instant,
    size: Bytes,
    peak: Bytes,
}

struct Walk {
    dir: PathBuf,
    /// The pass under way, and what it has found.
    pass: Option<(walkdir::IntoIter, Bytes)>,
    size: Bytes,
}

impl TempFiles {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            walk: Some(Walk { dir, pass: None, size: Bytes::ZERO }),
            returned: mpsc::channel(),
            next_step: Instant::now() + MIN_INTERVAL,
            size: Bytes::ZERO,
            peak: Bytes::ZERO,
        }
    }

    pub(super) fn size(&self) -> Bytes {
        self.size
    }

    pub(super) fn peak(&self) -> Bytes {
        self.peak
    }

    pub(super) fn step_if_due(&mut self) {
        self.collect(Duration::ZERO);
        if Instant::now() >= self.next_step {
            self.step();
        }
    }

    pub(super) fn step(&mut self) {
        self.next_step = Instant::now() + MIN_INTERVAL;
        let Some(mut walk) = self.walk.take() else { return };
        let afresh = Walk { dir: walk.dir.clone(), pass: None, size: walk.size };
        let done = self.returned.0.clone();
        let step = move || {
            walk.step();
            let _ = done.send(walk);
        };
        match spawn_thread("fw-temp-files", step) {
            Ok(()) => self.collect(STEP_TIMEOUT),
            Err(_) => self.walk = Some(afresh),
        }
    }

    fn collect(&mut self, timeout: Duration) {
        if let Ok(walk) = self.returned.1.recv_timeout(timeout) {
            self.size = walk.size;
            self.peak = self.peak.max(walk.size);
            self.walk = Some(walk);
        }
    }
}

impl Walk {
    /// Follows no link, and enters no mount.
    fn step(&mut self) {
        let begin = || (WalkDir::new(&self.dir).same_file_system(true).into_iter(), Bytes::ZERO);
        let (mut entries, mut found) = self.pass.take().unwrap_or_else(begin);
        let mut count = 0;
        for entry in entries.by_ref().take(ENTRIES_PER_STEP) {
            let file = entry.and_then(|entry| entry.metadata()).ok().filter(Metadata::is_file);
            found = found + file.as_ref().map_or(Bytes::ZERO, space_of);
            count += 1;
        }
        if count < ENTRIES_PER_STEP {
            self.size = found;
        } else {
            self.size = self.size.max(found);
            self.pass = Some((entries, found));
        }
    }
}

/// A sparse file takes less than its length.
#[cfg(unix)]
fn space_of(file: &Metadata) -> Bytes {
    Bytes(512) * std::os::unix::fs::MetadataExt::blocks(file)
}

#[cfg(windows)]
fn space_of(file: &Metadata) -> Bytes {
    Bytes(file.len())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_large_directory_takes_several_steps_and_its_peak_outlasts_its_files() {
        let dir = tempfile::tempdir().unwrap();
        let files = dir.path().join("tiles");
        fs::create_dir(&files).unwrap();
        let count = ENTRIES_PER_STEP as u64 + 10;
        (0..count).for_each(|n| fs::write(files.join(n.to_string()), [1; 4096]).unwrap());
        let all = space_of(&files.join("0").metadata().unwrap()) * count;

        let mut temp = TempFiles::new(dir.path().into());
        let step = |temp: &mut TempFiles| {
            temp.step();
            while temp.walk.is_none() {
                temp.collect(STEP_TIMEOUT);
            }
        };
        step(&mut temp);
        assert!(Bytes::ZERO < temp.size() && temp.size() < all);
        step(&mut temp);
        assert_eq!(temp.size(), all);

        fs::remove_dir_all(files).unwrap();
        step(&mut temp);
        assert_eq!((temp.size(), temp.peak()), (Bytes::ZERO, all));
    }
}
