use std::{env, fs::File, io, os::windows::fs::OpenOptionsExt, path::Path};

use super::Account;
use crate::{
    RunAs,
    error::{Doing, Error},
    win32::{
        self,
        codes::ERROR_NONE_MAPPED,
        security,
        sid::Sid,
        system::{FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT},
        token::Token,
    },
};

impl Account {
    /// Looks a user up by name. This may wait on a domain controller.
    pub fn by_name(name: &str) -> io::Result<Option<Self>> {
        match Sid::by_name(name) {
            Err(error) if win32::has_code(&error, &[ERROR_NONE_MAPPED]) => Ok(None),
            found => Ok(Some(Self::named(name.into(), found?.relative_id()))),
        }
    }

    /// This process's own account.
    pub fn current() -> Self {
        let sid = Token::current().and_then(|token| token.user()).ok();
        let name = sid.as_ref().map(|sid| sid.name().map_or(sid.to_string(), |(_, name)| name));
        let variable = |name| env::var_os(name).unwrap_or_default().into();
        Self {
            home: variable("USERPROFILE"),
            shell: variable("ComSpec"),
            ..Self::named(name.unwrap_or_default(), sid.map_or(u32::MAX, |sid| sid.relative_id()))
        }
    }

    /// Whether it is this process's account, and that is the system's or an elevated administrator's.
    pub fn is_root(&self) -> bool {
        *self == Self::current() && Token::current().is_ok_and(|token| token.is_system_or_admin())
    }

    pub(crate) fn resolve(run_as: &RunAs) -> Result<Self, String> {
        match run_as {
            RunAs::Supervisor => Ok(Self::current()),
            RunAs::User { name, .. } => Err(format!(
                "Windows cannot become {name:?} without their password; run frames as the agent"
            )),
        }
    }

    /// Every thread has this account's rights already.
    pub(crate) fn act_for_thread(&self) -> io::Result<()> {
        Ok(())
    }

    fn named(name: String, uid: u32) -> Self {
        Self { name, uid, gid: 0, groups: Vec::new(), home: "".into(), shell: "".into() }
    }
}

/// What an elevated administrator makes belongs to all of them.
pub(crate) fn check_owner(path: &Path, file: &File) -> Result<(), Error> {
    let owner = security::owner(file).doing("inspect", path)?;
    if owner.is_system_or_admin()
        || Token::current().and_then(|own| own.user()).is_ok_and(|own| own == owner)
    {
        return Ok(());
    }
    let owner =
        owner.name().map_or(owner.to_string(), |(domain, name)| format!(r"{domain}\{name}"));
    Err(Error::Foreign { path: path.to_owned(), owner })
}

pub(crate) fn open_to_inspect(path: &Path) -> io::Result<File> {
    let flags = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;
    File::options().read(true).custom_flags(flags).open(path)
}
