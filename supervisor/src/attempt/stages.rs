//! The stages of an attempt. Each method that leads to the next consumes the one before, so an
//! attempt cannot be started twice, or acknowledged before it has ended.

use std::{panic, sync::PoisonError, time::SystemTime};

use tokio::task::JoinHandle;

use super::{handle::Handle, inner::Inner, supervise::supervise};
use crate::{
    AttemptId, Error, Kill, Metadata, Outcome, Spec, Status, Uptime,
    blocking::retrying,
    store::{LaunchRecord, Subdirectory},
};

/// An attempt that has an id and nothing else. It can already be killed, and will then never start.
#[must_use = "nothing runs until it is accepted and started"]
pub struct Reserved<M>(Handle<M>);

/// An attempt that is on the disk. It runs at most once and gets exactly one outcome, from this
/// supervisor or a later one.
#[must_use = "nothing runs, and no kill takes effect, until it is started"]
pub struct Accepted<M>(Handle<M>);

/// An attempt that a task is supervising.
///
/// Dropping this leaves the tree running. Its outcome then comes back from the next
/// [`Supervisor::open`](crate::Supervisor::open).
#[must_use = "an outcome stays in the state directory until it is acknowledged"]
pub struct Running<M> {
    handle: Handle<M>,
    task: JoinHandle<Outcome>,
}

/// An attempt with no process left. It comes back after every restart until it is acknowledged.
#[must_use = "an outcome stays in the state directory until it is acknowledged"]
pub struct Finished<M> {
    handle: Handle<M>,
    outcome: Outcome,
}

impl<M: Metadata> Reserved<M> {
    pub(crate) fn new(inner: Inner) -> Self {
        Self(Handle::new(inner))
    }

    /// Its name in the state directory.
    pub fn id(&self) -> AttemptId {
        self.0.id()
    }

    /// For killing it from elsewhere.
    pub fn handle(&self) -> Handle<M> {
        self.0.clone()
    }

    /// Records what to run. After an error nothing has started, and nothing is left on the disk.
    pub async fn accept(self, spec: Spec, metadata: M) -> Result<Accepted<M>, Error> {
        let inner = self.0.inner();
        let placement = inner.placement_for(&spec);
        *inner.new.lock().unwrap_or_else(PoisonError::into_inner) = Some(spec.kill_on_parent_exit);
        let record = LaunchRecord {
            spec,
            metadata,
            placement,
            boot_id: inner.store.boot_id.clone(),
            accepted: SystemTime::now(),
            accepted_uptime: Some(Uptime::now()),
        };
        let recording = inner.recording.lock().await;
        inner.blocking(move |inner| write_launch_record(inner, &record)).await?;
        drop(recording);
        Ok(Accepted(self.0))
    }
}

fn write_launch_record<M: Metadata>(inner: &Inner, record: &LaunchRecord<M>) -> Result<(), Error> {
    inner.store.reserve_space()?;
    let written = inner.dir.create().and_then(|()| inner.dir.launch_record().write(record));
    if written.is_err() {
        let _ = inner.dir.remove();
    }
    written
}

impl<M: Metadata> Accepted<M> {
    pub(crate) fn recovered(inner: Inner) -> Self {
        Self(Handle::new(inner))
    }

    /// Its name in the state directory.
    pub fn id(&self) -> AttemptId {
        self.0.id()
    }

    /// For killing and measuring it from elsewhere.
    pub fn handle(&self) -> Handle<M> {
        self.0.clone()
    }

    /// Starts its keeper, or takes over the keeper or the outcome that an earlier supervisor left.
    pub fn start(self) -> Running<M> {
        self.start_with(|_| ())
    }

    /// As [`start`](Self::start), and calls `on_status` with each change.
    pub fn start_with(self, on_status: impl FnMut(Status) + Send + 'static) -> Running<M> {
        let task = tokio::spawn(supervise(self.0.inner().clone(), on_status));
        Running { handle: self.0, task }
    }
}

impl<M: Metadata> Running<M> {
    /// For killing and measuring it while another task waits.
    pub fn handle(&self) -> Handle<M> {
        self.handle.clone()
    }

    /// As [`Handle::kill`].
    pub async fn kill(&self, kill: Kill) {
        self.handle.kill(kill).await;
    }

    /// Returns once no process of the tree is left.
    pub async fn wait(self) -> Finished<M> {
        match self.task.await.map_err(|error| error.try_into_panic()) {
            Ok(outcome) => Finished { handle: self.handle, outcome },
            Err(Ok(panic)) => panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl<M: Metadata> Finished<M> {
    /// Its name in the state directory.
    pub fn id(&self) -> AttemptId {
        self.handle.id()
    }

    /// How it ended.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// Makes the outcome survive a power cut. Without this it survives any process's crash.
    pub async fn sync(&self) -> Result<(), Error> {
        self.handle.inner().blocking(|inner| inner.dir.sync()).await
    }

    /// Removes the attempt from the state directory. Call it once the outcome has been acted on.
    pub async fn ack(self) -> Result<(), Error> {
        let inner = self.handle.inner().clone();
        retrying(move || {
            inner.end_lease();
            inner.dir.remove()
        })
        .await
    }

    /// As [`ack`](Self::ack), but keeps the records in the history until
    /// [`Supervisor::forget`](crate::Supervisor::forget).
    pub async fn archive(self) -> Result<(), Error> {
        let inner = self.handle.inner().clone();
        let archive = move || {
            inner.end_lease();
            if !inner.dir.outcome().exists() {
                // A keeper that could not store the outcome waits until its directory is gone.
                return inner.dir.remove();
            }
            let place = inner.store.dir(Subdirectory::History, inner.id);
            inner.dir.move_to(&place).or_else(|_| inner.dir.remove())
        };
        retrying(archive).await
    }
}
