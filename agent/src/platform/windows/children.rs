//! Windows leaves no zombies, so nothing has to be reaped and nobody has to take turns.

use std::{io, process::ExitStatus};

use tokio::process::Command;

pub(crate) async fn reap_forever() -> io::Result<()> {
    Ok(())
}

/// Runs `work`, which starts children and waits for them, off the async thread.
pub(crate) async fn without_reaper<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    tokio::task::spawn_blocking(work).await.ok()
}

pub(crate) async fn status(command: &mut Command) -> io::Result<ExitStatus> {
    command.status().await
}

/// A keeper holds nothing that its agent has to put back.
pub(crate) fn wait_for_keepers() {}
