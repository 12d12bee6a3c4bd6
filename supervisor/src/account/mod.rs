//! The users of this host, and whose a file is.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::path::PathBuf;

#[cfg(unix)]
pub(crate) use os::Credentials;
pub(crate) use os::{check_owner, open_to_inspect};

/// A user of this host, as the name service knows them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Account {
    /// The login name.
    pub name: String,
    /// The user id. On Windows, the last number of the SID, which is only good for display.
    pub uid: u32,
    /// The primary group. Windows has none here.
    pub gid: u32,
    /// Every group, the primary one included.
    pub groups: Vec<u32>,
    /// The home directory.
    pub home: PathBuf,
    /// The login shell.
    pub shell: PathBuf,
}
