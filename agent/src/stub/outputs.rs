//! Which of its frames' files an attempt has written whole. All of it blocks, as a share may.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::Path,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::Job;

/// How a format's files begin, and how they end. EXR is left out, since renderers write checkpoints
/// that are valid files and unfinished images.
const FORMATS: [(&[u8], &[u8]); 2] =
    [(b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"), (b"\xff\xd8\xff", b"\xff\xd9")];
/// How near to its last byte a file's ending is looked for. Some programs pad or sign their files.
const TAIL_BYTES: u64 = 256;

/// A chunk's files as they were before its launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Outputs(Vec<Before>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Before {
    frame: i32,
    /// Comparing this with a later one needs no two clocks to agree.
    changed: Option<SystemTime>,
    /// An earlier attempt left it, and may have cut it short.
    is_doubtful: bool,
}

/// Frames whose files an attempt has written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Written {
    pub(super) whole: Vec<i32>,
    /// Cut short, or maybe so.
    pub(super) doubtful: Vec<i32>,
    /// What is wrong with the first file that a command which exited 0 has not written whole.
    pub(super) fault: Option<String>,
    /// That command skipped a doubtful file, which is now out of a retry's way.
    pub(super) has_set_aside: bool,
}

impl Outputs {
    /// `chunk` has each frame, and whether its file is doubtful.
    pub(super) fn before(job: &Job, chunk: impl Iterator<Item = (i32, bool)>) -> Self {
        let look = |(frame, is_doubtful)| {
            Some(Before { frame, changed: changed(&job.output_path(frame)?), is_doubtful })
        };
        Self(chunk.filter_map(look).collect())
    }

    pub(super) fn first(&self) -> i32 {
        self.0.first().map_or(0, |file| file.frame)
    }

    pub(super) fn frames(&self) -> Vec<i32> {
        self.0.iter().map(|file| file.frame).collect()
    }

    pub(super) fn after_success(&self, job: &Job) -> Written {
        let mut written = Written::default();
        for file in &self.0 {
            let Some(path) = job.output_path(file.frame) else { continue };
            let now = changed(&path);
            let is_new = now.is_some() && now != file.changed;
            let why = match is_known_whole(&path) {
                Ok(_) if is_new => {
                    written.whole.push(file.frame);
                    continue;
                }
                _ if now.is_some() && !is_new && file.is_doubtful => {
                    let moved = set_aside(&path, job);
                    written.has_set_aside |= moved.is_ok();
                    let done = moved.map_or_else(
                        |cause| format!("remove it, since it cannot be moved aside: {cause}"),
                        |()| "it now ends in .partial".into(),
                    );
                    format!("it skipped what an unfinished attempt had left; {done}")
                }
                Ok(_) => "it is still the old file, which some programs skip".into(),
                Err(why) => why,
            };
            written.doubtful.extend(is_new.then_some(file.frame));
            let path = path.display();
            written
                .fault
                .get_or_insert(format!("the command exited 0 without writing {path}: {why}"));
        }
        written
    }

    /// A file is whole if its format shows that, or if the command went on to a later frame's.
    pub(super) fn after_failure(&self, job: &Job) -> Written {
        let (mut written, mut later) = (Written::default(), None);
        for file in self.0.iter().rev() {
            let Some(path) = job.output_path(file.frame) else { continue };
            let Some(now) = changed(&path).filter(|now| Some(*now) != file.changed) else {
                continue;
            };
            let is_known = is_known_whole(&path);
            // A frame that has a command to itself is done only when that says so.
            let is_whole =
                is_known.as_ref().is_ok_and(|it| *it || later >= Some(now)) && job.chunk > 1;
            if is_whole { &mut written.whole } else { &mut written.doubtful }.insert(0, file.frame);
            later = later.max(is_known.is_ok().then_some(now));
        }
        written
    }
}

fn changed(path: &Path) -> Option<SystemTime> {
    // Opening the folder makes NFS forget that the file was not there.
    let _ = path.parent().map(fs::read_dir);
    fs::metadata(path).and_then(|file| file.modified()).ok()
}

/// `Ok(false)` if the file cannot show whether it is whole. An error says why it is not.
pub(super) fn is_known_whole(path: &Path) -> Result<bool, String> {
    let found = fs::metadata(path).map_err(|cause| cause.to_string())?;
    if !found.is_file() {
        return Ok(false);
    }
    if found.len() == 0 {
        return Err("it is empty".into());
    }
    match has_its_ending(path, found.len()) {
        Ok(Some(false)) => Err("it is cut short".into()),
        ending => Ok(ending.is_ok_and(|ending| ending.is_some())),
    }
}

/// `None` for a format that is not known.
fn has_its_ending(path: &Path, length: u64) -> io::Result<Option<bool>> {
    let (mut file, mut head, mut tail) = (File::open(path)?, Vec::new(), Vec::new());
    file.by_ref().take(8).read_to_end(&mut head)?;
    let Some((_, end)) = FORMATS.iter().find(|(start, _)| head.starts_with(start)) else {
        return Ok(None);
    };
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(Some(tail.windows(end.len()).any(|bytes| bytes == *end)))
}

fn set_aside(path: &Path, job: &Job) -> io::Result<()> {
    // The stub may have rights that the job's user has not.
    if !job.is_own() && !crate::platform::belongs_to(&path.symlink_metadata()?, &job.user) {
        return Err(io::Error::other(format!("it is not {}'s", job.user)));
    }
    fs::rename(path, path.with_added_extension("partial"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PNG: &[u8] = b"\x89PNG\r\n\x1a\n pixels IEND\xaeB`\x82";

    /// What is made of these files, as frames 1 and on of a command that failed.
    fn after_failure(chunk: &str, files: &[&[u8]]) -> (Vec<i32>, Vec<i32>) {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("#IFRAME#");
        let job =
            Job::from_flags(&["--chunk", chunk, "--output", output.to_str().unwrap(), "--", "x"]);
        let before = Outputs::before(&job, (1..=4).map(|frame| (frame, false)));
        (1..)
            .zip(files)
            .for_each(|(n, data)| fs::write(job.output_path(n).unwrap(), data).unwrap());
        let Written { whole, doubtful, .. } = before.after_failure(&job);
        (whole, doubtful)
    }

    #[test]
    fn a_file_is_whole_if_it_shows_that_or_a_later_one_was_written() {
        assert_eq!(after_failure("4", &[PNG, PNG]), (vec![1, 2], vec![]));
        assert_eq!(after_failure("4", &[PNG, b""]), (vec![1], vec![2]));
        assert_eq!(after_failure("4", &[b"exr", b"exr", b"ex"]), (vec![1, 2], vec![3]));
        assert_eq!(after_failure("4", &[b"ex", b""]), (vec![], vec![1, 2]));
        assert_eq!(after_failure("1", &[PNG]), (vec![], vec![1]));
    }

    #[test]
    fn an_image_that_is_cut_anywhere_is_not_whole() {
        for image in [PNG, b"\xff\xd8\xff\xe0 pixels \xff\xd9"] {
            assert_eq!(after_failure("4", &[image]).0, [1]);
            for length in 0..image.len() {
                assert_eq!(after_failure("4", &[&image[..length]]), (vec![], vec![1]));
            }
        }
    }
}
