//! Giving a tree a home that it can write to, among its container's own files.

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::{PermissionsExt, fchown},
    path::{Component, Path},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
};

use crate::Account;

/// Makes `home` below the container's `root`, and gives it to `owner` with whatever the image has
/// in it. One that lies in any of the `host_mounts` is the real one, and is left as it is.
pub(super) fn provide(
    root: &File,
    host_mounts: &[&Path],
    home: &Path,
    owner: &Account,
) -> io::Result<()> {
    let mut host_mounts = host_mounts.iter().copied().chain(["/dev", "/sys"].map(Path::new));
    if host_mounts.any(|mount| home.starts_with(mount)) {
        return Ok(());
    }
    let mut folder = root.try_clone()?;
    for part in home.components().filter(|part| *part != Component::RootDir) {
        // Neither `..` nor a link in the image may lead root to the host's files.
        let Component::Normal(name) = part else { return Err(io::ErrorKind::InvalidInput.into()) };
        let is_new = match mkdirat(&folder, name, Mode::S_IRWXU) {
            Err(Errno::EEXIST) => false,
            made => made.map(|()| true)?,
        };
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        folder = openat(&folder, name, flags, Mode::empty())?.into();
        if is_new {
            folder.set_permissions(Permissions::from_mode(0o755))?;
        }
    }
    fchown(&folder, Some(owner.uid), Some(owner.gid))?;
    // Red Hat's `/root` is read-only for a root that has no capabilities.
    folder.set_permissions(Permissions::from_mode(folder.metadata()?.permissions().mode() | 0o700))
}
