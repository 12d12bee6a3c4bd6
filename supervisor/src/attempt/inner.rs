//! What the handles of one attempt share.

use std::sync::{Arc, Mutex, PoisonError};

use serde::de::IgnoredAny;
use tokio::{
    sync::{self, OnceCell, watch},
    time::timeout,
};

use crate::{
    AttemptId, Error, Kill, Spec, Status,
    anchor::Anchor,
    blocking::blocking,
    containment::Placement,
    keeper::ForkServer,
    link::DesiredState,
    store::{AttemptDir, KILL_RECORD_TIMEOUT, SpaceLease, Store, Subdirectory},
};

pub(crate) struct Inner {
    pub(super) id: AttemptId,
    pub(super) store: Arc<Store>,
    /// Until the attempt is acknowledged.
    lease: Mutex<Option<SpaceLease>>,
    pub(super) fork_server: Arc<ForkServer>,
    pub(super) anchor: Option<Anchor>,
    pub(super) dir: AttemptDir,
    /// Where this supervisor would start its keeper. The launch record says where one was started.
    pub(super) placement: Placement,
    /// It was found unstarted, too long after anybody had looked after it.
    pub(super) is_stale: bool,
    /// Its spec's `kill_on_parent_exit`, from its acceptance here until a keeper is first started.
    pub(super) new: Mutex<Option<bool>>,
    /// Held while the launch record is written. A kill has no directory for its cause until then.
    pub(super) recording: sync::Mutex<()>,
    /// Set once the first kill is on the disk, or has failed to get there.
    first_kill: OnceCell<()>,
    pub(super) desired: watch::Sender<DesiredState>,
    pub(super) reported: watch::Sender<Reported>,
}

/// What the keeper last said.
#[derive(Default)]
pub(super) struct Reported {
    pub(super) status: Status,
    /// The latest request for a measurement that `status` answers.
    pub(super) measurement: u64,
    /// There is an outcome, so it will say no more.
    pub(super) is_over: bool,
}

/// What a supervisor gives each of its attempts.
pub(crate) struct Origin {
    pub(crate) store: Arc<Store>,
    pub(crate) fork_server: Arc<ForkServer>,
    pub(crate) anchor: Option<Anchor>,
    pub(crate) placement: Placement,
}

impl Inner {
    pub(crate) fn new(id: AttemptId, origin: Origin) -> Self {
        let Origin { store, fork_server, anchor, placement } = origin;
        Self {
            id,
            dir: store.dir(Subdirectory::Attempts, id),
            lease: Mutex::new(Some(store.lease_space())),
            store,
            fork_server,
            anchor,
            placement,
            is_stale: false,
            new: Mutex::default(),
            recording: sync::Mutex::default(),
            first_kill: OnceCell::new(),
            desired: watch::Sender::default(),
            reported: watch::Sender::default(),
        }
    }

    /// An attempt that an earlier supervisor accepted, with the kill that is on its record.
    pub(crate) fn recovered(
        id: AttemptId,
        origin: Origin,
        kill: Option<Kill>,
        is_stale: bool,
    ) -> Self {
        let is_kill_recorded = kill.is_some();
        let desired = DesiredState { kill, is_kill_recorded, ..DesiredState::default() };
        Self {
            is_stale,
            first_kill: OnceCell::new_with(is_kill_recorded.then_some(())),
            desired: watch::Sender::new(desired),
            ..Self::new(id, origin)
        }
    }

    /// As [`Handle::kill`](crate::Handle::kill).
    pub(super) async fn kill(self: &Arc<Self>, kill: Kill) {
        let skips_grace = kill.cause.is_memory();
        self.first_kill.get_or_init(|| self.record_and_send(kill)).await;
        if skips_grace {
            self.desired.send_modify(|desired| desired.skip_grace = true);
        }
    }

    async fn record_and_send(self: &Arc<Self>, kill: Kill) {
        let copy = kill.clone();
        let write = self.blocking(move |inner| {
            let _launch_is_recorded = inner.recording.blocking_lock();
            inner.dir.kill().write_first(&copy)
        });
        let written = timeout(KILL_RECORD_TIMEOUT, write).await;
        match &written {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::warn!("{error}; killing with the cause in memory"),
            Err(_) => tracing::warn!("the state disk is slow; killing with the cause in memory"),
        }
        self.desired.send_modify(|desired| {
            desired.kill = Some(kill);
            desired.is_kill_recorded = matches!(written, Ok(Ok(true)));
            desired.is_disk_slow = written.is_err();
        });
    }

    pub(super) async fn read_spec(self: &Arc<Self>) -> Result<Option<Spec>, Error> {
        let read = |inner: &Self| inner.dir.launch_record::<IgnoredAny>().read();
        Ok(self.blocking(read).await?.map(|record| record.spec))
    }

    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let inner = self.clone();
        blocking(move || work(&inner)).await
    }

    /// Where this supervisor would start `spec`.
    pub(super) fn placement_for(&self, spec: &Spec) -> Placement {
        let mut placement = self.placement.clone();
        placement.engine = spec.image.as_ref().map(|image| image.engine.clone());
        placement
    }

    /// A recorded placement, under the name that this attempt must have. That is derived and not
    /// read, so that no record can point us at another supervisor's cgroups.
    pub(super) fn own(&self, mut recorded: Placement) -> Placement {
        recorded.name.clone_from(&self.placement.name);
        recorded
    }

    pub(super) fn end_lease(&self) {
        let lease = self.lease.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(lease) = lease {
            self.store.end_lease(lease);
        }
    }
}
