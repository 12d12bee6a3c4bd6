//! What the operating system calls this machine.

use anyhow::{Context, Result};
use sysinfo::System;

use crate::net::canonical_name;

/// The machine's name, with or without a domain, as it was set.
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
