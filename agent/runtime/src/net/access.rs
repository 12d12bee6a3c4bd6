//! What a caller may do, given who it is.

use std::net::IpAddr;

use clap::Args;
use framewarden_supervisor::host::LocalUser;
use ipnet::IpNet;

use crate::text;

#[derive(Args, Clone, Debug, Default)]
pub struct Allowed {
    /// A network or address whose hosts may make any call
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    pub allow: Vec<IpNet>,

    /// A local user, by name or uid, who may make any call
    #[arg(long, value_name = "USER", value_delimiter = ',', value_parser = text::word)]
    pub allow_users: Vec<String>,

    /// A local group whose members may make any call
    #[arg(long, value_name = "GROUP", value_delimiter = ',', value_parser = group)]
    pub allow_groups: Vec<String>,
}

/// The other end of a connection.
#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Local(LocalUser),
    /// On this host, but its socket could not be traced to a user.
    Anonymous,
    Remote {
        ip: IpAddr,
        is_scheduler: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Rights {
    None,
    /// Status, without commands, environments or log text.
    Read,
    All,
}

impl Allowed {
    /// `allow` never admits a local caller: any user here can connect from any of our addresses.
    pub fn rights(&self, peer: &Peer) -> Rights {
        match peer {
            Peer::Local(LocalUser { id, name, groups, is_privileged, .. }) => {
                let is_user = |user: &String| {
                    user == id || name.as_ref().is_some_and(|name| is_same_account(user, name))
                };
                let is_allowed = *is_privileged
                    || self.allow_users.iter().any(is_user)
                    || self
                        .allow_groups
                        .iter()
                        .any(|group| groups.iter().any(|name| is_same_account(group, name)));
                if is_allowed { Rights::All } else { Rights::Read }
            }
            Peer::Anonymous => Rights::Read,
            Peer::Remote { is_scheduler: true, .. } => Rights::All,
            Peer::Remote { ip, .. } if self.allow.iter().any(|net| net.contains(ip)) => Rights::All,
            Peer::Remote { .. } => Rights::None,
        }
    }

    /// The config line that would admit `peer`, and everyone who is admitted now.
    pub fn line_admitting(&self, peer: &Peer) -> Option<String> {
        let (key, mut values, new): (_, Vec<_>, _) = match peer {
            Peer::Local(LocalUser { id, name, .. }) => {
                ("allow-users", self.allow_users.clone(), name.clone().unwrap_or(id.clone()))
            }
            Peer::Remote { ip, .. } => {
                ("allow", self.allow.iter().map(IpNet::to_string).collect(), ip.to_string())
            }
            Peer::Anonymous => return None,
        };
        values.push(new);
        Some(format!("{key} = {values:?}"))
    }
}

/// Compares account names. On Windows case does not count, and the domain does: two domains may
/// have accounts of the same name.
pub fn is_same_account(given: &str, account: &str) -> bool {
    given == account || cfg!(windows) && given.to_lowercase() == account.to_lowercase()
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = || text.trim().parse::<IpAddr>().map(IpNet::from);
    let network = text.trim().parse().or_else(|_| single());
    network.map_err(|_| "expected an address or a network, such as 10.0.0.5 or 10.0.0.0/24")
}

/// A directory's group names may have spaces in them.
fn group(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("expected a group's name")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allowed() -> Allowed {
        Allowed {
            allow: vec![network("10.1.0.0/16").unwrap(), network("127.0.0.1").unwrap()],
            allow_users: vec!["cuebot".into(), "77".into()],
            allow_groups: vec!["wranglers".into()],
        }
    }

    fn user(uid: u32, name: &str, group: &str) -> Peer {
        let mut user = LocalUser::default();
        user.id = uid.to_string();
        user.name = Some(name.into());
        user.groups = vec![group.into()];
        user.is_privileged = uid == 0;
        Peer::Local(user)
    }

    fn host(ip: &str, is_scheduler: bool) -> Peer {
        Peer::Remote { ip: ip.parse().unwrap(), is_scheduler }
    }

    #[test]
    fn rights_follow_from_who_calls() {
        for (peer, rights) in [
            (user(0, "root", "root"), Rights::All),
            (user(60, "cuebot", "users"), Rights::All),
            (user(77, "numbered", "users"), Rights::All),
            (user(61, "lead", "wranglers"), Rights::All),
            (user(62, "artist", "users"), Rights::Read),
            (Peer::Anonymous, Rights::Read),
            (host("10.9.0.1", true), Rights::All),
            (host("10.1.2.3", false), Rights::All),
            (host("10.9.0.2", false), Rights::None),
        ] {
            assert_eq!(allowed().rights(&peer), rights, "{peer:?}");
        }
    }

    #[test]
    fn the_suggested_line_keeps_those_already_admitted() {
        let line = allowed().line_admitting(&user(62, "artist", "users")).unwrap();
        assert_eq!(line, r#"allow-users = ["cuebot", "77", "artist"]"#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_admits_itself_alone(ip: IpAddr, other: IpAddr) {
            let alone = network(&format!(" {ip} ")).unwrap();
            prop_assert!(alone.contains(&ip) && alone.contains(&other) == (ip == other));
            prop_assert_eq!(network(&alone.to_string()), Ok(alone));
        }
    }
}
