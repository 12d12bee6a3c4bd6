//! Adoption: taking over what an earlier run of the agent left in the state directory.

use std::{collections::HashMap, sync::Arc, time::Duration};

use framewarden_supervisor::{Archived, Recovered, Recovery};

use crate::{
    Purpose, housekeeping,
    lifecycle::Lifecycle,
    model::{Attempt, Delivery, Launch, Phase},
    shared_table::SharedTable,
};

/// How long start-up waits for keepers to say how their frames are doing.
const STATUS_TIMEOUT: Duration = Duration::from_millis(500);

/// Returns with each attempt in the table, and its task started.
pub(crate) async fn adopt(recovery: Recovery<Purpose>, lifecycle: &Arc<Lifecycle>) {
    let Lifecycle { table, attempts, housekeeper, .. } = &**lifecycle;
    restore_history(recovery.history, table);

    let mut frames = Vec::new();
    let mut housekeeping_jobs = HashMap::new();
    for found in recovery.attempts {
        match &found.metadata {
            Purpose::Frame(launch) => {
                frames.push((Arc::new(Launch::clone(launch).without_variables()), found))
            }
            Purpose::Housekeeping { frame } => {
                housekeeping_jobs.insert(*frame, found.attempt);
            }
            Purpose::HealthCheck => {
                tokio::spawn(housekeeping::dispose_of(found.attempt));
            }
        }
    }
    frames.sort_by_key(|(launch, _)| launch.sequence);

    let mut rows = Vec::new();
    let mut tasks = Vec::new();
    for (launch, Recovered { attempt, note, is_waiting, outcome, .. }) in frames {
        let id = attempt.id();
        let note = note.unwrap_or_default();
        if !note.is_housekept {
            match housekeeping_jobs.remove(&id) {
                Some(job) => housekeeper.adopt(id, job),
                None => housekeeper.plan(id),
            }
        }
        let (phase, state) = match outcome.map(Arc::new) {
            Some(outcome) if housekeeper.is_planned(id) => {
                (Phase::Housekeeping(outcome), "is in housekeeping")
            }
            Some(outcome) => (Phase::Finished(outcome), "has ended"),
            None if is_waiting => (Phase::Waiting, "is still waiting"),
            None => (Phase::Supervised(Box::default()), "is adopted"),
        };
        tracing::info!(attempt = %id, "{} {state}", launch.title());
        rows.push(Attempt::new(id, launch.clone(), phase, note));
        tasks.push((attempts.insert(attempt.handle()), attempt, launch));
    }
    // In one change, so that no waiting attempt starts before all that hold resources are in.
    table.change(|table| rows.into_iter().for_each(|frame| table.insert(frame)));
    for (entry, attempt, launch) in tasks {
        lifecycle.spawn(attempt, entry, launch);
    }
    for job in housekeeping_jobs.into_values() {
        tokio::spawn(housekeeping::dispose_of(job));
    }

    table
        .wait_until(STATUS_TIMEOUT, |table| {
            table.live().filter_map(Attempt::status).all(|status| status.pid.is_some())
        })
        .await;
    lifecycle.trim_history().await;
}

pub(crate) fn restore_history(mut history: Vec<Archived<Purpose>>, table: &SharedTable) {
    // Not by the wall clock, which may have been set. Those of earlier boots have no uptime.
    history.sort_by_key(|Archived { outcome, metadata, .. }| {
        (outcome.ended_uptime, metadata.frame().map(|launch| launch.sequence))
    });
    for Archived { id, metadata, note, outcome, .. } in history {
        let Purpose::Frame(launch) = metadata else { continue };
        let mut note = note.unwrap_or_default();
        note.delivery = Delivery::Settled;
        let launch = launch.without_variables().into();
        let frame = Attempt::new(id, launch, Phase::Finished(outcome.into()), note);
        table.change(|table| table.insert(frame));
    }
}
