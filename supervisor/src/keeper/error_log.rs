//! `keeper.log`: a keeper's standard error, from which its supervisor learns why it died.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
};

use super::worker::on_state_disk;
use crate::store::AttemptDir;

/// A keeper says nothing until it fails, but the caller's hooks may print for a whole night.
const MAX_SIZE: u64 = 64 << 10;
/// How much of the end goes into an outcome.
const MAX_TAIL: u64 = 1000;

/// Opens it to be a keeper's standard error.
pub(super) fn open(dir: &AttemptDir) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(path(dir))
}

/// As `eprintln!`, which would panic on a full disk.
pub(super) fn print(error: &impl Display) {
    let _ = writeln!(io::stderr(), "{error}");
}

/// Ends the keeper. Returning the error would close its socket first, and its supervisor could then
/// read this file before the error is in it.
pub(super) fn exit_with<T>(error: impl Display) -> T {
    print(&error);
    std::process::exit(1)
}

/// Empties it if it has grown too large.
pub(super) fn limit_size(dir: &AttemptDir) {
    // By its descriptor, since looking a path up can hang with the disk.
    #[cfg(unix)]
    let size = nix::sys::stat::fstat(io::stderr()).map_or(0, |file| file.st_size.unsigned_abs());
    #[cfg(windows)]
    let size = path(dir).metadata().map_or(0, |file| file.len());
    if size > MAX_SIZE {
        let path = path(dir);
        on_state_disk(move || File::options().write(true).truncate(true).open(path).is_ok());
    }
}

/// Discards this process's standard error from here on. Windows cannot move a directory that has
/// an open file in it.
pub(super) fn close() {
    #[cfg(unix)]
    let _ = File::create("/dev/null").map(nix::unistd::dup2_stderr);
    #[cfg(windows)]
    crate::win32::console::close_standard_error();
}

/// `what_happened` to the keeper, followed by the end of what it printed, as one line.
pub(crate) fn explain(dir: &AttemptDir, what_happened: &str) -> String {
    let tail = read_tail(dir).unwrap_or_default();
    let tail = String::from_utf8_lossy(&tail);
    let words: Vec<_> = tail.split(char::is_control).filter(|part| !part.is_empty()).collect();
    match words.join(" ") {
        said if said.is_empty() => what_happened.into(),
        said => format!("{what_happened}: {said}"),
    }
}

fn read_tail(dir: &AttemptDir) -> io::Result<Vec<u8>> {
    let mut file = File::open(path(dir))?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_TAIL)))?;
    let mut tail = Vec::new();
    file.take(MAX_TAIL).read_to_end(&mut tail)?;
    Ok(tail)
}

fn path(dir: &AttemptDir) -> PathBuf {
    dir.path().join("keeper.log")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_evidence_is_one_short_line_of_text() {
        let folder = tempfile::tempdir().unwrap();
        let dir = AttemptDir::at(folder.path().into());
        assert_eq!(explain(&dir, "it died"), "it died");

        let mut log = open(&dir).unwrap();
        log.write_all(b"\npanicked at a.rs:1:\n\x1b\xff\r\n").unwrap();
        assert_eq!(explain(&dir, "it died"), "it died: panicked at a.rs:1: \u{fffd}");

        log.write_all("x".repeat(5000).as_bytes()).unwrap();
        assert_eq!(explain(&dir, "it died"), format!("it died: {}", "x".repeat(1000)));
    }
}
