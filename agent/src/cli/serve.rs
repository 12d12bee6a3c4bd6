//! `framewarden serve`

use std::{env, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use framewarden_supervisor::Lane;
use tokio::time::timeout;

use super::{Cli, SettingsArgs, executor::Killing, logging};
use crate::{
    config::{self, Settings, layers},
    model::{PendingShutdown, PowerAction},
    platform::{self, children},
    runtime::{Agent, exit_on_panic, neighbour_warnings, spawn_essential},
    serve::{Reloader, Server},
    service::{ServiceSignal, ServiceSignals, notify},
    text,
};

const UNCONFIGURED: &str =
    "waiting for a scheduler; set `scheduler` and reload, or run `framewarden service switch`";

pub(super) fn main(SettingsArgs { mut settings, .. }: SettingsArgs) -> Result<u8> {
    // The path is read now, before an upgrade can turn it into the name of a deleted file.
    let program = env::current_exe().context("cannot find this program")?;
    let mut log = Some(match settings.agent_log_dir.clone().or_else(platform::default_log_dir) {
        Some(directory) => logging::start_logging_in(&directory, settings.log_level)?,
        None => logging::start_logging(settings.log_level)?,
    });
    exit_on_panic();
    while super::block_on(serve(settings))? == PowerAction::Restart {
        // Where the process is replaced, this is the last chance to flush.
        if cfg!(unix) {
            drop(log.take());
        }
        platform::replace_process(&program)?;
        settings = read_settings()?;
    }
    Ok(0)
}

async fn serve(settings: Settings) -> Result<PowerAction> {
    for complaint in layers::misspelt_variables::<Settings>() {
        tracing::warn!("{complaint}");
    }
    let mut signals = ServiceSignals::catch()?;
    // Frames outlive the agent, so it may go at any point.
    #[cfg(unix)]
    super::executor::enforce_stop(super::StopSignals::catch_except_hangup, |_| 0)?;
    let Some(settings) = wait_for_a_scheduler(settings, &mut signals).await else {
        return Ok(PowerAction::Shutdown);
    };
    let server = Server::start(settings).await?;
    let agent = server.agent.clone();
    let reloader = server.reloader();
    let host = agent.host.snapshot();
    tracing::info!(
        "framewarden {} is listening on {} as {}, with {} and {}; containment: {}",
        env!("CARGO_PKG_VERSION"),
        agent.host.listening,
        host.name,
        text::cores(host.total.cores),
        host.memory.total,
        host.containment,
    );
    if let Some(caveat) = host.containment_caveat {
        tracing::warn!("{caveat}");
    }
    let state_dir = agent.settings.get().state_dir();
    tokio::spawn(async {
        for warning in neighbour_warnings(state_dir).await {
            tracing::warn!("{warning}");
        }
    });
    spawn_essential("reaper", children::reap_forever());
    tokio::spawn(notify::keep_informed(agent.clone()));
    notify::ready();

    let frames_unit = agent.frames_unit();
    let until_asked = async {
        tokio::select! {
            () = handle_signals(signals, &agent, reloader) => Ok(PowerAction::Shutdown),
            action = agent.shutdown.run() => Ok(action),
            why = frames_unit.wait_until_lost() => {
                Err(anyhow!("{why}; exiting, so that systemd starts both again"))
            }
        }
    };
    let action = server.run(until_asked).await?;
    if action == PowerAction::Restart {
        notify::reloading()
    } else {
        notify::stopping()
    }
    let running = text::count(agent.table.read().live().count(), "frame");
    tracing::info!("stopping, and leaving {running} running for the next start to adopt");
    Ok(action)
}

/// `None` if the agent is told to stop first.
async fn wait_for_a_scheduler(
    mut settings: Settings,
    signals: &mut ServiceSignals,
) -> Option<Settings> {
    if settings.is_service_without_scheduler() {
        tracing::warn!("{UNCONFIGURED}");
        notify::ready();
    }
    while settings.is_service_without_scheduler() {
        notify::alive(UNCONFIGURED);
        match timeout(notify::STATUS_INTERVAL, signals.next()).await {
            Ok(ServiceSignal::Reload) => match read_settings() {
                Ok(new) => settings = new,
                Err(error) => tracing::error!("keeping the old settings: {error:#}"),
            },
            Ok(_) => return None,
            Err(_) => {}
        }
    }
    Some(settings)
}

/// Returns when the agent is told to stop.
async fn handle_signals(mut signals: ServiceSignals, agent: &Agent, reloader: Reloader) {
    let reloading = Arc::new(tokio::sync::Mutex::new(()));
    let now = PendingShutdown::now(PowerAction::Shutdown);
    // Only a reboot can be refused.
    let shut_down = async |by| drop(agent.shutdown.request(now, by).await);
    let mut killing = None;
    loop {
        match signals.next().await {
            ServiceSignal::Stop => return,
            ServiceSignal::Shutdown => shut_down("the service manager").await,
            ServiceSignal::ContainerStop => {
                killing.get_or_insert_with(Killing::begin);
                agent.evacuate("the agent's container was told to stop").await;
                shut_down("the container's engine").await;
            }
            ServiceSignal::Reload => {
                let reloader = reloader.clone();
                let reloading = reloading.clone();
                tokio::spawn(async move {
                    let _in_order = reloading.lock().await;
                    reload(&reloader).await;
                });
            }
        }
    }
}

async fn reload(reloader: &Reloader) {
    notify::reloading();
    // The file may be on a slow share, and checking an account may ask a directory server.
    static SETTINGS: Lane = Lane::new(1);
    let read = SETTINGS
        .run(|| read_settings().and_then(|settings| config::check(&settings).map(|()| settings)));
    match read.await.map(|settings| reloader.reload(settings)) {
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
        Cli::Serve(SettingsArgs { settings, .. }) => Ok(settings),
        _ => bail!("this process was not started by `serve`"),
    }
}
