use std::net::SocketAddr;

use procfs::net::{self, TcpState};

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
