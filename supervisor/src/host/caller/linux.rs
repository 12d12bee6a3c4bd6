use std::net::SocketAddr;

use nix::unistd::{Gid, Group, Uid, User};
use procfs::net::{self, TcpState};

use super::LocalUser;
use crate::Account;

impl LocalUser {
    /// Who connected `from` with `to`, as the kernel knows them, and a lookup that adds the names.
    /// Only that may wait on a directory server.
    pub fn behind(from: SocketAddr, to: SocketAddr) -> Option<(Self, impl FnOnce() -> Self)> {
        let uid = tcp_socket_owner(from, to)?;
        let is_own_account = uid == Uid::effective().as_raw();
        let is_privileged = is_own_account || uid == 0;
        let user = Self { id: uid.to_string(), is_privileged, is_own_account, ..Self::default() };
        Some((user.clone(), move || {
            let account = (!is_privileged).then(|| Account::by_uid(uid).ok()?).flatten();
            let gids = account.iter().flat_map(|account| &account.groups);
            let groups = gids.filter_map(|gid| Group::from_gid(Gid::from_raw(*gid)).ok().flatten());
            let groups = groups.map(|group| group.name).collect();
            let name = account
                .map(|account| account.name)
                .or_else(|| Some(User::from_uid(uid.into()).ok()??.name));
            Self { name, groups, ..user }
        }))
    }

    /// This process's own. It may wait on a directory server.
    pub fn own() -> Self {
        let Account { name, uid, .. } = Account::current();
        Self::own_with(uid.to_string(), name)
    }

    /// Lets an unprivileged process find this one's account. Linux tells anybody.
    pub fn show_own() {}
}

/// The uid that opened the TCP socket on this host that connects `from` with `to`.
pub fn tcp_socket_owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    // The kernel's list can skip an entry when others change under it.
    let tables = [net::tcp, net::tcp6].into_iter().cycle().take(6);
    let socket = tables.flat_map(|table| table().unwrap_or_default()).find(|socket| {
        plain(socket.local_address) == plain(from) && plain(socket.remote_address) == plain(to)
    })?;
    // A socket that its owner has closed is listed as root's.
    (socket.state == TcpState::Established && socket.inode != 0).then_some(socket.uid)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_has_an_owner_only_while_it_is_open() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let client = TcpStream::connect(to).unwrap();
        let (_accepted, from) = listener.accept().unwrap();
        assert_eq!(tcp_socket_owner(from, to), Some(nix::unistd::geteuid().as_raw()));

        client.shutdown(std::net::Shutdown::Both).unwrap();
        drop(client);
        assert_eq!(tcp_socket_owner(from, to), None);
    }
}
