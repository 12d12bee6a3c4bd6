//! Telling systemd how the agent is. Without systemd, none of this does anything.

use std::{sync::Arc, time::Duration};

use sd_notify::NotifyState;

use crate::{agent::Agent, text::count};

const STATUS_INTERVAL: Duration = Duration::from_secs(2);

/// systemd needs no more of a program than that it runs.
pub(crate) fn run(program: fn() -> anyhow::Result<u8>) -> anyhow::Result<u8> {
    program()
}

pub(crate) fn ready() {
    tell(NotifyState::Ready);
}

pub(crate) fn reloading() {
    tell(NotifyState::Reloading);
}

pub(crate) fn stopping() {
    tell(NotifyState::Stopping);
}

/// Runs on the agent's one thread, so the watchdog bites if that thread is ever blocked.
pub(crate) async fn keep_informed(agent: Arc<Agent>) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let interval = sd_notify::watchdog_enabled()
        .map_or(STATUS_INTERVAL, |patience| STATUS_INTERVAL.min(patience / 3));
    loop {
        let _ =
            sd_notify::notify(&[NotifyState::Watchdog, NotifyState::Status(&status_line(&agent))]);
        tokio::time::sleep(interval).await;
    }
}

fn status_line(agent: &Agent) -> String {
    let table = agent.table();
    let (booked, total) = (table.ledger.booked().cores, table.ledger.total().cores);
    let mut line =
        format!("{} running on {booked} of {total} cores", count(table.live().count(), "frame"));
    if table.undelivered() > 0 {
        line += &format!("; {} undelivered", count(table.undelivered(), "report"));
    }
    if let Some(hold) = table.holds().next() {
        line += &format!("; {hold}");
    }
    line
}

fn tell(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}
