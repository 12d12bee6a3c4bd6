//! Disk space that is reserved, so that an accepted attempt can finish its records on a full disk.
//!
//! A block is a file of zeros. Its taker renames it and writes over it, so the space is never free
//! for whatever is filling the disk. While there is room, none is touched.

use std::{
    fs::{self, File},
    io::{self, Write},
    iter,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{Subdirectory, TEMP_FILE, os};
use crate::error::{Doing, Error};

/// For its start, its cause, its outcome and the note of its report.
pub(super) const PER_ATTEMPT: usize = 4;
const SIZE: usize = 8 << 10;

/// Enough more than are wanted that a steady load neither makes nor removes any.
pub(super) fn max_kept(wanted: usize) -> usize {
    (2 * wanted).max(8 * PER_ATTEMPT)
}

/// A folder of numbered blocks. Number 0 is taken first and replaced last.
pub(super) struct ReservedSpace(PathBuf);

impl ReservedSpace {
    pub(super) fn of(state_dir: &Path) -> Self {
        Self(state_dir.join(Subdirectory::ReservedSpace.name()))
    }

    /// Whether none has been taken.
    pub(super) fn is_intact(&self) -> bool {
        self.numbered(0).exists()
    }

    /// Makes those of `numbers` that are missing.
    pub(super) fn allocate(&self, numbers: Range<usize>) -> Result<(), Error> {
        // Made elsewhere, so that nobody takes one that has no space yet.
        let temp_file = self.0.with_extension(TEMP_FILE);
        let is_missing = |path: &PathBuf| !path.metadata().is_ok_and(|s| s.len() == SIZE as u64);
        for path in numbers.rev().map(|number| self.numbered(number)).filter(is_missing) {
            let _ = fs::remove_file(&temp_file);
            os::create_record(&temp_file)
                .and_then(|mut file| file.write_all(&[0; SIZE]))
                .and_then(|()| os::rename(&temp_file, &path))
                .doing("reserve space in", &self.0)?;
        }
        Ok(())
    }

    /// Removes that one, and each that follows it.
    pub(super) fn remove_from(&self, mut number: usize) {
        while fs::remove_file(self.numbered(number)).is_ok() {
            number += 1;
        }
    }

    /// Turns a block into the file `temp_file`, holding `text`. `None` if there is none that fits.
    pub(super) fn take(&self, temp_file: &Path, text: &[u8]) -> Option<io::Result<()>> {
        if text.len() > SIZE {
            return None;
        }
        let others = fs::read_dir(&self.0).ok()?.flatten().map(|entry| entry.path());
        // Of several processes that want the same one, the rename succeeds for one.
        iter::once(self.numbered(0))
            .chain(others)
            .find(|block| fs::rename(block, temp_file).is_ok())?;
        Some(File::options().write(true).open(temp_file).and_then(|mut file| {
            file.write_all(text)?;
            file.set_len(text.len() as u64)
        }))
    }

    fn numbered(&self, number: usize) -> PathBuf {
        self.0.join(number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_is_taken_once_and_then_missed() {
        let dir = tempfile::tempdir().unwrap();
        let reserved_space = ReservedSpace::of(dir.path());
        let temp_file = dir.path().join("draft");
        fs::create_dir(&reserved_space.0).unwrap();
        reserved_space.allocate(0..2).unwrap();
        assert!(
            reserved_space.take(&temp_file, &[1; SIZE + 1]).is_none() && reserved_space.is_intact()
        );

        for text in ["first", "second"] {
            reserved_space.take(&temp_file, text.as_bytes()).unwrap().unwrap();
            assert_eq!(
                (&*fs::read_to_string(&temp_file).unwrap(), reserved_space.is_intact()),
                (text, false)
            );
        }
        assert!(reserved_space.take(&temp_file, b"third").is_none());
    }
}
