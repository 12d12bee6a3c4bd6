use std::net::SocketAddr;

use super::LocalUser;
use crate::win32::{
    process::Handle,
    sid::Sid,
    tcp,
    token::{self, Token},
};

impl LocalUser {
    /// This process's own. It may wait on a directory server.
    pub fn own() -> Self {
        let sid = Token::current().and_then(|own| own.user());
        Self::own_with(
            sid.map(|sid| sid.to_string()).unwrap_or_default(),
            crate::Account::current().name,
        )
    }

    /// Who connected `from` with `to`, as the kernel knows them, and a lookup that adds the names.
    /// Only that may wait on a domain controller. An unprivileged process can identify only its own
    /// account's, and those that called [`show_own`](Self::show_own).
    pub fn behind(from: SocketAddr, to: SocketAddr) -> Option<(Self, impl FnOnce() -> Self)> {
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let connection = tcp::established().into_iter().find(|connection| {
            plain(connection.local) == plain(from) && plain(connection.remote) == plain(to)
        })?;
        let process = Handle::open_to_identify(connection.pid).ok()?;
        if predates(connection.created, process.times().created) {
            return None;
        }
        let token = Token::of(&process).ok()?;
        let user = token.user().ok()?;
        let own = Token::current().ok()?;
        let is_own_account = own.user().is_ok_and(|own| own == user);
        let name = |sid: &Sid| sid.name().ok().map(|(domain, name)| format!(r"{domain}\{name}"));
        // A service's frames have its account, and not its elevation.
        let is_below = own.is_elevated() && !token.is_elevated();
        let is_privileged = !is_below && (is_own_account || token.is_system_or_admin());
        let unnamed =
            Self { id: user.to_string(), is_privileged, is_own_account, ..Self::default() };
        let groups = token.groups().unwrap_or_default();
        Some((unnamed.clone(), move || Self {
            name: name(&user),
            groups: groups.iter().filter_map(name).collect(),
            ..unnamed
        }))
    }

    /// Lets an unprivileged process find this one's account. If that fails, it is only anonymous.
    pub fn show_own() {
        let _ = token::show_own_account();
    }
}

/// Whether a socket has outlived its maker, whose id this process has by now. The two times may come
/// from clocks of different resolutions, and that of a socket is zero if it is not known.
fn predates(socket: u64, process: u64) -> bool {
    const SECOND: u64 = 10_000_000;
    (1..process.saturating_sub(SECOND)).contains(&socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_from_the_same_clock_tick_as_its_process_is_its_own() {
        let process = 1_000_000_000;
        let sockets = [0, process - 156_250, process + 1, process - 20_000_000];
        assert_eq!(sockets.map(|socket| predates(socket, process)), [false, false, false, true]);
    }
}
