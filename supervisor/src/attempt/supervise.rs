//! The task that stays with an attempt until it has an outcome.

use std::{sync::Arc, time::Duration};

use super::{cleanup, find::Found, follow::Disconnect, inner::Inner};
use crate::{
    Ending, Outcome, Status,
    blocking::blocking,
    containment::{Placement, remove_when_free},
};

/// The interval after a failed search for the keeper doubles from the first of these to the second.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(100);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// How long a keeper has to itself for removing its tree's enclosure and temporary files.
const REMOVAL_DELAY: Duration = Duration::from_secs(2);

pub(super) async fn supervise(attempt: Arc<Inner>, mut on_status: impl FnMut(Status)) -> Outcome {
    let outcome = match follow_keeper(&attempt, &mut on_status).await {
        Ok(outcome) => {
            tokio::spawn(remove_what_is_left(CgroupRemoval(attempt.placement.clone())));
            outcome
        }
        Err(ending) => cleanup::clean_up(&attempt, ending, on_status).await,
    };
    attempt.reported.send_modify(|reported| reported.is_over = true);
    outcome
}

/// A keeper may die between handing over the outcome and clearing up.
async fn remove_what_is_left(removal: CgroupRemoval) {
    tokio::time::sleep(REMOVAL_DELAY).await;
    removal.0.temp_dir().into_iter().for_each(remove_when_free);
    if removal.0.has_cgroups() {
        blocking(move || drop(removal)).await;
    }
}

/// Removes its cgroups when dropped, and so also when the runtime stops before the delay is over.
struct CgroupRemoval(Placement);

impl Drop for CgroupRemoval {
    fn drop(&mut self) {
        if self.0.has_cgroups()
            && let Err(error) = self.0.remove_enclosure()
        {
            tracing::warn!("{error}; the next start tries again");
        }
    }
}

/// The keeper's outcome, or else how the attempt ends for want of a keeper.
async fn follow_keeper(
    attempt: &Arc<Inner>,
    on_status: &mut impl FnMut(Status),
) -> Result<Outcome, Ending> {
    let id = attempt.id;
    let mut may_start = true;
    let mut interval = MIN_RETRY_INTERVAL;
    loop {
        match attempt.blocking(move |inner| inner.find_or_start_keeper(may_start)).await {
            Found::Outcome(outcome) => return Ok(*outcome),
            Found::Nothing(ending) => return Err(ending),
            Found::Unknown(cause) => {
                tracing::warn!("cannot look for the keeper of {id}: {cause}; retrying");
                tokio::time::sleep(interval).await;
                interval = (interval * 2).min(MAX_RETRY_INTERVAL);
            }
            Found::Keeper { stream, first_message } => {
                may_start &= first_message.is_none();
                match attempt.follow(stream, first_message, &mut *on_status).await {
                    Disconnect::Outcome(outcome) => return Ok(*outcome),
                    Disconnect::HungUp => {}
                    Disconnect::IgnoredKill => {
                        tracing::warn!("the keeper of {id} ignores a kill; killing both");
                        return Err(Ending::Lost("its keeper stopped answering".into()));
                    }
                }
            }
        }
    }
}
