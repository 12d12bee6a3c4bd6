//! Shutting down, restarting and rebooting, when a scheduler asks.

use std::{future, process::Stdio, sync::Arc, time::Duration};

use framewarden_supervisor::{Kill, KillCause, host::activity};

use super::Agent;
use crate::{
    frames::{Departure, Leave, Table},
    platform::{children, shell},
};

/// How long killed frames get to die, beyond their grace period, and then to be reported.
/// What is left is on disk for the next start.
const PATIENCE: Duration = Duration::from_secs(10);

/// How often a reboot that waits for an idle host asks whether its desktop is free.
const DESKTOP_RECHECK: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum CannotReboot {
    #[error("this agent does not reboot its host; set `reboot-command` to let it")]
    NoCommand,
    #[error("{0} is logged in at this host's desktop; ask for a reboot when it is idle")]
    InUse(String),
}

impl Agent {
    /// The host takes no frames from now on. What is being carried out is not replaced.
    pub(crate) async fn ask_to_leave(
        &self,
        departure: Departure,
        by: &str,
    ) -> Result<(), CannotReboot> {
        if departure.leave == Leave::Reboot {
            self.settings().reboot_command.as_ref().ok_or(CannotReboot::NoCommand)?;
            if !departure.when_idle
                && let Some(user) = desktop_user().await
            {
                return Err(CannotReboot::InUse(user));
            }
        }
        tracing::info!("{departure}, as {by} asked");
        self.change(|table| {
            if table.departure.is_none_or(|planned| planned.when_idle) {
                table.departure = Some(departure);
            }
        });
        Ok(())
    }

    /// As under RQD, any unlock calls off what is waiting for the host to be idle.
    pub(crate) fn stay(&self) {
        if let Some(planned) =
            self.change(|table| table.departure.take_if(|planned| planned.when_idle))
        {
            tracing::info!("no longer {planned}");
        }
    }

    /// Returns when the process should exit, or start again.
    pub(crate) async fn departure(self: &Arc<Self>) -> Leave {
        let leave = self.commit_to_departure().await;
        if leave == Leave::Restart {
            return leave;
        }

        let live = self.table().live().map(|frame| frame.id).collect();
        let why = Departure::now(leave).to_string();
        self.kill_each(live, &Kill::new(KillCause::Shutdown, "the agent", why)).await;
        let settings = self.settings();
        self.wait_until(PATIENCE + settings.frames.kill_grace, |table| {
            table.ledger.is_empty() && table.undelivered() == 0
        })
        .await;

        let Some(command) = settings.reboot_command.as_ref().filter(|_| leave == Leave::Reboot)
        else {
            return leave;
        };
        let mut reboot = shell::command(&settings.frames.shell, command);
        match children::status(reboot.stdin(Stdio::null())).await {
            // Windows would wait for this service to stop.
            Ok(status) if status.success() && cfg!(windows) => return leave,
            Ok(status) if status.success() => future::pending().await,
            Ok(status) => tracing::error!("`{command}` did not reboot the host: {status}"),
            Err(error) => tracing::error!("cannot run `{command}`: {error}"),
        }
        // Cuebot has the host down as rebooting until it gets a boot report.
        Leave::Restart
    }

    /// Returns once a departure is due. From then on nothing calls it off.
    async fn commit_to_departure(&self) -> Leave {
        let due = |table: &Table| {
            table.departure.filter(|planned| !planned.when_idle || table.ledger.is_empty())
        };
        let mut last_user = None;
        loop {
            self.wait_until(Duration::MAX, |table| due(table).is_some()).await;
            let Some(planned) = due(&self.table()) else { continue };
            if planned == Departure::when_idle(Leave::Reboot)
                && let Some(user) = desktop_user().await
            {
                if last_user.replace(user.clone()).as_ref() != Some(&user) {
                    tracing::info!("the reboot waits for {user} to log out");
                }
                self.wait_until(DESKTOP_RECHECK, |table| table.departure != Some(planned)).await;
            } else if due(&self.table()) == Some(planned) {
                self.change(|table| table.departure = Some(Departure::now(planned.leave)));
                return planned.leave;
            }
        }
    }
}

async fn desktop_user() -> Option<String> {
    children::without_reaper(activity::desktop_user).await?
}
