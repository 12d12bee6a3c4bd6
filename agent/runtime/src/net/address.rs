//! Network addresses as people write them, and resolving them.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use dns_lookup::{AddrInfoHints, getaddrinfo};
use framewarden_supervisor::Lane;
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

static NAME_SERVER: Lane = Lane::new(8);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// As long as the system allows. Callers queue there while the agent adopts its frames.
const BACKLOG: u32 = i32::MAX.cast_unsigned();
/// The flag of `getaddrinfo`, which has this value on Linux and on Windows.
const AI_CANONNAME: i32 = 2;

/// A host, by name or IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Result<Self, &'static str> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if host.parse::<IpAddr>().is_err() && (host.is_empty() || !host.chars().all(is_name)) {
            return Err("expected HOST or HOST:PORT, such as cuebot, 10.0.0.5:8443 or [::1]:8443");
        }
        Ok(Self { host: host.into(), port })
    }

    /// Reads `HOST`, `HOST:PORT` and `[IPV6]:PORT`.
    pub fn parser(default_port: u16) -> impl Fn(&str) -> Result<Self, &'static str> + Clone {
        move |text| {
            let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
            let bare =
                |host: &'_ str| host.trim_start_matches('[').trim_end_matches(']').to_owned();
            match text.rsplit_once(':') {
                Some((host, port)) if bare(text).parse::<IpAddr>().is_err() => {
                    let port = port.parse().map_err(|_| "a port is a number up to 65535")?;
                    Self::new(&bare(host), port)
                }
                _ => Self::new(&bare(text), default_port),
            }
        }
    }

    /// Gives up on a name server that does not answer.
    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        if let Ok(ip) = self.host.parse() {
            return Ok(vec![SocketAddr::new(ip, self.port)]);
        }
        let name = (self.host.clone(), self.port);
        Ok(NAME_SERVER.within(LOOKUP_TIMEOUT, move || name.to_socket_addrs()).await??.collect())
    }

    pub async fn bind(&self) -> io::Result<TcpListener> {
        let mut bound = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in self.resolve().await? {
            bound = bound.or_else(|_| listen(address));
        }
        bound
    }

    pub fn host(&self) -> &str {
        &self.host
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        // So that `[::]` hears IPv4 too, which is not the default on Windows.
        SockRef::from(&socket).set_only_v6(false)?;
    }
    // For a restart while old connections linger. On Windows it would let others take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// No addresses if the name is unknown, or cannot be asked about.
pub async fn lookup(host: &str) -> Vec<IpAddr> {
    let found = Address { host: host.into(), port: 0 }.resolve().await;
    found.unwrap_or_default().iter().map(SocketAddr::ip).collect()
}

/// What the system's resolver gives as the full name of `host`, as `hostname --fqdn` asks for it.
pub async fn canonical_name(host: &str) -> io::Result<Option<String>> {
    let host = host.to_owned();
    let lookup = NAME_SERVER.within(LOOKUP_TIMEOUT, move || {
        let hints = AddrInfoHints { flags: AI_CANONNAME, ..AddrInfoHints::default() };
        let found = getaddrinfo(Some(&host), None, Some(hints))?;
        Ok(found.flatten().find_map(|address| address.canonname))
    });
    lookup.await?
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_port_is_optional_in_every_form() {
        let read = |text| Address::parser(9)(text).map(|address| address.to_string());
        for (text, full) in [
            ("cuebot", "cuebot:9"),
            (" cuebot.example:1", "cuebot.example:1"),
            ("http://127.0.0.1:1/", "127.0.0.1:1"),
            ("::1", "[::1]:9"),
            ("[::1]", "[::1]:9"),
            ("[::]:1", "[::]:1"),
        ] {
            assert_eq!(read(text).unwrap(), full);
        }
        for text in ["", ":1", "a:", "a:65536", "a b", "a/b:1", "https://a", "a:1:2"] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    /// An IPv4 address in IPv6's form is loopback's stand-in for `[::]`.
    #[tokio::test]
    async fn an_ipv6_listener_hears_ipv4() {
        let listener = Address::new("::ffff:127.0.0.1", 0).unwrap().bind().await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let caller = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let (_, from) = listener.accept().await.unwrap();
        assert_eq!(from.port(), caller.local_addr().unwrap().port());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_reads_back_as_it_is_shown(ip: IpAddr, port: u16, text in r"[\[\]:a1.é /]{0,8}") {
            let read = Address::parser(9);
            for address in read(&text).into_iter().chain([SocketAddr::new(ip, port).into()]) {
                prop_assert_eq!(read(&address.to_string()), Ok(address));
            }
        }
    }
}
