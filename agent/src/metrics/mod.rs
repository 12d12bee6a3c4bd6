//! Prometheus metrics.

use std::{sync::Arc, time::SystemTime};

use anyhow::Result;
use framewarden_supervisor::Outcome;

use crate::{agent::Agent, frames::Launch};

/// What has to be counted as it happens. The rest is read from the table at each scrape.
#[derive(Default)]
pub(crate) struct Metrics {}

impl Metrics {
    /// Once for each attempt whose command started, with the time that it did.
    pub(crate) fn note_start(&self, _launch: &Launch, _started: SystemTime) {}

    pub(crate) fn note_outcome(&self, _launch: &Launch, _outcome: &Outcome) {}
}

/// Returns once the listener, if one is configured, is bound.
pub(crate) async fn serve(_agent: &Arc<Agent>) -> Result<()> {
    Ok(())
}
