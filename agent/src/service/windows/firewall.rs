//! Windows' firewall. Without a rule the host reports, and no scheduler can launch on it.
//!
//! `netsh` changes the rules. They are read from the registry, since `netsh` prints in the
//! machine's language and leaves out those of group policy.

use std::{net::SocketAddr, os::windows::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use windows_registry::LOCAL_MACHINE;

use super::{NAME, registry};
use crate::{
    platform::windows_dir,
    service::{Finding, Grade},
    text::printable,
};

const LOCAL: &str = r"SYSTEM\CurrentControlSet\Services\SharedAccess\Parameters\FirewallPolicy";
const GROUP_POLICY: &str = r"SOFTWARE\Policies\Microsoft\WindowsFirewall";
/// Each profile's key in those two.
const PROFILES: [(&str, &str); 3] = [
    ("DomainProfile", "DomainProfile"),
    ("StandardProfile", "PrivateProfile"),
    ("PublicProfile", "PublicProfile"),
];
const TCP: &str = "6";

/// As in `v2.30|Action=Allow|Active=TRUE|Dir=In|Protocol=6|App=C:\a.exe|Name=a|`.
struct Rule(String);

/// Windows names its own rules after a program too, such as for a copy in another folder.
pub(super) fn has_own_rule(program: &Path) -> bool {
    let program = program.to_string_lossy();
    let is_own = |rule: &Rule| rule.has("Name", NAME) && rule.has("Action", "Allow");
    let is_for_program = |rule: &Rule| rule.values("App").all(|app| is_path_of(app, &program));
    rules(LOCAL).iter().any(|rule| is_own(rule) && is_for_program(rule))
}

/// The rule is for the program, so it holds for any `listen` and `metrics`.
pub(super) fn add_rule(program: &Path) -> Result<()> {
    let program = program.display();
    netsh(&format!(r#"add rule name={NAME} dir=in action=allow protocol=TCP program="{program}""#))
}

pub(super) fn remove_rule() -> Result<()> {
    netsh(&format!("delete rule name={NAME}"))
}

pub(super) fn check(program: &Path, listening: SocketAddr) -> Finding {
    if listening.ip().is_loopback() {
        return (Grade::Ok, "the agent listens on loopback, which needs no rule".into());
    }
    let setting = |root, profile, name| registry::number(&format!(r"{root}\{profile}"), name);
    let is_off = |(local, policy)| {
        let is_on = setting(GROUP_POLICY, policy, "EnableFirewall");
        is_on.or_else(|| setting(LOCAL, local, "EnableFirewall")) == Some(0)
    };
    if PROFILES.into_iter().all(is_off) {
        return (Grade::Ok, "Windows' firewall is off".into());
    }
    let ignores_local_rules =
        |(_, policy)| setting(GROUP_POLICY, policy, "AllowLocalPolicyMerge") == Some(0);
    let local = (!PROFILES.into_iter().any(ignores_local_rules)).then(|| rules(LOCAL));
    judge(&rules(GROUP_POLICY), local.as_deref(), &program.to_string_lossy(), listening.port())
}

/// `local` is `None` if group policy has the firewall ignore this host's own rules.
fn judge(of_policy: &[Rule], local: Option<&[Rule]>, program: &str, port: u16) -> Finding {
    let rules = of_policy.iter().chain(local.unwrap_or_default());
    let rule_to = |action| {
        let rule = rules.clone().find(|it| it.has("Action", action) && it.covers(program, port))?;
        Some(printable(rule.values("Name").next().unwrap_or_default()))
    };
    match (rule_to("Block"), rule_to("Allow")) {
        (Some(name), _) => {
            (Grade::Fail, format!("the rule \"{name}\" blocks port {port}; remove it"))
        }
        (_, Some(name)) => (Grade::Ok, format!("the rule \"{name}\" opens port {port}")),
        _ if local.is_none() => (
            Grade::Warn,
            format!(
                "group policy ignores this host's rules on some networks; open port {port} in it"
            ),
        ),
        _ => (
            Grade::Fail,
            format!(
                "no rule opens port {port}, so no scheduler can launch; remove any rule named \
                 {NAME}, and run `framewarden service install`"
            ),
        ),
    }
}

impl Rule {
    fn values<'a>(&'a self, field: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.split('|').filter_map(move |part| part.strip_prefix(field)?.strip_prefix('='))
    }

    fn has(&self, field: &str, value: &str) -> bool {
        self.values(field).any(|found| found.eq_ignore_ascii_case(value))
    }

    fn lacks(&self, field: &str) -> bool {
        self.values(field).next().is_none()
    }

    /// Only a rule that names the program or the port counts. Windows has many with neither, which
    /// are for one of its own services or packages.
    fn covers(&self, program: &str, port: u16) -> bool {
        let holds_port = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse().is_ok_and(|first: u16| first <= port)
                && last.parse().is_ok_and(|last: u16| port <= last)
        };
        let mut ports = self.values("LPort").chain(self.values("LPort2_10")).peekable();
        let has_any_port = ports.peek().is_none();
        let names_port = ports.any(holds_port);
        let is_for_us = if self.lacks("App") {
            names_port && self.lacks("Svc")
        } else {
            self.values("App").any(|app| is_path_of(app, program)) && (has_any_port || names_port)
        };
        let is_tcp = self.lacks("Protocol") || self.has("Protocol", TCP);
        is_for_us && is_tcp && self.has("Active", "TRUE") && self.has("Dir", "In")
    }
}

/// A rule may start its path with a variable, such as `%ProgramFiles%`.
fn is_path_of(in_rule: &str, program: &str) -> bool {
    let expanded = in_rule.strip_prefix('%').and_then(|rest| {
        let (name, rest) = rest.split_once('%')?;
        Some(std::env::var(name).ok()? + rest)
    });
    expanded.as_deref().unwrap_or(in_rule).eq_ignore_ascii_case(program)
}

fn rules(root: &str) -> Vec<Rule> {
    let Ok(key) = LOCAL_MACHINE.open(format!(r"{root}\FirewallRules")) else { return Vec::new() };
    let values = key.values().into_iter().flatten();
    values.filter_map(|(_, value)| String::try_from(value).ok().map(Rule)).collect()
}

/// `netsh` has quoting of its own, so it gets the text as it is.
fn netsh(text: &str) -> Result<()> {
    let mut netsh = Command::new(windows_dir().join(r"System32\netsh.exe"));
    let said = netsh.args(["advfirewall", "firewall"]).raw_arg(text).output();
    let said = said.context("cannot run netsh, to change the firewall")?;
    let why = String::from_utf8_lossy(&said.stdout);
    ensure!(said.status.success(), "the firewall would not {text}: {}", printable(why.trim()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRAM: &str = r"C:\Program Files\framewarden\framewarden.exe";

    fn rule(fields: &str) -> Rule {
        Rule(format!("v2.30|{}|Name=a|", fields.replace("OURS", &PROGRAM.to_lowercase())))
    }

    #[test]
    fn only_an_active_inbound_rule_for_this_program_or_port_covers_it() {
        for (fields, covers) in [
            ("Active=TRUE|Dir=In|Protocol=6|App=OURS", true),
            (r"Active=TRUE|Dir=In|App=%ProgramFiles%\framewarden\framewarden.exe", true),
            ("Active=TRUE|Dir=In|Protocol=6|LPort=80|LPort=8444", true),
            ("Active=TRUE|Dir=In|Protocol=6|LPort2_10=8000-8444", true),
            ("Active=FALSE|Dir=In|Protocol=6|App=OURS", false),
            ("Active=TRUE|Dir=Out|Protocol=6|App=OURS", false),
            ("Active=TRUE|Dir=In|Protocol=17|App=OURS", false),
            ("Active=TRUE|Dir=In|Protocol=6|LPort=8445|App=OURS", false),
            (r"Active=TRUE|Dir=In|Protocol=6|LPort=8444|App=C:\Python\python.exe", false),
            ("Active=TRUE|Dir=In|Protocol=6|LPort=8444|Svc=other", false),
            ("Active=TRUE|Dir=In|AppPkgId=S-1-15-2-1", false),
        ] {
            assert_eq!(rule(fields).covers(PROGRAM, 8444), covers, "{fields}");
        }
    }

    #[test]
    fn a_block_beats_an_allow_and_group_policy_can_void_local_rules() {
        let [allow, block] = ["Allow", "Block"]
            .map(|it| [rule(&format!("Action={it}|Active=TRUE|Dir=In|App=OURS"))]);
        let grade = |of_policy: &[Rule], local| judge(of_policy, local, PROGRAM, 8444).0;
        assert_eq!(grade(&[], Some(&allow)), Grade::Ok);
        assert_eq!(grade(&[], Some(&[])), Grade::Fail);
        assert_eq!(grade(&allow, Some(&block)), Grade::Fail);
        assert_eq!(grade(&allow, None), Grade::Ok);
        assert_eq!(grade(&[], None), Grade::Warn);
    }
}
