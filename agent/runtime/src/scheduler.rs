//! The one interface through which the agent calls its scheduler.

use async_trait::async_trait;
use framewarden_supervisor::{AttemptId, Outcome};

use crate::model::{Attempt, HostSnapshot};

/// A scheduler took a report.
pub struct Delivered {
    /// Which one, for the agent's log.
    pub scheduler: String,
}

/// No scheduler took a report. The text is what each of them said.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Undelivered(pub String);

/// Where a scheduler is to look for bookings.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    OnHost(&'a str),
    /// This costs it more, and is right even if it knows the host by another name.
    Anywhere,
}

/// Each call is one try, bounded in time. The reporter does the repeating.
#[async_trait]
pub trait Scheduler: Send + Sync {
    /// Announces the host and its capacity.
    async fn send_boot(&self, host: HostSnapshot) -> Result<Delivered, Undelivered>;

    /// Tells of the host and its live frames.
    async fn send_status(
        &self,
        host: HostSnapshot,
        frames: Vec<Attempt>,
    ) -> Result<Delivered, Undelivered>;

    /// Tells how a frame ended. Success is the acknowledgement.
    async fn send_completion(
        &self,
        host: HostSnapshot,
        frame: &Attempt,
        outcome: &Outcome,
    ) -> Result<Delivered, Undelivered>;

    /// Those of `frames` that it clearly has no booking for. A scheduler that cannot say names none.
    async fn find_unbooked(
        &self,
        frames: &[Attempt],
        lookup: Lookup<'_>,
    ) -> Result<Vec<AttemptId>, Undelivered>;
}
