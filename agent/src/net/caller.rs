//! Who makes a call.

use std::fmt;

use framewarden_supervisor::host::LocalUser;

use super::{Peer, Rights, is_same_account};

const ID: &str = if cfg!(windows) { "SID" } else { "uid" };

/// The server puts this in the extensions of every authorized request.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(super) peer: Peer,
    pub(super) rights: Rights,
}

impl Caller {
    pub(crate) fn of<T>(request: &tonic::Request<T>) -> Self {
        let nobody = Self { peer: Peer::Anonymous, rights: Rights::None };
        request.extensions().get().cloned().unwrap_or(nobody)
    }

    pub(crate) fn has_full_rights(&self) -> bool {
        self.rights == Rights::All
    }

    /// `None` for a caller on another host.
    pub(crate) fn user_name(&self) -> Option<&str> {
        match &self.peer {
            Peer::Local(user) => user.name.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn has_agents_account(&self) -> bool {
        matches!(self.peer, Peer::Local(LocalUser { is_own_account: true, .. }))
    }

    pub(crate) fn is_user(&self, user: &str) -> bool {
        matches!(&self.peer, Peer::Local(LocalUser { name: Some(name), .. }) if is_same_account(user, name))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.peer {
            Peer::Local(LocalUser { id, name: Some(name), .. }) => {
                write!(f, "local user {name} ({ID} {id})")
            }
            Peer::Local(LocalUser { id, .. }) => write!(f, "local {ID} {id}"),
            Peer::Anonymous => f.write_str("an unidentified local caller"),
            Peer::Remote { ip, is_scheduler: true } => write!(f, "the scheduler at {ip}"),
            Peer::Remote { ip, is_scheduler: false } => write!(f, "{ip}"),
        }
    }
}
