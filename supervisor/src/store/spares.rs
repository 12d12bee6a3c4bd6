//! Disk space that is put by, so that an accepted attempt can finish its records on a full disk.
//!
//! A spare is a file of zeros. Its taker renames it and writes over it, so the space is never free
//! for whatever is filling the disk. While there is room, none is touched.

use std::{
    fs::{self, File},
    io::{self, Write},
    iter,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{os, record::DRAFT};
use crate::error::{Doing, Error};

/// For its start, its cause, its outcome and the note of its report.
pub(super) const PER_ATTEMPT: usize = 4;
const SIZE: usize = 8 << 10;

/// Enough more than are wanted that a steady load neither makes nor removes any.
pub(super) fn worth_keeping(wanted: usize) -> usize {
    (2 * wanted).max(8 * PER_ATTEMPT)
}

/// A folder of numbered spares. Number 0 is taken first and replaced last.
pub(super) struct Spares(pub(super) PathBuf);

impl Spares {
    /// Whether none has been taken.
    pub(super) fn is_intact(&self) -> bool {
        self.numbered(0).exists()
    }

    /// Makes those of `numbers` that are missing.
    pub(super) fn stock(&self, numbers: Range<usize>) -> Result<(), Error> {
        // Made elsewhere, so that nobody takes one that has no space yet.
        let draft = self.0.with_extension(DRAFT);
        let is_missing = |path: &PathBuf| !path.metadata().is_ok_and(|s| s.len() == SIZE as u64);
        for path in numbers.rev().map(|number| self.numbered(number)).filter(is_missing) {
            let _ = fs::remove_file(&draft);
            os::create_record(&draft)
                .and_then(|mut file| file.write_all(&[0; SIZE]))
                .and_then(|()| os::rename(&draft, &path))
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

    /// Turns a spare into the file `draft`, holding `text`. `None` if there is none that fits.
    pub(super) fn spend(&self, draft: &Path, text: &[u8]) -> Option<io::Result<()>> {
        if text.len() > SIZE {
            return None;
        }
        let others = fs::read_dir(&self.0).ok()?.flatten().map(|entry| entry.path());
        // Of several processes that want the same one, the rename succeeds for one.
        iter::once(self.numbered(0))
            .chain(others)
            .find(|spare| fs::rename(spare, draft).is_ok())?;
        Some(File::options().write(true).open(draft).and_then(|mut file| {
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
    fn each_spare_is_spent_once_and_then_missed() {
        let dir = tempfile::tempdir().unwrap();
        let (spares, draft) = (Spares(dir.path().join("spares")), dir.path().join("draft"));
        fs::create_dir(&spares.0).unwrap();
        spares.stock(0..2).unwrap();
        assert!(spares.spend(&draft, &[1; SIZE + 1]).is_none() && spares.is_intact());

        for text in ["first", "second"] {
            spares.spend(&draft, text.as_bytes()).unwrap().unwrap();
            assert_eq!((&*fs::read_to_string(&draft).unwrap(), spares.is_intact()), (text, false));
        }
        assert!(spares.spend(&draft, b"third").is_none());
    }
}
