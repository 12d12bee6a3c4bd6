//! Ending an attempt that has no keeper to do it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::{Attempt, Inner};
use crate::{
    Bytes, Ending, Kill, Outcome, ProcessUsage, Stage, Status, Usage, containment::Strays, keeper,
    process,
};

const LOG_PATIENCE: Duration = Duration::from_secs(3);
const SECOND_LOOK: Duration = Duration::from_millis(20);

/// Empties the tree and writes the outcome. `last` is the keeper's last news.
pub(super) async fn rescue(
    attempt: &Attempt,
    ending: Ending,
    last: Status,
    mut on_status: impl FnMut(Status),
) -> Outcome {
    let (strays, oom_kill) = attempt.blocking(Inner::remains).await;
    // The kernel's evidence goes with the container, and this process may die before the outcome.
    if let Some(kill) = last.kill.clone().or(oom_kill) {
        attempt.kill(kill).await;
    }
    let strays = Arc::new(strays);
    let forced = last.forced.or(Some(SystemTime::now()));
    let mut status = Status { stage: Stage::Ending, forced, ..last.clone() };
    let mut leftovers = None;
    let mut on_found = |found: Vec<ProcessUsage>| {
        leftovers.get_or_insert_with(|| found.clone());
        status.usage.processes = found;
        on_status(status.clone());
    };
    strays.clone().empty(&mut on_found).await;
    if strays.containers.is_empty() {
        // A marker cannot be read in the middle of `exec`, and a listing misses what is just forked.
        tokio::time::sleep(SECOND_LOOK).await;
        strays.empty(&mut on_found).await;
    }

    let asked = last.kill.or_else(|| attempt.0.wishes.borrow().kill.clone());
    let write = attempt.blocking(move |inner| {
        let started = inner.dir.started().read().ok().flatten().map(|started| started.at);
        let ending = match inner.dir.kill().read().ok().flatten().or(asked) {
            Some(kill) => Ending::Killed { kill, exit: None },
            None => ending,
        };
        let outcome = Outcome {
            started,
            run_time: started
                .and_then(|at| SystemTime::now().duration_since(at).ok())
                .unwrap_or_default(),
            usage: Usage { rss: Bytes::ZERO, swap: Bytes::ZERO, process_count: 0, ..last.usage },
            leftovers: leftovers.unwrap_or_default(),
            scene: inner.wishes.borrow().scene.clone(),
            ..Outcome::new(ending)
        };
        if let Err(error) = inner.dir.outcome().write(&outcome) {
            tracing::warn!("{error}; the outcome is held in memory");
        }
        // Only the command's user may write the log, and this process cannot become that user.
        (outcome, keeper::start_epitaph(&inner.dir, &inner.site))
    });
    let (outcome, epitaph) = write.await;
    if let Ok(mut epitaph) = epitaph {
        let _ = timeout(LOG_PATIENCE, epitaph.wait()).await;
    }
    outcome
}

impl Inner {
    /// What is left of the tree, and the kernel's record of any kill in it.
    fn remains(&self) -> (Strays, Option<Kill>) {
        let order = self.dir.order::<IgnoredAny>().read().ok().flatten();
        let order = order.filter(|order| order.boot_id == process::boot_id());
        let name = self.site.name.clone();
        let limit = order.as_ref().and_then(|order| order.spec.memory_limit);
        let (container, oom_kill) = self.site.remains(limit);
        let strays = Strays {
            leader: order.and_then(|_| self.dir.leader().read().ok().flatten()),
            containers: container.into_iter().collect(),
            is_ours: Box::new(move |marker| marker == name),
        };
        (strays, oom_kill)
    }
}
