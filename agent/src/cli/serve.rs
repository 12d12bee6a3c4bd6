//! `framewarden serve`

use std::{env, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};

use super::{Cli, logging};
use crate::{
    agent::Agent,
    config::{self, Settings, layers},
    frames::{Departure, Leave},
    platform::{self, Order, Orders, children, notify},
    serve::Server,
    text,
};

#[derive(clap::Args)]
#[command(
    after_help = "Each flag is also a key of the config file, and a variable: --state-dir is \
    `state-dir` and FRAMEWARDEN_STATE_DIR. A flag beats a variable, which beats the file."
)]
pub(super) struct Args {
    /// A TOML file of settings, or either RQD's rqd.conf or rqd.yaml
    #[arg(long, value_name = "FILE", env = "FRAMEWARDEN_CONFIG")]
    pub(super) config: Option<PathBuf>,

    /// Only the service manager passes this
    #[cfg(windows)]
    #[arg(long, hide = true)]
    windows_service: bool,

    #[command(flatten)]
    pub(super) settings: Settings,
}

pub(super) fn main(Args { mut settings, .. }: Args) -> Result<u8> {
    // Now, before an upgrade can turn it into the name of a deleted file.
    let program = env::current_exe().context("cannot find this program")?;
    let mut log = Some(match settings.agent_log_dir.clone().or_else(platform::default_log_dir) {
        Some(directory) => logging::start_logging_in(&directory, settings.log_level)?,
        None => logging::start_logging(settings.log_level),
    });
    while super::block_on(serve(settings))? == Leave::Restart {
        // Where the process is replaced, this is the last chance to flush.
        log.take_if(|_| cfg!(unix));
        platform::replace_process(&program)?;
        settings = read_settings()?;
    }
    Ok(0)
}

async fn serve(settings: Settings) -> Result<Leave> {
    for complaint in layers::misspelt_variables::<Settings>() {
        tracing::warn!("{complaint}");
    }
    let orders = Orders::catch()?;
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
    tokio::spawn(notify::keep_informed(agent.clone()));
    notify::ready();

    let until_asked = async {
        tokio::select! {
            () = follow(orders, &agent) => Leave::Shutdown,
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

/// Returns on an order to stop.
async fn follow(mut orders: Orders, agent: &Arc<Agent>) {
    let reloading = Arc::new(tokio::sync::Mutex::new(()));
    loop {
        match orders.next().await {
            Order::Stop => return,
            Order::Evacuate => drop(
                agent.ask_to_leave(Departure::now(Leave::Shutdown), "the service manager").await,
            ),
            Order::Reload => {
                let (agent, reloading) = (agent.clone(), reloading.clone());
                tokio::spawn(async move {
                    let _in_order = reloading.lock().await;
                    reload(&agent).await;
                });
            }
        }
    }
}

async fn reload(agent: &Agent) {
    notify::reloading();
    // The file may be on a slow share, and checking an account may ask a directory server.
    let read = tokio::task::spawn_blocking(|| {
        read_settings().and_then(|settings| config::check(&settings).map(|()| settings))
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

fn read_settings() -> Result<Settings> {
    match super::layered::parse()? {
        Cli::Serve(Args { settings, .. }) => Ok(settings),
        _ => bail!("this process was not started by `serve`"),
    }
}
