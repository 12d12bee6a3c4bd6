//! The folders of an installation, and who may use them.

use std::{io, path::Path};

use crate::{
    account::{self, open_to_inspect},
    win32::{
        security::{self, Descriptor},
        sid::Sid,
    },
};

/// Fails unless `path` belongs to this account, the system or the administrators.
pub fn check_owner(path: &Path) -> io::Result<()> {
    account::check_owner(path, &open_to_inspect(path)?).map_err(io::Error::other)
}

/// Makes all administrators the owner, so that the next need not be the one who made `path`.
pub fn give_to_administrators(path: &Path) -> io::Result<()> {
    security::set_owner(path, &Sid::administrators())
}

/// `account` is a name or a SID.
pub fn is_owned_by(path: &Path, account: &str) -> io::Result<bool> {
    Ok(security::owner(&open_to_inspect(path)?)? == Sid::by_name(account)?)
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
            check_owner(path)?;
            give_to_administrators(path)?;
            rights.apply_to(path)
        }
        created => created,
    }
}
