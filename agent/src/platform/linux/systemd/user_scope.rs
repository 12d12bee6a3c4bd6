//! Getting a cgroup from the user's own systemd, for an agent that is not root.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// Moves this process into a new scope that is delegated to it. systemd removes it when it empties.
pub(crate) fn enter() -> Result<()> {
    ensure!(
        Path::new("/sys/fs/cgroup/cgroup.controllers").exists(),
        "systemd gives users no controllers on cgroup v1"
    );
    let pid = std::process::id().to_string();
    let scope = format!("framewarden-{:08x}.scope", fastrand::u32(..));
    let method = [
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
        "StartTransientUnit",
    ];
    // A delegated unit's OOM policy is to carry on.
    let properties = [
        "3",
        "PIDs",
        "au",
        "1",
        &pid,
        "Delegate",
        "b",
        "true",
        "CollectMode",
        "s",
        "inactive-or-failed",
    ];
    let call = [
        &["--user", "--timeout=5", "call"],
        &method[..],
        &["ssa(sv)a(sa(sv))", &scope, "fail"],
        &properties,
        &["0"],
    ];
    super::run("busctl", &call.concat())?;

    // The call only queues the move.
    let deadline = Instant::now() + Duration::from_secs(5);
    while !fs::read_to_string("/proc/self/cgroup")?.contains(&scope) {
        ensure!(Instant::now() < deadline, "systemd did not move this process to {scope}");
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
