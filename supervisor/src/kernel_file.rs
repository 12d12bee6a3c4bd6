//! Reading the small text files of `/proc` and cgroupfs.

use std::{
    cell::Cell,
    collections::HashMap,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use nix::libc;

use crate::{Bytes, Error, error::Doing};

thread_local! {
    /// The latest read that failed, for [`checked`].
    static FAILURE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Runs `reads`, and fails if one of the kernel's files could not be read meanwhile, as for want of
/// a descriptor. By itself such a read looks like one of a process or a cgroup that is gone.
pub fn checked<T>(reads: impl FnOnce() -> T) -> Result<T, Error> {
    let earlier = FAILURE.take();
    let result = reads();
    FAILURE.replace(earlier).map_or(Ok(result), Err)
}

/// `None` for what is absent, and for a failure, which the enclosing [`checked`] then returns.
pub(crate) fn noting<T>(read: io::Result<T>, path: &Path) -> Option<T> {
    unless_absent(read, path).unwrap_or_else(|error| {
        FAILURE.set(Some(error));
        None
    })
}

/// Absent is a process or a cgroup that has gone, or a feature that is off or hidden from us.
fn unless_absent<T>(read: io::Result<T>, path: &Path) -> Result<Option<T>, Error> {
    use libc::{EACCES, ENODEV, ENOENT, EOPNOTSUPP, EPERM, ESRCH};
    match read.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(ENOENT | ESRCH | ENODEV | EOPNOTSUPP | EACCES | EPERM)) => Ok(None),
        _ => read.map(Some).doing("read", path),
    }
}

/// Files that stay open, so that reading them again takes no free descriptor.
#[derive(Default)]
pub(crate) struct OpenFiles(HashMap<PathBuf, Option<File>>);

impl OpenFiles {
    /// `None` if it is absent. After an error the file is opened anew.
    pub(crate) fn read(&mut self, path: &Path) -> Result<Option<KernelFile>, Error> {
        let (path, file) = match self.0.remove_entry(path) {
            Some(kept) => kept,
            // It may yet appear, and asking takes no descriptor.
            None if unless_absent(fs::metadata(path), path)?.is_none() => return Ok(None),
            None => (path.into(), unless_absent(File::open(path), path)?),
        };
        let read = file.as_ref().map(|file| unless_absent(KernelFile::of(file), &path));
        let text = read.transpose()?.flatten();
        self.0.insert(path, file);
        Ok(text)
    }

    /// The same, for a file that must be there and have a line for `key`.
    pub(crate) fn require(&mut self, path: &Path, key: &str) -> Result<KernelFile, Error> {
        let file = self.read(path)?;
        let why = if file.is_some() { format!("it has no {key}") } else { "it is gone".into() };
        let whole = file.filter(|file| file.number(key).is_some()).ok_or_else(|| {
            self.0.remove(path);
            io::Error::other(why)
        });
        whole.doing("read", path)
    }

    /// A file that holds one amount. `None` if it is absent, or says `max`.
    pub(crate) fn amount(&mut self, path: &Path) -> Result<Option<Bytes>, Error> {
        let file = self.read(path)?.filter(|file| file.0.trim() != "max");
        let parse = |file: KernelFile| file.value().map(Bytes).ok_or(ErrorKind::InvalidData);
        file.map(parse).transpose().doing("read", path)
    }
}

/// A file of `key value` or `Key: value kB` lines.
///
/// procfs has parsers for some of these, but they reject a process whose name is not UTF-8, and
/// the kernel cuts names mid-character.
pub(crate) struct KernelFile(String);

impl KernelFile {
    /// `None` when the process, cgroup or feature is absent. Whatever is decided from that belongs
    /// within [`checked`].
    pub(crate) fn read(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        noting(File::open(path).and_then(|file| Self::of(&file)), path)
    }

    fn of(file: &File) -> io::Result<Self> {
        let (mut bytes, mut piece) = (Vec::new(), [0; 4096]);
        while let length @ 1.. = file.read_at(&mut piece, bytes.len() as u64)? {
            bytes.extend_from_slice(&piece[..length]);
        }
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self(String::from_utf8(bytes).unwrap_or_else(|odd| lossy(odd.as_bytes()))))
    }

    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.lines()
    }

    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    /// The value of a file that holds one number. `max` is `None`.
    pub(crate) fn value<T: FromStr>(&self) -> Option<T> {
        self.0.trim().parse().ok()
    }

    pub(crate) fn word(&self, key: &str) -> Option<&str> {
        self.0.lines().find_map(|line| {
            line.strip_prefix(key)?.strip_prefix([' ', ':'])?.split_ascii_whitespace().next()
        })
    }

    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.word(key)?.parse().ok()
    }

    /// The sum of some lines that count bytes. Missing ones count nothing.
    pub(crate) fn bytes(&self, keys: &[&str]) -> Bytes {
        keys.iter().filter_map(|key| self.number(key)).map(Bytes).sum()
    }

    /// The sum of some lines that count KiB. Missing ones count nothing.
    pub(crate) fn kib(&self, keys: &[&str]) -> Bytes {
        self.bytes(keys) * 1024
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_key_matches_whole() {
        let file =
            KernelFile("oom_kill_disable 0\noom_kill 3\nPss_Anon:\t 8 kB\nPss: 12 kB".into());
        assert_eq!(file.number("oom_kill"), Some(3));
        assert_eq!(file.number("oom"), None);
        assert_eq!(file.kib(&["Pss", "Pss_Shmem"]), Bytes::from_kib(12));
    }

    #[test]
    fn a_failed_read_is_an_error_and_an_absent_file_is_none() {
        let is_found = |path| checked(|| KernelFile::read(path).is_some());
        assert!(is_found("/proc/meminfo").unwrap());
        assert!(!is_found("/proc/0/stat").unwrap());
        assert!(is_found("/proc").unwrap_err().to_string().starts_with("cannot read /proc: "));
    }

    #[test]
    fn a_file_stays_open_until_it_fails_and_is_then_opened_anew() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut files) = (dir.path().join("file"), OpenFiles::default());
        assert!(files.read(&path).unwrap().is_none());
        fs::write(&path, "total 1").unwrap();
        let first = File::options().write(true).open(&path).unwrap();
        let mut total = || files.require(&path, "total").map(|file| file.number("total"));
        assert_eq!(total().unwrap(), Some(1));

        fs::remove_file(&path).unwrap();
        fs::write(&path, "total 2").unwrap();
        assert_eq!(total().unwrap(), Some(1));
        first.set_len(0).unwrap();
        assert!(total().unwrap_err().to_string().ends_with("it has no total"));
        assert_eq!(total().unwrap(), Some(2));
        assert!(files.amount(&path).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_number_is_found_among_any_other_lines(noise in "(key_|ke|[é: \t\n0-9]){0,20}", number: u64) {
            let file = KernelFile(format!("{noise}\nkey:\t{number} kB\n{noise}"));
            prop_assert_eq!(file.number("key"), Some(number));
            prop_assert_eq!(file.kib(&["key", "key"]), Bytes(number.saturating_mul(2048)));
        }
    }
}
