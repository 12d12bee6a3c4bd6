//! Who is at the other end of a connection from this host.

#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

#[cfg(unix)]
pub use os::tcp_socket_owner;

/// The account of a process on this host.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LocalUser {
    /// Its uid, or its SID.
    pub id: String,
    /// Its name, if it has one. On Windows this is `DOMAIN\name`.
    pub name: Option<String>,
    /// The names of its groups, likewise. They may be left out if it is privileged, since finding
    /// them loads every directory service.
    pub groups: Vec<String>,
    /// It is root, the system or an elevated administrator, or else this process's own account.
    /// On Windows it must also be elevated if this process is.
    pub is_privileged: bool,
    /// It is this process's own account, privileged or not.
    pub is_own_account: bool,
}

impl LocalUser {
    fn own_with(id: String, name: String) -> Self {
        Self { id, name: Some(name), groups: Vec::new(), is_privileged: true, is_own_account: true }
    }
}
