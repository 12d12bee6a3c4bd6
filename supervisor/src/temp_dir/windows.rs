//! A temporary directory on Windows, where trees run under the supervisor's own account.

use std::{fs, io, path::Path};

use crate::{Account, win32::security::Descriptor};

pub(crate) const VARIABLES: [&str; 3] = ["TEMP", "TMP", "TMPDIR"];

pub(super) fn create(outer: &Path, inner: &Path, _owner: &Account) -> io::Result<()> {
    Descriptor::private()?.create_directory(outer)?;
    fs::create_dir(inner)
}

pub(super) fn write_private(path: &Path, text: &str) -> io::Result<()> {
    fs::write(path, text)
}

/// Nothing tells a log from a secret here.
pub(super) fn is_public(_file: &fs::Metadata) -> bool {
    false
}

/// The tree has the keeper's own rights.
pub(super) fn is_made_in(file: &fs::Metadata, _folder: &fs::Metadata) -> bool {
    file.is_file()
}

/// The standard library removes a junction, and not what it leads to.
pub(super) fn remove(outer: &Path) -> io::Result<()> {
    fs::remove_dir_all(outer)
}
