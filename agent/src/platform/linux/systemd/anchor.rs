//! The frames' unit. Its one process of its own keeps it active while agents come and go.

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGINT, SIGTERM, SIGURG};

/// Does nothing until the unit is stopped.
pub(crate) fn hold() -> Result<u8> {
    let signals = SIGURG | SIGTERM | SIGINT;
    signals.thread_block()?;
    signals.wait()?;
    Ok(0)
}

/// The process whose cgroups are the unit's.
pub(crate) fn pid(unit: &str) -> Result<u32> {
    let pid =
        super::systemctl(&["show", "--property=MainPID", "--value", "--", unit])?.parse().ok();
    pid.filter(|pid| *pid > 0)
        .with_context(|| format!("{unit} is not running; start it, or leave `frames-unit` unset"))
}
