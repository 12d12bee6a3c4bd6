//! Reaping the children that this process did not start: a container's first process inherits
//! every orphan, and an agent that has restarted in place inherits its predecessor's keepers.

use std::{
    io,
    process::ExitStatus,
    thread,
    time::{Duration, Instant},
};

use framewarden_supervisor::AwaitedChild;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

const REAP_RETRY: Duration = Duration::from_millis(200);

pub async fn reap_forever() -> io::Result<()> {
    let mut children = signal(SignalKind::child())?;
    loop {
        while !AwaitedChild::unless_any(reap_all) {
            tokio::time::sleep(REAP_RETRY).await;
        }
        children.recv().await;
    }
}

fn reap_all() {
    // Death by a real-time signal is reaped and then reported as EINVAL.
    while !matches!(
        waitpid(None, Some(WaitPidFlag::WNOHANG)),
        Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD)
    ) {}
}

/// Runs a command to its end. Nothing is reaped meanwhile.
pub async fn status(command: &mut Command) -> io::Result<ExitStatus> {
    let _awaited = AwaitedChild::hold();
    command.status().await
}

/// Waits briefly for every child to exit. A keeper exits just after it finds its agent gone, or
/// its fork server.
pub fn wait_for_keepers() {
    let deadline = Instant::now() + Duration::from_secs(2);
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}
