//! This host's network interfaces, and their addresses.

use std::{
    fmt, fs,
    net::{IpAddr, Ipv6Addr},
};

use anyhow::{Result, anyhow};
use if_addrs::Interface;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IP{}", if *self == Self::V4 { "v4" } else { "v6" })
    }
}

pub(super) fn all() -> Vec<Interface> {
    if_addrs::get_if_addrs().unwrap_or_default()
}

/// The addresses of one family, or of both with IPv4 first, without the temporary IPv6 ones.
pub fn stable(family: Option<Family>) -> Vec<Interface> {
    let temporary = temporary(&fs::read_to_string("/proc/net/if_inet6").unwrap_or_default());
    let mut found = all();
    found.retain(|one| family.is_none_or(|family| Family::of(one.ip()) == family));
    found.retain(|one| !temporary.contains(&one.ip()));
    found.sort_by_key(|one| one.ip().is_ipv6());
    found
}

/// The interface's first stable address.
pub fn address_of(name: &str, family: Option<Family>) -> Result<IpAddr> {
    let usable = stable(family);
    usable.iter().find(|one| one.name == name).map(Interface::ip).ok_or_else(|| {
        let others: Vec<_> =
            usable.iter().map(|one| format!("{} ({})", one.name, one.ip())).collect();
        anyhow!(
            "no interface named {name:?} has an {} address; there are: {}",
            family.map_or("IP".into(), |family| family.to_string()),
            others.join(", ")
        )
    })
}

/// `ip`, unless it is a temporary address and its interface has a stable one.
pub fn stable_sibling(ip: IpAddr) -> IpAddr {
    let usable = stable(Some(Family::of(ip)));
    if usable.iter().any(|one| one.ip() == ip) {
        return ip;
    }
    let owner = all().into_iter().find(|one| one.ip() == ip);
    let sibling = owner.and_then(|owner| usable.iter().find(|one| one.name == owner.name));
    sibling.map_or(ip, Interface::ip)
}

/// The privacy addresses in Linux's table, which change every day.
fn temporary(if_inet6: &str) -> Vec<IpAddr> {
    const IFA_F_TEMPORARY: u128 = 1;
    let addresses = if_inet6.lines().filter_map(|line| {
        let mut fields = line.split_whitespace().map(|hex| u128::from_str_radix(hex, 16).ok());
        let bits = fields.next()??;
        let flags = fields.nth(3)??;
        (flags & IFA_F_TEMPORARY != 0).then(|| Ipv6Addr::from_bits(bits).into())
    });
    addresses.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn privacy_addresses_are_known_by_their_flag() {
        let table = "fd000000000000000000000000000002 02 40 00 80     eth0\n\
                     fd00000000000000000000000000beef 02 40 00 01     eth0\nnonsense\n";
        assert_eq!(temporary(table), ["fd00::beef".parse::<IpAddr>().unwrap()]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_line_is_read_whatever_comes_before(noise in "[0-9a-f é\n]{0,80}", bits: u128, flags: u8) {
            let mut expected = temporary(&noise);
            expected.extend((flags & 1 == 1).then(|| IpAddr::from(Ipv6Addr::from_bits(bits))));
            let table = format!("{noise}\n{bits:032x} 02 40 00 {flags:02x} eth0");
            prop_assert_eq!(temporary(&table), expected);
        }
    }
}
