//! Jobs that run at the same time, under one name, with one folder for their logs.
//!
//! Each holds a shared lock on a numbered file in that folder, which says what it runs. So runs in
//! other processes and on other machines see it, and one that dies leaves nothing that counts.

use std::{
    collections::HashSet,
    fs::{File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Job, range::FrameRange};
use crate::{platform, text::excerpt};

/// Past so many, a run is not seen by the others.
const MAX_RUNS: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Run {
    fingerprint: String,
    frames: String,
    log_name: String,
}

impl Run {
    pub(super) fn of(job: &Job) -> Self {
        Self {
            fingerprint: job.fingerprint.clone(),
            frames: job.frames.text.clone(),
            log_name: job.log_name.clone(),
        }
    }

    pub(super) fn is_repeated_by(&self, job: &Job) -> bool {
        // One command that names no file may be run twice, as in a shell.
        let is_one_off = job.frames.numbers.len() == 1 && job.output.is_none() && !job.resumes;
        self.fingerprint == job.fingerprint && !is_one_off && self.overlaps(job)
    }

    fn overlaps(&self, job: &Job) -> bool {
        let own = self.frames.parse::<FrameRange>().map(|range| range.numbers).unwrap_or_default();
        let own: HashSet<_> = own.iter().collect();
        job.frames.numbers.iter().any(|frame| own.contains(frame))
    }
}

/// Gives the job a name for its logs that none of these uses for the same frames, or refuses it.
pub(super) fn settle(job: &mut Job, others: &[Run]) -> Result<(), String> {
    if let Some(first) = others.iter().find(|other| other.is_repeated_by(job)) {
        return Err(format!(
            "{} is running already, with frames {} of the same command; wait for it or stop it, \
             and then use --resume",
            job.name,
            excerpt(&first.frames, 200)
        ));
    }
    let taken = others.iter().filter(|other| other.overlaps(job));
    let taken: HashSet<_> = taken.map(|other| &other.log_name).collect();
    let mut names =
        [job.name.clone()].into_iter().chain((2..).map(|n| format!("{}-{n}", job.name)));
    job.log_name = names.find(|name| !taken.contains(name)).unwrap_or_default();
    Ok(())
}

/// The live runs of one name in a folder, which nobody joins while this is held. Its calls block.
pub(super) struct Register {
    _turn: File,
    pub(super) runs: Vec<Run>,
    /// A file that no live run holds.
    free: PathBuf,
}

impl Register {
    pub(super) fn open(folder: &Path, name: &str) -> io::Result<Self> {
        let path = |number| folder.join(format!(".{name}.{number}.run"));
        let turn = platform::open_to_change(&path(0))?;
        turn.lock()?;
        let (mut runs, mut free) = (Vec::new(), None);
        for path in (1..=MAX_RUNS).map(path) {
            if free.is_some() && !path.exists() {
                break;
            }
            let mut file = platform::open_to_change(&path)?;
            match file.try_lock() {
                Ok(()) => free = free.or(Some(path)),
                Err(TryLockError::WouldBlock) => {
                    let mut text = Vec::new();
                    file.read_to_end(&mut text)?;
                    runs.extend(serde_json::from_slice::<Run>(&text));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(Self { _turn: turn, runs, free: free.ok_or(io::ErrorKind::QuotaExceeded)? })
    }

    /// The job counts as live until the file is closed.
    pub(super) fn join(self, job: &Job) -> io::Result<File> {
        let mut file = platform::open_to_change(&self.free)?;
        file.set_len(0)?;
        file.write_all(&serde_json::to_vec(&Run::of(job))?)?;
        // Windows lets nobody read a file that is locked for one alone.
        file.lock_shared()?;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_frames_of_the_same_command_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let start = |frames, scene| {
            let mut job = Job::from_flags(&["--frames", frames, "--", "render", scene]);
            let register = Register::open(folder.path(), "render").unwrap();
            settle(&mut job, &register.runs).ok()?;
            Some((job.log_name.clone(), register.join(&job).unwrap()))
        };
        let asked =
            [("1-9x2", "a"), ("2-10x2", "a"), ("5-6", "a"), ("5-6", "b"), ("6-7", "c"), ("5", "a")];
        let live = asked.map(|(frames, scene)| start(frames, scene));
        let names = live.each_ref().map(|run| run.as_ref().map_or("refused", |run| &run.0));
        assert_eq!(names, ["render", "render", "refused", "render-2", "render-3", "render-3"]);
        drop(live);
        assert_eq!(start("5-6", "a").unwrap().0, "render");
    }
}
