//! Moving an old log out of the way.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use crate::LogSpec;

pub(super) fn create_new(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o644);
    options.append(true).create_new(true).open(path)
}

impl LogSpec {
    /// Moves the log to the lowest free number, or the last, and returns where it now is.
    pub fn rotate(&self) -> io::Result<PathBuf> {
        if !self.path.symlink_metadata()?.is_file() {
            return Err(io::Error::other("it is no plain file"));
        }
        let place = self.next_place();
        fs::rename(&self.path, &place).map(|()| place)
    }

    pub(super) fn next_place(&self) -> PathBuf {
        let numbered = |number: u32| self.path.with_added_extension(number.to_string());
        let free = (1..self.old_logs).map(numbered).find(|path| path.symlink_metadata().is_err());
        free.unwrap_or_else(|| numbered(self.old_logs.max(1)))
    }
}
