//! `framewarden serve`

use std::path::PathBuf;

use anyhow::Result;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use tokio::signal::unix::{SignalKind, signal};

use super::StopSignals;
use crate::{
    config::{Settings, layers},
    serve::Server,
    text,
};

#[derive(clap::Args)]
#[command(
    after_help = "Each flag is also a key of the config file, and a variable: --state-dir is \
    `state-dir` and FRAMEWARDEN_STATE_DIR. A flag beats a variable, which beats the file."
)]
pub(super) struct Args {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "FRAMEWARDEN_CONFIG")]
    pub(super) config: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub(super) async fn main(Args { settings, .. }: Args) -> Result<u8> {
    let _log = super::start_logging(settings.log_level);
    for complaint in layers::misspelt_variables::<Settings>() {
        tracing::warn!("{complaint}");
    }
    let mut stop = StopSignals::catch()?;
    if std::process::id() == 1 {
        tokio::spawn(reap_orphans());
    }

    let server = Server::start(settings).await?;
    let agent = server.agent.clone();
    tracing::info!(
        "framewarden {} is listening on {} as {}, with {} and {}; containment: {}",
        env!("CARGO_PKG_VERSION"),
        agent.listening,
        agent.name(),
        text::cores(agent.machine.cores),
        agent.memory().total,
        agent.supervisor.containment(),
    );
    if let Some(caveat) = agent.supervisor.caveat() {
        tracing::warn!("{caveat}");
    }

    server.run(stop.next()).await;
    let running = text::count(agent.table().live().count(), "frame");
    tracing::info!("stopping, and leaving {running} running for the next start to adopt");
    Ok(0)
}

/// A container's first process inherits every orphan in it.
async fn reap_orphans() -> std::io::Result<()> {
    let mut children = signal(SignalKind::child())?;
    loop {
        // Death by a real-time signal is reaped and then reported as EINVAL.
        while !matches!(
            waitpid(None, Some(WaitPidFlag::WNOHANG)),
            Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD)
        ) {}
        children.recv().await;
    }
}
