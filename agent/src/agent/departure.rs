//! Shutting down, restarting and rebooting, when a scheduler asks.

use std::{future, process::Stdio, sync::Arc, time::Duration};

use framewarden_supervisor::{Kill, KillCause};

use super::Agent;
use crate::{
    children,
    frames::{Departure, Leave, Phase, Table},
};

/// How long killed frames get to die, beyond their grace period, and then to be reported.
/// What is left is on disk for the next start.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("this agent does not reboot its host; set `reboot-command` to let it")]
pub(crate) struct CannotReboot;

impl Agent {
    /// The host takes no frames from now on. What is being carried out is not replaced.
    pub(crate) fn ask_to_leave(&self, departure: Departure, by: &str) -> Result<(), CannotReboot> {
        if departure.leave == Leave::Reboot && self.settings().reboot_command.is_none() {
            return Err(CannotReboot);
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
        let is_due = |table: &Table| {
            table.departure.is_some_and(|planned| !planned.when_idle || is_idle(table))
        };
        let leave = loop {
            self.wait_until(Duration::MAX, is_due).await;
            if let Some(planned) = self.change(|table| {
                table.departure.as_mut().map(|planned| {
                    planned.when_idle = false;
                    planned.leave
                })
            }) {
                break planned;
            }
        };
        if leave == Leave::Restart {
            return leave;
        }

        let live = self.table().live().map(|frame| frame.id).collect();
        let why = Departure { leave, when_idle: false }.to_string();
        self.kill_each(live, &Kill::new(KillCause::Shutdown, "the agent", why)).await;
        let settings = self.settings();
        self.wait_until(PATIENCE + settings.frames.kill_grace, |table| {
            is_idle(table) && table.undelivered() == 0
        })
        .await;

        let Some(command) = settings.reboot_command.as_ref().filter(|_| leave == Leave::Reboot)
        else {
            return leave;
        };
        let mut reboot = tokio::process::Command::new(&settings.frames.shell);
        match children::status(reboot.arg("-c").arg(command).stdin(Stdio::null())).await {
            Ok(status) if status.success() => future::pending().await,
            Ok(status) => tracing::error!("`{command}` did not reboot the host: {status}"),
            Err(error) => tracing::error!("cannot run `{command}`: {error}"),
        }
        // Cuebot has the host down as rebooting until it gets a boot report.
        Leave::Restart
    }
}

fn is_idle(table: &Table) -> bool {
    table.frames().all(|frame| matches!(frame.phase, Phase::Finished(_)))
}
