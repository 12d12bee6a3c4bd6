//! Taking a launch in.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::SystemTime,
};

use framewarden_supervisor::Spec;
use tokio::sync::{Mutex, MutexGuard};

use super::Agent;
use crate::{
    frames::{Admission, Assignment, Launch, Purpose, Refusal},
    opencue::assignment,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the launch cannot be recorded, so nothing was started: {0}")]
    Unrecorded(#[from] framewarden_supervisor::Error),
}

/// A launch holds one from admission to record, so that no repeat is told OK of a launch that then
/// fails. Only launches of one frame must share one. Their number bounds the writes under way.
#[derive(Default)]
pub(super) struct Turnstiles {
    locks: [Mutex<()>; 8],
    hasher: RandomState,
}

impl Turnstiles {
    async fn pass(&self, frame_id: &str) -> MutexGuard<'_, ()> {
        let [byte, ..] = self.hasher.hash_one(frame_id).to_le_bytes();
        self.locks[usize::from(byte) % self.locks.len()].lock().await
    }
}

impl Agent {
    /// Returns once the launch is recorded; the command starts afterwards.
    pub(crate) async fn launch(
        self: Arc<Self>,
        mut launch: Launch,
        mut spec: Spec,
    ) -> Result<(), LaunchError> {
        let _one_at_a_time = self.launching.pass(&launch.key.frame_id).await;
        self.glance_at_memory();
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        launch.sequence = self.table().next_sequence(clock.try_into().unwrap_or(0));
        launch.assignment = self.assign(&launch, &spec);
        assignment::apply(
            &mut spec,
            &launch.assignment,
            &self.machine.topology,
            &self.table().gpus,
        );
        spec.low_priority = self.settings().workstation.desktop;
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

    /// A frame that cannot have whole cores, as where more are on offer than there are, is not pinned.
    fn assign(&self, launch: &Launch, spec: &Spec) -> Assignment {
        let (table, hundredths) = (self.table(), launch.cores.hundredths().unsigned_abs() as usize);
        let mut assignment = Assignment { cores: Vec::new(), gpus: table.choose_gpus(launch.gpus) };
        if self.settings().frames.pin
            && assignment::is_threadable(spec)
            && hundredths.is_multiple_of(100)
        {
            let taken = table.pinned_cpus();
            let cores = self.machine.topology.choose(hundredths / 100, |cpu| taken.contains(&cpu));
            assignment.cores = cores.unwrap_or_default();
        }
        assignment
    }
}
