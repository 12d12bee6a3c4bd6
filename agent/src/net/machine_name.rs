//! What the operating system calls this machine.

use std::{env, fs};

use anyhow::{Context, Result, bail};
use sysinfo::System;

use super::address::lookup;

/// With or without a domain, as it was set.
pub(super) fn given() -> Result<String> {
    System::host_name().context("cannot read this machine's name; set `hostname`")
}

pub(super) fn without_domain(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

pub(super) async fn with_domain() -> Result<String> {
    let name = given()?;
    if name.contains('.') {
        return Ok(name);
    }
    let [hosts, resolver] =
        ["/etc/hosts", "/etc/resolv.conf"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let on_windows = env::var("USERDNSDOMAIN").map(|domain| format!("{name}.{domain}"));
    for candidate in candidates(&name, &hosts, &resolver).into_iter().chain(on_windows) {
        if !lookup(&candidate).await.is_empty() {
            return Ok(candidate);
        }
    }
    bail!("this machine is {name}, and that resolves in no known domain; set `hostname`")
}

/// The long forms of `name` in the hosts file, and then `name` in each domain that is searched.
fn candidates(name: &str, hosts: &str, resolver: &str) -> Vec<String> {
    fn words(line: &str) -> impl Iterator<Item = &str> {
        line.split(['#', ';']).next().unwrap_or_default().split_whitespace()
    }
    let listed = hosts.lines().flat_map(|line| words(line).skip(1));
    let listed = listed.filter(|long| long.contains('.'));
    let listed = listed.filter(|long| without_domain(long).eq_ignore_ascii_case(name));
    let searched =
        resolver.lines().filter(|line| matches!(words(line).next(), Some("search" | "domain")));
    let domains = searched.flat_map(|line| words(line).skip(1)).map(|word| word.trim_matches('.'));
    let searched =
        domains.filter(|domain| !domain.is_empty()).map(|domain| format!("{name}.{domain}"));
    listed.map(String::from).chain(searched).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_hosts_file_comes_before_the_search_list() {
        let hosts =
            "127.0.0.1 localhost\n# 10.0.0.9 r1.old\n10.0.0.1 R1.farm r1\n10.0.0.2 r10.farm";
        let resolver = "nameserver 10.0.0.53\nsearch lan. . corp.example ; note";
        assert_eq!(candidates("r1", hosts, resolver), ["R1.farm", "r1.lan", "r1.corp.example"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_candidate_is_the_name_in_a_domain(text in "(search |domain |r1|R1\\.|é|[.#; \n]){0,20}") {
            for candidate in candidates("r1", &text, &text) {
                prop_assert!(candidate.to_lowercase().starts_with("r1."));
                prop_assert!(!candidate.contains([' ', '\n', '#', ';']));
            }
        }
    }
}
