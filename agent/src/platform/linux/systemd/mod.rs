//! Living under systemd, and being installed there.

pub(crate) mod anchor;
pub(crate) mod files;
pub(crate) mod journal;
pub(crate) mod notify;
pub(crate) mod user_scope;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub(crate) const AGENT_UNIT: &str = "framewarden.service";
pub(crate) const FRAMES_UNIT: &str = "framewarden-frames.service";

/// Returns what it printed.
pub(crate) fn systemctl(arguments: &[&str]) -> Result<String> {
    run("systemctl", arguments)
}

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    // Newer ones would report their exit there, and systemd complain of that each time.
    let output = command.args(arguments).env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{program} {}` failed: {}",
        arguments.join(" "),
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
