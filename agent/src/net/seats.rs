//! Limits on how much callers may have open at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::Caller;

/// Given back when dropped.
pub(crate) type Seat = OwnedSemaphorePermit;

/// Callers without full rights have seats of their own, so they cannot keep a scheduler out.
pub(crate) struct Seats {
    /// In the plural.
    what: &'static str,
    trusted: (usize, Arc<Semaphore>),
    guests: (usize, Arc<Semaphore>),
}

impl Seats {
    pub(crate) fn new(what: &'static str, trusted: usize, guests: usize) -> Self {
        let [trusted, guests] = [trusted, guests].map(|most| (most, Semaphore::new(most).into()));
        Self { what, trusted, guests }
    }

    pub(crate) fn take(&self, caller: &Caller) -> Result<Seat, Status> {
        let ((most, free), with) = match caller.has_full_rights() {
            true => (&self.trusted, "with"),
            false => (&self.guests, "without"),
        };
        free.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "callers {with} full rights have {most} {} open, which is the most; close some",
                self.what
            ))
        })
    }
}
