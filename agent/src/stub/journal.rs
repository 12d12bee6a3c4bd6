//! Which of a job's frames have passed, kept beside its logs for `--resume`.
//!
//! Each line is a range and then `started` or `passed`, and a frame's last line counts. The word
//! comes last so that a line that a crash cut short says nothing.

use std::{
    collections::HashSet,
    env,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use uuid::Uuid;

use super::{
    Job, outputs,
    range::{FrameRange, describe},
};
use crate::platform;

pub(crate) struct Journal {
    path: PathBuf,
    to_run: String,
}

impl Journal {
    /// Takes the frames that have passed out of `job`. Returns how many those are, and of how many.
    pub(crate) fn resume(job: &mut Job) -> Result<(usize, usize)> {
        let path = path(job);
        let passed = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let has_file =
            |number| job.output_path(number).is_none_or(|at| outputs::written(&at).is_ok());
        let frames = job.frames.numbers.iter().copied();
        let done: Vec<_> =
            frames.filter(|number| passed.contains(number) && has_file(*number)).collect();
        let counts = (done.len(), job.frames.numbers.len());
        job.skip =
            (!done.is_empty()).then(|| FrameRange { text: describe(&done), numbers: done.into() });
        Ok(counts)
    }

    pub(crate) fn of(job: &Job) -> Self {
        Self { path: path(job), to_run: describe(&job.frames_to_run()) }
    }

    /// Records that the frames which are about to run have not passed. It leaves the folder for the
    /// first frame to make, with that frame's user as its owner.
    pub(crate) fn begin(&self) -> Result<()> {
        if !self.path.exists() {
            return Ok(());
        }
        let started = self.append(&format!("\n{} started\n", self.to_run))?;
        started.sync_all().with_context(|| cannot_write(&self.path))
    }

    pub(crate) fn passed(&self, frames: &str) -> Result<()> {
        self.append(&format!("{frames} passed\n")).map(drop)
    }

    fn append(&self, text: &str) -> Result<File> {
        let file = platform::open_to_append(&self.path);
        file.and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file))
            .with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot note in {} which frames pass, so --resume will not know", path.display())
}

/// Jobs are often named after their program, so the name has a hash of all that makes the images.
fn path(job: &Job) -> PathBuf {
    let text = job.command.join(" ");
    let words =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    // Shell text may take its scene from the caller's variables.
    let named: Vec<_> = words.filter_map(|name| env::var(name).ok()).collect();
    let what =
        serde_json::json!([job.command, job.directory, job.env, job.image, named]).to_string();
    let (hash, _) = Uuid::new_v5(&Uuid::NAMESPACE_OID, what.as_bytes()).as_u64_pair();
    Path::new(&job.log_dir).join(format!(".{}.{hash:016x}.frames", job.name))
}

fn read(path: &Path) -> io::Result<HashSet<i32>> {
    let mut passed = HashSet::new();
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(passed),
        file => file?,
    };
    for line in BufReader::new(file).split(b'\n') {
        let line = String::from_utf8(line?).unwrap_or_default();
        match line.rsplit_once(' ').map(|(range, word)| (range.parse::<FrameRange>(), word)) {
            Some((Ok(range), "passed")) => passed.extend(range.numbers.iter()),
            Some((Ok(range), "started")) => range.numbers.iter().for_each(|n| _ = passed.remove(n)),
            _ => {}
        }
    }
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frames_last_whole_line_counts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "1-9 started\n1-4 passed\n6\n2-3 started\n3 passed\n7 pas").unwrap();
        assert_eq!(read(file.path()).unwrap(), [1, 3, 4].into());
    }

    #[test]
    fn a_damaged_line_costs_only_itself() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"1 passed\n2\xff\xfe passed\n3 passed\n").unwrap();
        assert_eq!(read(file.path()).unwrap(), [1, 3].into());
    }
}
