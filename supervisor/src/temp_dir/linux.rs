//! Making a temporary directory for another user, and removing whatever they have put in it.
//!
//! `std::fs::remove_dir_all` would empty a share that is mounted inside, and gives up on a read-only
//! or a very deep folder.

use std::{
    ffi::{CStr, CString},
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown},
    },
    path::Path,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, chmodat, fchmod, fstat, open, openat, renameat, unlinkat},
    io::Errno,
    process::geteuid,
};

use super::OWNER_FILE;
use crate::Account;

pub(crate) const VARIABLES: [&str; 1] = ["TMPDIR"];

/// Each level takes a descriptor and some stack. A deeper folder is moved to the top instead.
const MAX_DEPTH: usize = 32;
const OPEN_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(super) fn create(outer: &Path, inner: &Path, owner: &Account) -> io::Result<()> {
    for folder in [outer, inner] {
        DirBuilder::new().mode(0o700).create(folder)?;
    }
    if owner.credentials().is_some() {
        lchown(inner, Some(owner.uid), Some(owner.gid))?;
        fs::set_permissions(outer, Permissions::from_mode(0o711))?;
    }
    Ok(())
}

pub(super) fn write_private(path: &Path, text: &str) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}

pub(super) fn is_public(file: &Metadata) -> bool {
    file.mode() & 0o004 != 0
}

/// Whether it is a plain file of the folder's owner, with no other name.
pub(super) fn is_made_in(file: &Metadata, folder: &Metadata) -> bool {
    file.is_file() && file.nlink() == 1 && (file.uid(), file.dev()) == (folder.uid(), folder.dev())
}

pub(super) fn remove(outer: &Path) -> io::Result<()> {
    let top = open(outer, OPEN_FOLDER, Mode::empty())?;
    if fstat(&top)?.st_uid != geteuid().as_raw() {
        return Err(io::Error::other("another user made it"));
    }
    // A mount point answers EBUSY before the kernel looks whether it is empty.
    match fs::remove_dir(outer) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
        done => return done,
    }
    // Shuts out whatever else its user may be running.
    fchmod(&top, Mode::RWXU)?;
    loop {
        let mut removal = Removal { top: top.as_fd(), has_moved_a_folder: false, error: None };
        removal.empty(&top, 0)?;
        if !removal.has_moved_a_folder {
            removal.error.map_or(Ok(()), Err)?;
            // Last, so that a later sweep still knows whose the rest is.
            let _ = unlinkat(&top, OWNER_FILE, AtFlags::empty());
            return fs::remove_dir(outer);
        }
    }
}

/// One pass over the directory.
struct Removal<'a> {
    top: BorrowedFd<'a>,
    has_moved_a_folder: bool,
    /// The first. Whatever else can be removed still is.
    error: Option<Errno>,
}

impl Removal<'_> {
    fn empty(&mut self, folder: &OwnedFd, depth: usize) -> Result<(), Errno> {
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            let is_owner_file = depth == 0 && entry.file_name().to_str() == Ok(OWNER_FILE);
            if is_owner_file || [c".", c".."].contains(&entry.file_name()) {
                continue;
            }
            match self.remove_entry(folder, entry.file_name(), depth) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => self.error = self.error.or(Some(error)),
            }
        }
        Ok(())
    }

    fn remove_entry(&mut self, parent: &OwnedFd, name: &CStr, depth: usize) -> Result<(), Errno> {
        match unlinkat(parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            done => return done,
        }
        match unlinkat(parent, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => {}
            done => return done,
        }
        // This follows a link, but root has no need of it, and anybody else only their own rights.
        if !geteuid().is_root() {
            chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
        }
        if depth == MAX_DEPTH {
            let new_name = CString::new(fastrand::u64(..).to_string()).unwrap_or_default();
            renameat(parent, name, self.top, new_name)?;
            self.has_moved_a_folder = true;
            return Ok(());
        }
        self.empty(&openat(parent, name, OPEN_FOLDER, Mode::empty())?, depth + 1)?;
        unlinkat(parent, name, AtFlags::REMOVEDIR)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::mkdirat;

    use super::*;

    #[test]
    fn deep_and_read_only_folders_go_and_what_a_link_leads_to_stays() {
        let folder = tempfile::tempdir().unwrap();
        let [outer, kept] = ["outer", "kept"].map(|name| folder.path().join(name));
        let inner = outer.join("tmp");
        create(&outer, &inner, &Account::current()).unwrap();
        fs::create_dir(&kept).unwrap();
        fs::write(kept.join("file"), "").unwrap();
        symlink(&kept, inner.join("link")).unwrap();
        let mut level = open(&inner, OPEN_FOLDER, Mode::empty()).unwrap();
        for _ in 0..3000 {
            mkdirat(&level, "deeper", Mode::RWXU).unwrap();
            fchmod(&level, Mode::RUSR | Mode::XUSR).unwrap();
            level = openat(&level, "deeper", OPEN_FOLDER, Mode::empty()).unwrap();
        }

        remove(&outer).unwrap();
        assert!(!outer.exists() && kept.join("file").exists());

        symlink(&kept, &outer).unwrap();
        assert!(remove(&outer).is_err() && kept.join("file").exists());
    }
}
