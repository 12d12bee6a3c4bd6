//! This host's own addresses: which to listen on, and which to give the scheduler.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use anyhow::{Result, bail};

use super::Address;
use crate::config::Identity;

/// Every address of this host counts, not only loopback.
pub(super) fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified() || interface_addresses().contains(&ip)
}

/// Loopback, unless a scheduler has to reach us from elsewhere.
pub(crate) async fn default_listen(schedulers: &[Address], port: u16) -> SocketAddr {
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
pub(crate) fn from_this_host(listening: SocketAddr) -> SocketAddr {
    match listening.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listening.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listening.port()).into(),
        _ => listening,
    }
}

/// A name for this host that leads to `listening`.
pub(crate) async fn reported_name(
    identity: &Identity,
    listening: SocketAddr,
    schedulers: &[Address],
) -> Result<String> {
    match identity.hostname.as_deref() {
        Some(name) => check_name(name, listening).await.map(|()| name.into()),
        None if listening.ip().is_unspecified() => {
            Ok(address_facing(schedulers, listening).await.to_string())
        }
        None => Ok(listening.ip().to_string()),
    }
}

async fn check_name(name: &str, listening: SocketAddr) -> Result<()> {
    let Ok(address) = Address::new(name, listening.port()) else {
        bail!("hostname {name:?} is neither a host name nor an IP address");
    };
    let Ok(found) = address.resolve().await else {
        tracing::warn!(
            "hostname {name} does not resolve here; the scheduler must be able to dial it"
        );
        return Ok(());
    };
    let ips: Vec<_> = found.iter().map(SocketAddr::ip).collect();
    if !listening.ip().is_unspecified() && !ips.contains(&listening.ip()) {
        bail!(
            "hostname {name} leads to {ips:?}, but the agent listens on {listening}, so the \
             scheduler could not reach it; change `listen`, or leave `hostname` unset"
        );
    }
    if !ips.iter().copied().any(is_local) {
        tracing::warn!("hostname {name} leads to {ips:?}, which must forward to {listening}");
    }
    Ok(())
}

/// The address that packets to the first reachable scheduler would come from.
async fn address_facing(schedulers: &[Address], listening: SocketAddr) -> IpAddr {
    let is_heard = |ip: &IpAddr| ip.is_ipv4() || listening.is_ipv6();
    let mut sources = Vec::new();
    for scheduler in schedulers {
        let found = scheduler.resolve().await.unwrap_or_default();
        sources.extend(found.into_iter().filter_map(source_towards).filter(is_heard));
    }
    // A scheduler on this host can dial any of our addresses; the others cannot dial loopback.
    if let Some(ip) = sources.iter().min_by_key(|ip| ip.is_loopback()) {
        return *ip;
    }
    let outward = interface_addresses().into_iter().find(|ip| ip.is_ipv4() && !ip.is_loopback());
    outward.unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Connecting a UDP socket looks up the route and sends nothing.
fn source_towards(target: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(target).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

fn interface_addresses() -> Vec<IpAddr> {
    if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect()
}
