use std::{io, path::Path};

use crate::{
    Bytes,
    store::{self, open_to_inspect},
    win32::{security::Descriptor, system, token::Sid},
};

/// The size of the volume that `directory` leads to, and what this account may still use of it.
pub fn disk_space(directory: &Path) -> io::Result<(Bytes, Bytes)> {
    system::disk_space(directory)
}

/// What an account may do in a directory that [`reserve_directory`] has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Read and run.
    Read,
    /// Anything.
    Full,
}

/// Makes a directory, or takes one that administrators own, and shuts out everybody but them, the
/// system and `account`, which is a name or a SID.
pub fn reserve_directory(path: &Path, account: Option<(&str, Access)>) -> io::Result<()> {
    let account =
        account.map(|(name, access)| Sid::by_name(name).map(|sid| (sid, access))).transpose()?;
    let rights = match &account {
        Some((sid, Access::Read)) => Descriptor::for_accounts(&[], &[sid]),
        Some((sid, Access::Full)) => Descriptor::for_accounts(&[sid], &[]),
        None => Descriptor::for_accounts(&[], &[]),
    }?;
    match rights.create_directory(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            // Any user can make a folder in ProgramData, and its owner can always let themselves in.
            store::check_owner(path, &open_to_inspect(path)?).map_err(io::Error::other)?;
            rights.apply_to(path)
        }
        created => created,
    }
}
