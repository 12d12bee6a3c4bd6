use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::windows::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::win32::{self, security::Descriptor, system::FILE_FLAG_OPEN_REPARSE_POINT};

pub(super) fn create_private(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    match Descriptor::private()?.create_directory(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        created => created,
    }
}

pub(super) fn protect(directory: &Path) -> io::Result<()> {
    Descriptor::private()?.apply_to(directory)
}

pub(super) fn open_lock(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .custom_flags(FILE_FLAG_OPEN_REPARSE_POINT)
        .open(path)
}

pub(super) fn open_record(path: &Path) -> io::Result<File> {
    win32::retry_while_in_use(|| File::open(path))
}

/// Whether [`open_record`] failed because of what is at the path. For a directory, Windows only
/// says that access is denied.
pub(super) fn is_wrong_kind_of_file(path: &Path, error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotADirectory || path.is_dir()
}

pub(super) fn create_record(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    win32::retry_while_in_use(|| fs::rename(from, to))
}

/// Without the `\\?\` before a drive's letter, which `cmd.exe` does not take.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let whole = path.canonicalize()?;
    let plain = whole.to_str().and_then(|text| text.strip_prefix(r"\\?\")).map(PathBuf::from);
    Ok(plain.filter(|plain| plain.is_absolute()).unwrap_or(whole))
}

/// NTFS journals a directory's changes, and flushing a file writes the journal.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    if path.is_dir() { Ok(()) } else { File::options().write(true).open(path)?.sync_all() }
}
