//! Which sockets listen, and who is connected to them from this host.

use std::collections::HashSet;

use rustix::{
    net::sockopt::socket_peercred,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use super::{Process, facts::Socket};
use crate::kernel_file::KernelFile;

/// The host's TCP and Unix sockets at one moment, by inode.
#[derive(Default)]
pub(crate) struct SocketTable {
    listening: HashSet<u64>,
    /// A Unix socket that was accepted has its listener's name.
    accepted_unix: HashSet<u64>,
    tcp: Vec<Tcp>,
}

struct Tcp {
    inode: u64,
    local: Endpoint,
    remote: Endpoint,
}

/// Only the last 32 bits of the address, so that both ends agree if one speaks IPv4 through IPv6.
#[derive(Clone, Copy, PartialEq)]
struct Endpoint {
    address: u32,
    port: u16,
}

/// The other end of a connection that a process has accepted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Client {
    Socket(u64),
    Process(u32),
}

impl SocketTable {
    pub(crate) fn read() -> Self {
        let mut table = Self::default();
        for file in ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(KernelFile::read) {
            file.lines().for_each(|line| _ = table.add_tcp(line));
        }
        for file in KernelFile::read("/proc/net/unix").iter() {
            file.lines().for_each(|line| _ = table.add_unix(line));
        }
        table
    }

    pub(crate) fn listens(&self, socket: Socket) -> bool {
        self.listening.contains(&socket.inode)
    }

    /// Those whom `server` serves through its `sockets`.
    pub(crate) fn clients(&self, server: &Process, sockets: &[Socket]) -> Vec<Client> {
        let client = |socket: &Socket| {
            if self.accepted_unix.contains(&socket.inode) {
                return unix_peer(server, *socket).map(Client::Process);
            }
            let own = self.tcp.iter().find(|found| found.inode == socket.inode)?;
            let is_listener =
                |found: &Tcp| found.local.port == own.local.port && found.remote.port == 0;
            let is_peer = |found: &&Tcp| (found.local, found.remote) == (own.remote, own.local);
            let peer = self.tcp.iter().find(is_peer)?;
            self.tcp.iter().any(is_listener).then_some(Client::Socket(peer.inode))
        };
        sockets.iter().filter_map(client).collect()
    }

    fn add_tcp(&mut self, line: &str) -> Option<()> {
        const LISTEN: &str = "0A";
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let inode = inode.parse().ok()?;
        if state == LISTEN {
            self.listening.insert(inode);
        }
        self.tcp.push(Tcp { inode, local: endpoint(local)?, remote: endpoint(remote)? });
        Some(())
    }

    fn add_unix(&mut self, line: &str) -> Option<()> {
        const ACCEPTS: &str = "00010000";
        const CONNECTED: &str = "03";
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_, _, _, flags, _, state, inode, _name, ..] = fields[..] else { return None };
        if flags == ACCEPTS {
            self.listening.insert(inode.parse().ok()?);
        } else if state == CONNECTED {
            self.accepted_unix.insert(inode.parse().ok()?);
        }
        Some(())
    }
}

fn endpoint(text: &str) -> Option<Endpoint> {
    let (address, port) = text.split_once(':')?;
    let address = address.get(address.len().checked_sub(8)?..)?;
    Some(Endpoint {
        address: u32::from_str_radix(address, 16).ok()?,
        port: u16::from_str_radix(port, 16).ok()?,
    })
}

/// It takes Linux 5.6 to borrow another process's socket.
fn unix_peer(server: &Process, socket: Socket) -> Option<u32> {
    let server = pidfd_open(Pid::from_raw(server.id.pid.cast_signed())?, PidfdFlags::empty());
    let socket = pidfd_getfd(server.ok()?, socket.descriptor, PidfdGetfdFlags::empty()).ok()?;
    Some(socket_peercred(socket).ok()?.pid.as_raw_pid().cast_unsigned())
}
