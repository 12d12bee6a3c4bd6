//! The stub's state directory: a file of [`Record`]s for each job. All of it blocks.
//!
//! A record has its line break in front, so one that a crash cut short spoils no other.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use uuid::Uuid;

use super::record::Record;
use crate::platform;

const FORMAT: &str = "1\n";
/// Room for the record that ends a job.
const TAIL_BYTES: u64 = 64 << 10;
/// How long the notes on other accounts' jobs are kept after their last change.
const NOTES_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);

pub(crate) struct Store {
    folder: PathBuf,
    _lock: File,
}

/// What is to be written, by job id. `None` removes the job.
pub(super) type Batch = BTreeMap<String, Option<Vec<u8>>>;

impl Store {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let unusable =
            || format!("cannot keep jobs in {} (choose another --state-dir)", folder.display());
        // Jobs have their users' variables.
        ["jobs", "notes"]
            .iter()
            .try_for_each(|name| platform::create_private_dir(&folder.join(name)))
            .with_context(unusable)?;
        let mut lock = platform::open_to_change(&folder.join("format")).with_context(unusable)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            bail!("{}: another stub is using it", unusable());
        }
        match io::read_to_string(&lock).with_context(unusable)?.as_str() {
            "" => lock.write_all(FORMAT.as_bytes()).with_context(unusable)?,
            FORMAT => {}
            _ => bail!("{}: it is in a later release's format", unusable()),
        }
        for notes in fs::read_dir(folder.join("notes")).with_context(unusable)?.flatten() {
            let is_old = |file: fs::DirEntry| {
                let age = file.metadata().and_then(|file| file.modified()).map(|at| at.elapsed());
                matches!(age, Ok(Ok(age)) if age > NOTES_LIFETIME)
            };
            if fs::read_dir(notes.path()).is_ok_and(|files| files.flatten().all(is_old)) {
                let _ = fs::remove_dir_all(notes.path());
            }
        }
        Ok(Self { folder: folder.into(), _lock: lock })
    }

    /// Stands in for a folder of logs that the stub must not write in.
    pub(super) fn notes_for(&self, log_dir: &str) -> PathBuf {
        let name = Uuid::new_v5(&Uuid::NAMESPACE_OID, log_dir.as_bytes());
        self.folder.join("notes").join(name.to_string())
    }

    pub(super) fn path(&self, job_id: &str) -> PathBuf {
        self.folder.join("jobs").join(format!("{job_id}.jsonl"))
    }

    pub(super) fn job_ids(&self) -> io::Result<Vec<String>> {
        let id =
            |file: fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(".jsonl")?.into());
        fs::read_dir(self.folder.join("jobs"))?
            .filter_map(|file| file.map(id).transpose())
            .collect()
    }

    /// Leaves out the lines that are damaged.
    pub(super) fn records(
        &self,
        job_id: &str,
    ) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
        let lines = BufReader::new(File::open(self.path(job_id))?).split(b'\n');
        Ok(lines.filter_map(|line| line.map(|line| serde_json::from_slice(&line).ok()).transpose()))
    }

    pub(super) fn last_record(&self, job_id: &str) -> io::Result<Option<Record>> {
        let (mut file, mut tail) = (File::open(self.path(job_id))?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut tail)?;
        Ok(tail.rsplit(|byte| *byte == b'\n').next().and_then(|it| serde_json::from_slice(it).ok()))
    }

    /// After an error, `batch` has just what is still to be written.
    pub(super) fn write(&self, batch: &mut Batch) -> Result<()> {
        while let Some(job) = batch.first_entry() {
            let path = self.path(job.key());
            match job.get() {
                Some(lines) => append(&path, lines)
                    .with_context(|| format!("cannot write {}", path.display()))?,
                None => _ = fs::remove_file(path),
            }
            job.remove();
        }
        Ok(())
    }
}

pub(super) fn add(batch: &mut Batch, job_id: &str, record: &Record) {
    let lines = batch.entry(job_id.into()).or_default().get_or_insert_default();
    lines.push(b'\n');
    let _ = serde_json::to_writer(lines, record);
}

/// All or nothing, since a second try must not store a record twice.
fn append(path: &Path, lines: &[u8]) -> io::Result<()> {
    // Jobs go on even if somebody has removed the folder.
    path.parent().map(platform::create_private_dir).transpose()?;
    let mut file = platform::open_to_change(path)?;
    let length = file.seek(SeekFrom::End(0))?;
    file.write_all(lines)
        .and_then(|()| file.sync_data())
        .inspect_err(|_| _ = file.set_len(length))?;
    if let Some(folder) = path.parent().filter(|_| length == 0) {
        // Windows cannot, and does not need to.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(())
}
