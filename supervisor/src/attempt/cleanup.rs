//! Ending an attempt that has no keeper to do it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::inner::Inner;
use crate::{
    Bytes, Ending, Kill, KillCause, Outcome, ProcessUsage, Stage, Status, Uptime, Usage,
    containment::Orphans, store::Started, uptime::time_since,
};

/// How long the outcome waits for the state disk, and then for the log's footer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);

/// Kills what is left of the tree, removes what the attempt owns, and writes the outcome. That has
/// `ending` unless there was a kill.
pub(super) async fn clean_up(
    attempt: &Arc<Inner>,
    ending: Ending,
    mut on_status: impl FnMut(Status),
) -> Outcome {
    let last = attempt.reported.borrow().status.clone();
    let (orphans, oom_kill) = attempt.blocking(find_remains).await;
    // The kernel's record of an OOM kill goes with the enclosure, so it is stored first.
    if let Some(kill) = last.kill.clone().or(oom_kill).or_else(|| lost_anchor(attempt)) {
        attempt.kill(kill).await;
    }

    let mut status = Status { stage: Stage::Ending, ..last.clone() };
    if status.forced.is_none() {
        status.forced = Some(SystemTime::now());
        status.forced_uptime = Some(Uptime::now());
    }
    let mut leftovers = None;
    let on_found = |found: Vec<ProcessUsage>| {
        leftovers.get_or_insert_with(|| found.clone());
        status.usage.processes = found;
        on_status(status.clone());
    };
    let orphans = orphans.kill_all(on_found).await;
    let ending = attempt.blocking(move |inner| with_kill(inner, ending)).await;
    let freed = ending.clone();
    let notes = attempt.blocking(move |inner| free_shared_memory(inner, &freed)).await;
    orphans.release().await;

    let leftovers = leftovers.unwrap_or_default();
    let outcome =
        attempt.blocking(move |inner| make_outcome(inner, ending, last, leftovers, notes)).await;
    let copy = outcome.clone();
    let write = attempt.blocking(move |inner| inner.dir.outcome().write(&copy));
    match timeout(WRITE_TIMEOUT, write).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!("{error}; the outcome is held in memory"),
        Err(_) => tracing::warn!("the state disk is slow; the outcome is held in memory"),
    }
    if outcome.started.is_some() {
        write_footer(attempt).await;
    }
    outcome
}

/// The anchor's cgroups go with it, and so does a keeper that is in them or on its way there. That is
/// no fault of the command's.
fn lost_anchor(attempt: &Inner) -> Option<Kill> {
    let anchor = attempt.anchor.filter(|anchor| anchor.has_ended())?;
    let evidence = format!("process {}, in whose cgroups it was to run, has ended", anchor.pid);
    Some(Kill::new(KillCause::Shutdown, "the supervisor", evidence))
}

/// What is left of the tree, and the kernel's record of any kill in it.
fn find_remains(attempt: &Inner) -> (Orphans, Option<Kill>) {
    let record = attempt.dir.launch_record::<IgnoredAny>().read().ok().flatten();
    // A container outlasts a reboot.
    let mut placement = record
        .as_ref()
        .map_or_else(|| attempt.placement.clone(), |record| attempt.placement_for(&record.spec));
    let mut leader = None;
    let mut oom_kill = None;
    // Nothing that a record names survives a reboot, and its leader's pid may have been reused.
    if let Some(record) = record.filter(|record| record.boot_id == attempt.store.boot_id) {
        placement = attempt.own(record.placement);
        leader = attempt.dir.leader().read().ok().flatten();
        oom_kill = placement.past_oom_kill(&record.spec.limits);
    }
    let name = placement.name.clone();
    let orphans = Orphans::new(vec![placement], move |marker| marker == name);
    (orphans.with_leader(leader), oom_kill)
}

/// The first cause wins over any other ending.
fn with_kill(attempt: &Inner, ending: Ending) -> Ending {
    let stored = attempt.dir.kill().read().ok().flatten();
    let reported = || attempt.reported.borrow().status.kill.clone();
    let kill = stored.or_else(reported).or_else(|| attempt.desired.borrow().kill.clone());
    kill.map_or(ending, |kill| Ending::Killed { kill, exit: None })
}

/// As the keeper would have. Returns what is to be said of that.
fn free_shared_memory(attempt: &Inner, ending: &Ending) -> Vec<String> {
    let record = attempt.dir.launch_record::<IgnoredAny>().read().ok().flatten();
    let started = attempt.dir.started().read().ok().flatten();
    let additions = record.zip(started).and_then(|(record, started)| {
        started.shared_memory?.additions(&record.spec, &attempt.own(record.placement))
    });
    let mut notes = Vec::new();
    if let Some(additions) = additions {
        additions.remove(ending, |note| notes.push(note));
    }
    notes
}

fn make_outcome(
    attempt: &Inner,
    ending: Ending,
    last: Status,
    leftovers: Vec<ProcessUsage>,
    notes: Vec<String>,
) -> Outcome {
    let desired = attempt.desired.borrow().clone();
    let started = attempt.dir.started().read().ok().flatten();
    let since_start = started.as_ref().map(|started| time_since_start(attempt, started));
    Outcome {
        started: started.as_ref().map(|started| started.at),
        // The record is from before the image and the prolog, so the keeper's last word is better.
        run_time: last.run_time().or(since_start).unwrap_or_default(),
        usage: Usage {
            rss: Bytes::ZERO,
            kernel: Bytes::ZERO,
            swap: Bytes::ZERO,
            process_count: 0,
            temp_files: None,
            ..last.usage
        },
        leftovers,
        notes,
        memory_snapshot: desired.memory_snapshot,
        ..Outcome::new(ending)
    }
}

fn time_since_start(attempt: &Inner, started: &Started) -> Duration {
    let record = attempt.dir.launch_record::<IgnoredAny>().read().ok().flatten();
    let is_this_boot = record.is_some_and(|record| record.boot_id == attempt.store.boot_id);
    time_since(started.uptime.filter(|_| is_this_boot), started.at)
}

/// In another process: only the command's user may write the log, and a hung share may hold it.
async fn write_footer(attempt: &Arc<Inner>) {
    let start = |inner: &Inner| inner.fork_server.start_footer_writer(&inner.dir, &inner.placement);
    if let Ok(mut writer) = attempt.blocking(start).await {
        let _ = timeout(WRITE_TIMEOUT, writer.wait()).await;
    }
}
