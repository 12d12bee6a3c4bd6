//! The compact records of finished attempts, in numbered files that are only ever added to.
//!
//! A record has a zero on both sides, and none within. So one that a crash or a full disk has cut
//! short is passed over, and costs no other.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use framewarden_supervisor::Bytes;

use crate::model::Record;

/// A reader holds one file in memory, and the oldest file is removed whole.
const MAX_FILE_SIZE: Bytes = Bytes::from_mib(4);
const MIN_FILES: u64 = 8;

#[derive(Clone)]
pub struct UsageLog {
    dir: PathBuf,
}

impl UsageLog {
    pub fn within(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("usage") }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Removes the oldest records, so that all stay within `limit`. One call may run at a time.
    pub fn append<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
        limit: Bytes,
    ) -> io::Result<()> {
        let file_size = MAX_FILE_SIZE.min(limit / MIN_FILES);
        let mut batch = Vec::new();
        for record in records {
            let framed = record.encode().map_err(io::Error::other)?;
            if Bytes((batch.len() + framed.len()) as u64) >= file_size {
                self.write(&std::mem::take(&mut batch), file_size, limit)?;
            }
            batch.push(0);
            batch.extend(framed);
        }
        self.write(&batch, file_size, limit)
    }

    fn write(&self, bytes: &[u8], file_size: Bytes, limit: Bytes) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let numbers = self.newest_first()?;
        let has_room = |number: &u64| {
            self.path(*number).is_file()
                && self.size_of(*number) + Bytes(bytes.len() as u64) <= file_size
        };
        let number = match numbers.first().copied() {
            Some(newest) if has_room(&newest) => newest,
            newest => {
                fs::create_dir_all(&self.dir)?;
                self.trim(&numbers, limit - file_size)?;
                newest.unwrap_or(0).saturating_add(1)
            }
        };
        File::options().append(true).create(true).open(self.path(number))?.write_all(bytes)
    }

    /// Newest first, until `visit` breaks off.
    pub fn read(&self, mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>) -> io::Result<()> {
        for number in self.newest_first()? {
            let path = self.path(number);
            // Opening a pipe would wait for ever.
            if !path.is_file() {
                continue;
            }
            let mut bytes = match fs::read(&path) {
                Ok(bytes) => bytes,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                // No descriptor is free, or the whole disk has failed.
                Err(cause) if self.newest_first().is_err() => return Err(cause),
                Err(cause) => {
                    tracing::warn!(
                        "cannot read {}: {cause}; leaving its frames out",
                        path.display()
                    );
                    continue;
                }
            };
            while !bytes.is_empty() {
                let start = memchr::memrchr(0, &bytes).map_or(0, |zero| zero + 1);
                if let Some(record) = Record::decode(&mut bytes[start..])
                    && visit(&record).is_break()
                {
                    return Ok(());
                }
                bytes.truncate(start.saturating_sub(1));
            }
        }
        Ok(())
    }

    fn trim(&self, newest_first: &[u64], limit: Bytes) -> io::Result<()> {
        let mut total = Bytes::ZERO;
        for number in newest_first {
            total = total + self.size_of(*number);
            if total > limit && self.path(*number).is_file() {
                fs::remove_file(self.path(*number))?;
            }
        }
        Ok(())
    }

    fn newest_first(&self) -> io::Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let number = |entry: &fs::DirEntry| entry.file_name().to_str()?.parse::<u64>().ok();
        let mut numbers: Vec<_> = entries.iter().filter_map(number).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        Ok(numbers)
    }

    fn size_of(&self, number: u64) -> Bytes {
        Bytes(self.path(number).metadata().map_or(0, |file| file.len()))
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Bytes = Bytes::from_kib(8);

    fn ends(log: &UsageLog) -> Vec<i64> {
        let mut ends = Vec::new();
        let visit = |record: &Record<'_>| {
            ends.push(record.ended);
            ControlFlow::Continue(())
        };
        log.read(visit).unwrap();
        ends
    }

    fn ended_at(ended: i64) -> Record<'static> {
        Record { ended, job_name: "job", peak_scratch: Some(Bytes(1 << 30)), ..Record::default() }
    }

    #[test]
    fn the_newest_records_are_kept_within_the_limit() {
        let state = tempfile::tempdir().unwrap();
        let log = UsageLog::within(state.path());
        for ended in 0..1000 {
            log.append([ended_at(ended)], LIMIT).unwrap();
            let size: Bytes = log.newest_first().unwrap().iter().map(|n| log.size_of(*n)).sum();
            assert!(size <= LIMIT && (ended < 500 || size > LIMIT / 4 * 3), "{size} at {ended}");
        }
        let kept = ends(&log);
        assert!(kept.iter().copied().eq((0..1000).rev().take(kept.len())));
    }

    #[test]
    fn a_record_that_is_cut_anywhere_costs_no_other() {
        let state = tempfile::tempdir().unwrap();
        let log = UsageLog::within(state.path());
        log.append([ended_at(1)], LIMIT).unwrap();
        let whole = fs::read(log.path(1)).unwrap();
        for length in 0..whole.len() - 1 {
            fs::write(log.path(1), [&whole[..], &whole[..length]].concat()).unwrap();
            log.append([ended_at(2)], LIMIT).unwrap();
            assert_eq!(ends(&log), [2, 1], "{length}");
        }
    }

    #[test]
    fn a_file_that_cannot_be_read_costs_no_other() {
        let state = tempfile::tempdir().unwrap();
        let log = UsageLog::within(state.path());
        log.append([ended_at(1)], Bytes::from_mib(1)).unwrap();
        fs::create_dir(log.path(2)).unwrap();
        // A read at its start fails as one of a bad sector does.
        #[cfg(unix)]
        std::os::unix::fs::symlink("/proc/self/mem", log.path(0)).unwrap();
        log.append([ended_at(2)], Bytes::from_mib(1)).unwrap();
        assert_eq!(ends(&log), [2, 1]);
        log.append((3..1000).map(ended_at), LIMIT).unwrap();
        assert_eq!(ends(&log)[..2], [999, 998]);
        assert!(ends(&log).len() < 500);
    }
}
