//! `framewarden serve`

use std::{env, os::unix::process::CommandExt, path::PathBuf, process::Command, sync::Arc};

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Cli, StopSignals};
use crate::{
    agent::Agent,
    children,
    config::{self, Settings, layers},
    frames::Leave,
    serve::Server,
    systemd::notify,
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
    pub(super) settings: Settings,
}

pub(super) fn main(Args { settings, .. }: Args) -> Result<u8> {
    // Now, before an upgrade can turn it into the name of a deleted file.
    let program = env::current_exe().context("cannot find this program")?;
    let log = super::start_logging(settings.log_level);
    if super::block_on(serve(settings))? != Leave::Restart {
        return Ok(0);
    }
    drop(log);
    // The pid stays, so neither systemd nor a container sees the agent stop.
    let error = Command::new(&program).args(env::args_os().skip(1)).exec();
    bail!("cannot restart as {}: {error}", program.display())
}

async fn serve(settings: Settings) -> Result<Leave> {
    for complaint in layers::misspelt_variables::<Settings>() {
        tracing::warn!("{complaint}");
    }
    let (mut stop, hangups) = (StopSignals::without_hangup()?, signal(SignalKind::hangup())?);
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
    tokio::spawn(children::reap_forever());
    tokio::spawn(reload_on(hangups, agent.clone()));
    tokio::spawn(notify::keep_informed(agent.clone()));
    notify::ready();

    let until_asked = async {
        tokio::select! {
            () = stop.next() => Leave::Shutdown,
            leave = agent.departure() => leave,
        }
    };
    let leave = server.run(until_asked).await;
    if leave == Leave::Restart {
        notify::reloading()
    } else {
        notify::stopping()
    }
    let running = text::count(agent.table().live().count(), "frame");
    tracing::info!("stopping, and leaving {running} running for the next start to adopt");
    Ok(leave)
}

async fn reload_on(mut hangups: Signal, agent: Arc<Agent>) {
    while hangups.recv().await.is_some() {
        notify::reloading();
        // The file may be on a slow share, and checking an account may ask a directory server.
        let read = tokio::task::spawn_blocking(|| match super::layered::parse()? {
            Cli::Serve(Args { settings, .. }) => config::check(&settings).map(|()| settings),
            _ => bail!("this process was not started by `serve`"),
        });
        match read
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map(|settings| agent.reload(settings))
        {
            Ok(kept) if kept.is_empty() => tracing::info!("reloaded the settings"),
            Ok(kept) => tracing::warn!(
                "reloaded the settings, but it takes a restart to change {}",
                kept.join(", ")
            ),
            Err(error) => tracing::error!("keeping the old settings: {error:#}"),
        }
        notify::ready();
    }
}
