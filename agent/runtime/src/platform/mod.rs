//! What differs between operating systems. Each has the same items.

#[cfg_attr(unix, path = "linux/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

pub use os::*;

const MAX_BYTES: usize = 1 << 20;

pub fn read_small_file(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        bytes.len() <= MAX_BYTES,
        "{shown} is larger than 1 MiB, the most; is it the right file?"
    );
    Ok(bytes)
}

/// For a folder that others can write in, and so may have left a link or a FIFO in.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    in_shared_folder().append(true).open(path)
}

/// The same, for a file that is read, written anywhere, or locked.
pub fn open_to_change(path: &Path) -> io::Result<File> {
    in_shared_folder().read(true).write(true).open(path)
}

fn in_shared_folder() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK,
    );
    options.create(true);
    options
}

/// With its parents. On Windows it has the rights of the account's own folder that it is in.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
