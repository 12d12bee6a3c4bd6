//! Making way for a log, and creating it.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use nix::libc;

use crate::LogSpec;

/// Always makes a new file, so that a link left in its place is moved aside and not followed.
pub(super) fn create(log: &LogSpec, is_abandoned: impl Fn() -> bool) -> io::Result<File> {
    if let Some(directory) = log.path.parent() {
        fs::create_dir_all(directory)?;
    }
    let create = || File::options().append(true).create_new(true).open(&log.path);
    if is_abandoned() {
        return Err(ErrorKind::TimedOut.into());
    }
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !is_abandoned() => {
            log.rotate().and_then(|_| create())
        }
        created => created,
    }
}

pub(super) fn reopen(path: &Path) -> io::Result<File> {
    File::options().append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

impl LogSpec {
    /// Moves the log to the lowest free number, or the last, and returns where it now is.
    pub fn rotate(&self) -> io::Result<PathBuf> {
        let numbered = |number: u32| self.path.with_added_extension(number.to_string());
        let free = (1..self.old_logs).map(numbered).find(|path| path.symlink_metadata().is_err());
        let place = free.unwrap_or_else(|| numbered(self.old_logs.max(1)));
        fs::rename(&self.path, &place).map(|()| place)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn spec(dir: &Path) -> LogSpec {
        LogSpec { old_logs: 2, ..LogSpec::new(dir.join("new/a.rqlog")) }
    }

    #[test]
    fn old_logs_count_up_and_the_last_is_reused() {
        let dir = tempfile::tempdir().unwrap();
        for text in ["first", "second", "third", "fourth"] {
            create(&spec(dir.path()), || false).unwrap().write_all(text.as_bytes()).unwrap();
        }
        let read = |name| fs::read_to_string(dir.path().join("new").join(name)).unwrap();
        assert_eq!(["a.rqlog.1", "a.rqlog.2", "a.rqlog"].map(read), ["first", "third", "fourth"]);
        assert_eq!(fs::read_dir(dir.path().join("new")).unwrap().count(), 3);
    }

    #[test]
    fn a_link_in_the_logs_place_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let (spec, target) = (spec(dir.path()), dir.path().join("target"));
        fs::create_dir(dir.path().join("new")).unwrap();
        std::os::unix::fs::symlink(&target, &spec.path).unwrap();
        create(&spec, || false).unwrap();
        assert!(!target.exists());
    }
}
