//! Windows leaves no zombies, so nothing has to be reaped.

use std::{io, process::ExitStatus};

use tokio::process::Command;

pub async fn reap_forever() -> io::Result<()> {
    std::future::pending().await
}

pub async fn status(command: &mut Command) -> io::Result<ExitStatus> {
    command.status().await
}

/// A keeper holds nothing that its agent has to put back.
pub fn wait_for_keepers() {}
