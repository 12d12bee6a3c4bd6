//! Taking a launch in.

use std::{sync::Arc, time::SystemTime};

use framewarden_supervisor::Spec;

use super::Agent;
use crate::frames::{Admission, Launch, Purpose, Refusal};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the launch cannot be recorded, so nothing was started: {0}")]
    Unrecorded(#[from] framewarden_supervisor::Error),
}

impl Agent {
    /// Returns once the launch is recorded; the command starts afterwards.
    pub(crate) async fn launch(
        self: Arc<Self>,
        mut launch: Launch,
        spec: Spec,
    ) -> Result<(), LaunchError> {
        let _one_at_a_time = self.launching.lock().await;
        self.look_at_memory();
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        launch.sequence = self.table().next_sequence(clock.try_into().unwrap_or(0));
        let (launch, attempt) = (Arc::new(launch), self.supervisor.new_attempt());
        let id = attempt.id();

        let supersedes = match self.change(|table| table.admit(id, launch.clone()))? {
            Admission::New { supersedes } => supersedes,
            Admission::Repeat(known) => {
                tracing::debug!("{} was launched again; nothing to do", launch.title());
                self.save_note(known).await;
                return Ok(());
            }
        };
        let handle = self.register(attempt, None);
        let purpose = Purpose::Frame(Launch::clone(&launch).into());
        if let Err(error) = self.supervisor.accept(&handle.attempt, spec, &purpose).await {
            self.handles().remove(&id);
            self.change(|table| table.withdraw(id));
            return Err(error.into());
        }
        if let Some(earlier) = supersedes.and_then(|earlier| self.handle(earlier)) {
            earlier.superseded.notify_one();
        }
        tracing::info!(attempt = %id, "accepted {} with {}", launch.title(), launch.resources());
        tokio::spawn(self.clone().see_through(handle, launch));
        Ok(())
    }
}
