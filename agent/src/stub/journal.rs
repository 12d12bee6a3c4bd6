//! What a job has done and learned, kept beside its logs for `--resume` and for its next run.
//!
//! Each line ends in a word that says what it is, so a line that a crash cut short says nothing.
//!
//! | Line | Meaning |
//! |---|---|
//! | `RANGE started` | A run has begun with these frames, so they have not passed |
//! | `JSON launched`, `FRAME ended` | An attempt's [`Outputs`], and its end, by its first frame |
//! | `RANGE passed`, `RANGE doubtful` | As in a [`Judgement`] |
//! | `JSON learned` | The last one is what the job has [`Learned`] |

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    FrameSet, Job,
    outputs::{self, Outputs},
    queue::Learned,
    range::{FrameRange, describe},
    task::Judgement,
};
use crate::platform;

/// What earlier runs have left.
#[derive(Default)]
pub(super) struct Past {
    passed: FrameSet,
    pub(super) doubtful: FrameSet,
    pub(super) learned: Learned,
    /// Attempts whose end nobody saw.
    launched: BTreeMap<i32, Outputs>,
}

impl Past {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let (mut past, mut learned) = (Self::default(), String::new());
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(past),
            file => file?,
        };
        let (mut file, mut line) = (BufReader::new(file), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 {
            match str::from_utf8(&line).unwrap_or_default().trim_ascii_end().rsplit_once(' ') {
                Some((json, "learned")) => json.clone_into(&mut learned),
                Some((json, "launched")) => {
                    let outputs = serde_json::from_str::<Outputs>(json);
                    past.launched.extend(outputs.map(|outputs| (outputs.first(), outputs)));
                }
                // Nearly every line, of which there may be millions.
                Some((frame, word)) if let Ok(frame) = frame.parse() => past.take(frame, word),
                Some((range, word)) => {
                    let frames = range.parse::<FrameRange>().map(|range| range.numbers);
                    frames.unwrap_or_default().iter().for_each(|frame| past.take(*frame, word));
                }
                None => {}
            }
            line.clear();
        }
        past.learned = serde_json::from_str(&learned).unwrap_or_default();
        Ok(past)
    }

    fn take(&mut self, frame: i32, word: &str) {
        match word {
            "started" => _ = (self.passed.remove(frame), self.launched.remove(&frame)),
            "ended" => _ = self.launched.remove(&frame),
            "passed" => _ = (self.passed.insert(frame), self.doubtful.remove(frame)),
            "doubtful" => _ = self.doubtful.insert(frame),
            _ => {}
        }
    }

    /// Takes the frames that have passed out of a job that resumes. Returns the journal's next lines.
    pub(super) fn begin(&mut self, job: &mut Job) -> String {
        let mut lines = String::new();
        let own: Vec<_> =
            job.frames.numbers.iter().filter_map(|n| self.launched.remove(n)).collect();
        for outputs in own {
            let written = outputs.after_failure(job);
            written.whole.iter().for_each(|frame| self.take(*frame, "passed"));
            self.doubtful.extend(written.doubtful);
            lines += &(line(&[outputs.first()], "ended") + &line(&written.whole, "passed"));
        }
        if job.resumes {
            let mut done: FrameSet = job.skip.iter().flat_map(|it| &*it.numbers).copied().collect();
            for &frame in job.frames.numbers.iter().filter(|frame| self.passed.contains(**frame)) {
                let is_there =
                    job.output_path(frame).is_none_or(|at| outputs::is_known_whole(&at).is_ok());
                if is_there { &mut done } else { &mut self.doubtful }.insert(frame);
            }
            let done: Vec<_> =
                job.frames.numbers.iter().copied().filter(|n| done.contains(*n)).collect();
            job.skip = (!done.is_empty())
                .then(|| FrameRange { text: describe(&done), numbers: done.into() });
        } else {
            self.learned.usage = <_>::default();
        }
        let doubtful = Vec::from_iter(self.doubtful.iter());
        lines
            + &line(&job.frames_to_run(), "started")
            + &line(&doubtful, "doubtful")
            + &learned(&self.learned)
    }

    /// Whether [`Self::begin`] has given all that is left to say.
    pub(super) fn is_superseded_by(&self, job: &Job) -> bool {
        let again =
            job.frames_to_run().iter().filter(|frame| self.passed.contains(**frame)).count();
        again as u64 == self.passed.len() && again > 0 && self.launched.is_empty()
    }
}

/// These give lines for [`Journal::append`].
pub(super) fn launched(outputs: &Outputs) -> String {
    json_line(outputs, "launched")
}

pub(super) fn judged(job: &Job, Judgement { told, passed, doubtful, .. }: &Judgement) -> String {
    let ended = if job.output.is_some() { line(&[told.frame], "ended") } else { String::new() };
    line(passed, "passed") + &line(doubtful, "doubtful") + &ended
}

pub(super) fn learned(learned: &Learned) -> String {
    json_line(learned, "learned")
}

pub(super) fn line(frames: &[i32], word: &str) -> String {
    if frames.is_empty() { String::new() } else { format!("{} {word}\n", describe(frames)) }
}

fn json_line(what: &impl Serialize, word: &str) -> String {
    serde_json::to_string(what).map(|json| format!("{json} {word}\n")).unwrap_or_default()
}

/// Its calls block.
pub(super) struct Journal {
    pub(super) path: PathBuf,
    /// The logs' folder is for the first frame to make, with the owner and mode that frames need.
    until_there_is_a_folder: String,
}

impl Journal {
    /// Jobs are often named after their program, so the name has the fingerprint too.
    pub(super) fn of(job: &Job, folder: &Path) -> Self {
        let path = folder.join(format!(".{}.{}.frames", job.name, job.fingerprint));
        Self { path, until_there_is_a_folder: "\n".into() }
    }

    pub(super) fn start_afresh(&self) {
        let _ = fs::remove_file(&self.path);
    }

    pub(super) fn append(&mut self, lines: &str, must_last: bool) -> io::Result<()> {
        self.until_there_is_a_folder += lines;
        let mut file = match platform::open_to_append(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        file.write_all(std::mem::take(&mut self.until_there_is_a_folder).as_bytes())?;
        if must_last { file.sync_all() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &[u8]) -> Past {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Past::read(file.path()).unwrap()
    }

    #[test]
    fn a_frames_last_whole_line_counts() {
        let past = read(b"1-9 started\n1-4 passed\n6\n2-3 started\n2-3 doubtful\n3 passed\n7 pas");
        assert_eq!(
            (past.passed, past.doubtful),
            (FrameSet::from_iter([1, 3, 4]), FrameSet::from_iter([2]))
        );
    }

    #[test]
    fn a_damaged_line_costs_only_itself() {
        let past = read(b"1 passed\n2\xff\xfe passed\n{ launched\n[ learned\n3 passed\n");
        assert_eq!(past.passed, FrameSet::from_iter([1, 3]));
    }
}
