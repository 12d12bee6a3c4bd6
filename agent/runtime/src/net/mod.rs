//! Addresses, certificates, and who may call.

mod access;
mod address;
pub mod interfaces;
mod tls;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub use access::{Allowed, Peer, Rights, is_same_account};
pub use address::{Address, canonical_name, lookup};
pub use interfaces::Family;
pub use tls::{ClientFiles, ClientTls, Tls, crypto};

/// Whether `ip` is any address of this host, and not only loopback.
pub fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified() || interfaces::all().iter().any(|own| own.ip() == ip)
}

/// Loopback, unless a scheduler has to reach us from elsewhere.
pub async fn default_listen(schedulers: &[Address], port: u16) -> SocketAddr {
    let mut ip = IpAddr::from(Ipv4Addr::LOCALHOST);
    for scheduler in schedulers {
        match scheduler.resolve().await {
            Ok(found) if found.iter().all(|address| is_local(address.ip())) => {}
            Ok(found) if found.iter().all(SocketAddr::is_ipv6) => {
                return (Ipv6Addr::UNSPECIFIED, port).into();
            }
            // A name that does not resolve yet is hardly this host's.
            _ => ip = Ipv4Addr::UNSPECIFIED.into(),
        }
    }
    (ip, port).into()
}

/// Where a process on this host reaches a listener.
pub fn from_this_host(listening: SocketAddr) -> SocketAddr {
    match listening.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listening.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listening.port()).into(),
        _ => listening,
    }
}
