//! Which sockets listen, and who is connected to them from this host.

use std::collections::HashSet;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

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

    pub(crate) fn listens(&self, socket: u64) -> bool {
        self.listening.contains(&socket)
    }

    /// The inodes at the other ends of those `sockets` that a server has accepted.
    pub(crate) fn clients(&self, sockets: &[u64]) -> Vec<u64> {
        let client = |&socket: &u64| {
            if self.accepted_unix.contains(&socket) {
                return unix_peer(socket.try_into().ok()?).map(u64::from);
            }
            let own = self.tcp.iter().find(|found| found.inode == socket)?;
            let is_listener =
                |found: &Tcp| found.local.port == own.local.port && found.remote.port == 0;
            let is_peer = |found: &&Tcp| (found.local, found.remote) == (own.remote, own.local);
            let peer = self.tcp.iter().find(is_peer)?;
            self.tcp.iter().any(is_listener).then_some(peer.inode)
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

/// `/proc` does not have this, so it takes a question as in sock_diag(7).
fn unix_peer(inode: u32) -> Option<u32> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST: u16 = 1;
    const UNIX: u8 = 1;
    const SHOW_PEER: u32 = 4;
    const PEER: u16 = 2;
    const ANY: u32 = u32::MAX;
    let question = [
        &40_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &REQUEST.to_ne_bytes(),
        &[0; 8],
        &[UNIX, 0, 0, 0],
        // The states, the socket, what to show, and a cookie.
        [ANY, inode, SHOW_PEER, ANY, ANY].map(u32::to_ne_bytes).as_flattened(),
    ]
    .concat();
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel =
        net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, &question, SendFlags::empty()).ok()?;
    // A header, the socket, and the first attribute.
    let mut answer = [0; 40];
    net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;
    let is_peer =
        answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && answer[34..36] == PEER.to_ne_bytes();
    answer.last_chunk().filter(|_| is_peer).map(|peer| u32::from_ne_bytes(*peer))
}
