//! Making way for a log, and creating it.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
};

use super::{os, rotation::create_new};
use crate::LogSpec;

impl LogSpec {
    /// Creates the file as a keeper does, with the caller's rights. A [`LogSink`](crate::LogSink) can fall back on it.
    pub fn create(&self) -> io::Result<File> {
        create(self, || false)
    }
}

/// Makes a new file, and moves an old one aside. What is no plain file is never moved.
pub(super) fn create(log: &LogSpec, is_abandoned: impl Fn() -> bool) -> io::Result<File> {
    if let Some(directory) = log.path.parent() {
        let mut builder = fs::DirBuilder::new();
        // Sticky, so that users who may add logs to it cannot remove each other's.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o1777);
        builder.recursive(true).create(directory)?;
    }
    if is_abandoned() {
        return Err(ErrorKind::TimedOut.into());
    }
    match log.path.symlink_metadata() {
        Ok(found) if found.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() => return os::open_special(&log.path),
        _ => {}
    }
    match create_new(&log.path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && !is_abandoned() => {
            os::replace(log)
        }
        created => created,
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, path::Path};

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

    #[cfg(unix)]
    #[test]
    fn a_link_in_the_logs_place_is_neither_followed_nor_moved() {
        let dir = tempfile::tempdir().unwrap();
        let (spec, target) = (spec(dir.path()), dir.path().join("target"));
        fs::create_dir(dir.path().join("new")).unwrap();
        std::os::unix::fs::symlink(&target, &spec.path).unwrap();
        assert!(create(&spec, || false).unwrap_err().to_string().contains("a link"));
        assert!(!target.exists() && spec.path.is_symlink());
    }
}
