//! The name under which the scheduler files this host, and which it dials.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    sync::Once,
};

use anyhow::{Context, Result, bail, ensure};
use sysinfo::System;

use crate::{
    config::{Identity, MAX_NAME_LENGTH, NameFrom},
    net::{Address, Family, canonical_name, interfaces, is_local, lookup},
};

pub struct Hostname {
    pub text: String,
    /// How the name was chosen.
    pub source: String,
    /// Why the scheduler might not reach the host by it.
    pub warning: Option<String>,
}

/// The name to report. An agent asks again until a scheduler has heard it, so this warns only once.
pub async fn reported_name(
    identity: &Identity,
    listening: SocketAddr,
    schedulers: &[Address],
) -> Result<String> {
    static WARNED: Once = Once::new();
    let name = Hostname::choose(identity, listening, schedulers).await?;
    if let Some(warning) = name.warning {
        WARNED.call_once(|| tracing::warn!("{warning}"));
    }
    Ok(name.text)
}

impl Hostname {
    /// A name for this host that leads to `listening`.
    pub async fn choose(
        identity: &Identity,
        listening: SocketAddr,
        schedulers: &[Address],
    ) -> Result<Self> {
        let mut name = match (&identity.hostname, identity.name_from) {
            (Some(given), _) => Self::new(given, "from `hostname`"),
            (None, NameFrom::Short) => Self::new(without_domain(&given()?), "this machine's name"),
            (None, NameFrom::Fqdn) => Self::new(with_domain().await?, "this machine's full name"),
            (None, _) => Self::by_address(identity, listening, schedulers).await?,
        };
        ensure!(
            Address::new(&name.text, listening.port()).is_ok(),
            "hostname {:?} is neither a host name nor an IP address",
            name.text
        );
        ensure!(
            name.in_cuebot().len() <= MAX_NAME_LENGTH,
            "hostname {} has more than Cuebot's {MAX_NAME_LENGTH} characters; set a shorter `hostname`",
            name.in_cuebot()
        );
        name.warning = name.check_route(listening, identity.hostname.is_some()).await?;
        Ok(name)
    }

    /// Cuebot keeps an address whole, and cuts any other name at its first dot.
    pub fn in_cuebot(&self) -> &str {
        if self.is_address() { &self.text } else { without_domain(&self.text) }
    }

    fn new(text: impl ToString, source: impl Into<String>) -> Self {
        Self { text: text.to_string(), source: source.into(), warning: None }
    }

    fn is_address(&self) -> bool {
        self.text.parse::<IpAddr>().is_ok()
    }

    async fn by_address(
        identity: &Identity,
        listening: SocketAddr,
        schedulers: &[Address],
    ) -> Result<Self> {
        let family = match identity.name_from {
            NameFrom::Ipv6 | NameFrom::LookupIpv6 if listening.is_ipv4() => bail!(
                "`name-from` asks for an IPv6 address, but the agent listens on {listening}; set \
                 `listen` to \"[::]\""
            ),
            NameFrom::Ipv6 | NameFrom::LookupIpv6 => Some(Family::V6),
            NameFrom::Lookup => Some(Family::V4),
            _ => listening.is_ipv4().then_some(Family::V4),
        };
        if let Some(interface) = &identity.interface {
            let ip = interfaces::address_of(interface, family)?;
            return Ok(Self::new(ip, format!("the address of {interface}")));
        }
        if !listening.ip().is_unspecified() {
            return Ok(Self::new(listening.ip(), "where the agent listens"));
        }
        let is_wanted = |ip: &IpAddr| family.is_none_or(|family| Family::of(*ip) == family);
        let mut targets = Vec::new();
        for scheduler in schedulers {
            targets.extend(scheduler.resolve().await.unwrap_or_default());
        }
        if matches!(identity.name_from, NameFrom::Lookup | NameFrom::LookupIpv6) {
            let own = given()?;
            // Debian lists its own name as 127.0.1.1, which only a scheduler on this host can dial.
            let is_alone = !targets.is_empty() && targets.iter().all(|at| is_local(at.ip()));
            let mut found = lookup(&own).await.into_iter().filter(is_wanted);
            if let Some(ip) = found.find(|ip| is_dialable(*ip) || is_alone && ip.is_loopback()) {
                return Ok(Self::new(ip, format!("what {own} resolves to")));
            }
        }
        let sources = targets.into_iter().filter_map(source_towards).filter(is_wanted);
        // A scheduler on this host can dial any of our addresses; the others cannot dial loopback.
        if let Some(ip) = sources.min_by_key(IpAddr::is_loopback) {
            return Ok(Self::new(
                interfaces::stable_sibling(ip),
                "the address that faces the scheduler",
            ));
        }
        let own = interfaces::stable(family).into_iter().map(|interface| interface.ip());
        let ip = own.min_by_key(IpAddr::is_loopback);
        let ip = ip.or(Some(Ipv4Addr::LOCALHOST.into()).filter(is_wanted));
        let ip = ip.context("this host has no IPv6 address; choose another `name-from`")?;
        Ok(Self::new(ip, "the first address here, since no route leads to a scheduler"))
    }

    /// Fails if the name surely leads away from `listening`, and says so if it might.
    async fn check_route(&self, listening: SocketAddr, is_given: bool) -> Result<Option<String>> {
        let name = &self.text;
        let ips = lookup(&self.text).await;
        let is_listened_on = |ip: &IpAddr| match listening.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            own => own.is_unspecified() || own == *ip,
        };
        let mismatch =
            format!("hostname {name} leads to {ips:?}, but the agent listens on {listening}");
        Ok(if ips.is_empty() {
            Some(format!(
                "hostname {name} does not resolve here; the scheduler must be able to dial it"
            ))
        } else if ips.iter().any(is_listened_on) {
            let is_elsewhere = !ips.iter().copied().any(is_local);
            is_elsewhere.then(|| {
                format!("hostname {name} leads to {ips:?}, which must forward to {listening}")
            })
        } else if listening.ip().is_unspecified() || self.may_resolve_otherwise(&ips, is_given) {
            Some(format!("{mismatch}; the scheduler must find it there"))
        } else {
            bail!(
                "{mismatch}, so the scheduler could not reach it; change `listen`, or `hostname` or \
                 `interface`"
            )
        })
    }

    /// A host often knows its own name by another address than its neighbours do.
    fn may_resolve_otherwise(&self, ips: &[IpAddr], is_given: bool) -> bool {
        !self.is_address() && (!is_given || ips.iter().all(IpAddr::is_loopback))
    }
}

/// Whether another host could reach this address.
fn is_dialable(ip: IpAddr) -> bool {
    !ip.is_loopback() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// Connecting a UDP socket looks up the route and sends nothing.
fn source_towards(target: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(target).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

/// The machine's name, with or without a domain, as it was set.
fn given() -> Result<String> {
    System::host_name().context("cannot read this machine's name; set `hostname`")
}

fn without_domain(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

async fn with_domain() -> Result<String> {
    let name = given()?;
    if name.contains('.') {
        return Ok(name);
    }
    let canonical = canonical_name(&name).await.with_context(|| {
        format!("cannot look up the domain of this machine, {name}; set `hostname`")
    })?;
    // A hosts file may list the machine as an alias of `localhost.localdomain`.
    let is_own =
        |full: &String| full.contains('.') && without_domain(full).eq_ignore_ascii_case(&name);
    canonical.filter(is_own).with_context(|| {
        format!("this machine is {name}, and the resolver gives it no domain; set `hostname`")
    })
}
