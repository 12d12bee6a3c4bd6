//! Shutting down, restarting and rebooting, when a scheduler or the service manager asks.

use std::{future, process::Stdio, sync::Arc, time::Duration};

use framewarden_supervisor::{Kill, host::activity::desktop_user};

use crate::{
    attempts::Trees,
    live_settings::LiveSettings,
    model::{Cause, PendingShutdown, PowerAction, THE_AGENT, Table},
    platform::{children, shell},
    shared_table::SharedTable,
};

/// How long killed frames get to die, beyond their grace period, and then to be reported.
/// What is left is on disk for the next start.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a reboot that waits for an idle host asks whether its desktop is free.
const DESKTOP_POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum CannotReboot {
    #[error("this agent does not reboot its host; set `reboot-command` to let it")]
    NoCommand,
    #[error("{0} is logged in at this host's desktop; ask for a reboot when it is idle")]
    InUse(String),
}

pub struct Shutdown {
    pub(crate) settings: LiveSettings,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) trees: Arc<dyn Trees>,
}

impl Shutdown {
    /// The host takes no frames from now on. A shutdown that is under way is not replaced.
    pub async fn request(&self, shutdown: PendingShutdown, by: &str) -> Result<(), CannotReboot> {
        if shutdown.action == PowerAction::Reboot {
            if self.settings.get().reboot_command.is_none() {
                return Err(CannotReboot::NoCommand);
            }
            if !shutdown.when_idle
                && let Some(user) = desktop_user().await
            {
                return Err(CannotReboot::InUse(user));
            }
        }
        tracing::info!("{shutdown}, as {by} asked");
        self.table.change(|table| {
            if table.shutdown.is_none_or(|pending| pending.when_idle) {
                table.shutdown = Some(shutdown);
            }
        });
        Ok(())
    }

    /// Cancels a shutdown that is waiting for the host to be idle.
    pub fn cancel(&self) {
        let cancelled =
            self.table.change(|table| table.shutdown.take_if(|pending| pending.when_idle));
        if let Some(cancelled) = cancelled {
            tracing::info!("no longer {cancelled}");
        }
    }

    /// Carries out a shutdown once one is due. Returns when the process should exit or start again.
    pub async fn run(&self) -> PowerAction {
        let action = self.wait_until_due().await;
        if action != PowerAction::Restart {
            self.kill_frames(action).await;
        }
        match &self.settings.get().reboot_command {
            Some(command) if action == PowerAction::Reboot => self.reboot(command).await,
            _ => action,
        }
    }

    /// Once this returns, nothing cancels the shutdown.
    async fn wait_until_due(&self) -> PowerAction {
        let mut waiting_for = None;
        loop {
            self.table.wait_until(Duration::MAX, |table| due(table).is_some()).await;
            let Some(pending) = due(&self.table.read()) else { continue };
            if pending == PendingShutdown::when_idle(PowerAction::Reboot)
                && let Some(user) = desktop_user().await
            {
                if waiting_for.as_ref() != Some(&user) {
                    tracing::info!("the reboot waits for {user} to log out");
                    waiting_for = Some(user);
                }
                let has_changed = |table: &Table| table.shutdown != Some(pending);
                self.table.wait_until(DESKTOP_POLL_INTERVAL, has_changed).await;
            } else if due(&self.table.read()) == Some(pending) {
                let now = PendingShutdown::now(pending.action);
                self.table.change(|table| table.shutdown = Some(now));
                return pending.action;
            }
        }
    }

    async fn kill_frames(&self, action: PowerAction) {
        let live = self.table.read().live_ids();
        let evidence = PendingShutdown::now(action).to_string();
        self.trees.kill_all(live, Kill::new(Cause::Shutdown, THE_AGENT, evidence)).await;
        let limit = KILL_TIMEOUT + self.settings.get().frames.kill_grace;
        let all_reported = |table: &Table| table.ledger.is_empty() && table.undelivered() == 0;
        self.table.wait_until(limit, all_reported).await;
    }

    async fn reboot(&self, command: &str) -> PowerAction {
        let mut reboot = shell::command(&self.settings.get().frames.shell, command);
        match children::status(reboot.stdin(Stdio::null())).await {
            // Windows would wait for this service to stop.
            Ok(status) if status.success() && cfg!(windows) => return PowerAction::Reboot,
            Ok(status) if status.success() => future::pending().await,
            Ok(status) => tracing::error!("`{command}` did not reboot the host: {status}"),
            Err(error) => tracing::error!("cannot run `{command}`: {error}"),
        }
        // The scheduler takes the host to be rebooting until it gets a boot report.
        PowerAction::Restart
    }
}

fn due(table: &Table) -> Option<PendingShutdown> {
    table.shutdown.filter(|pending| !pending.when_idle || table.ledger.is_empty())
}
