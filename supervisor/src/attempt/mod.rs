//! The supervisor's side of one attempt.

mod find;
mod follow;
mod rescue;

use std::sync::{Arc, Mutex, PoisonError};

use find::Found;
use follow::Parting;
use serde::{Serialize, de::IgnoredAny};
use tokio::{
    sync::{self, OnceCell, watch},
    time::timeout,
};

use crate::{
    AttemptId, Ending, Error, Kill, Label, Outcome, Spec, Status,
    containment::Site,
    keeper::Cradle,
    link::Wishes,
    pressure::Scene,
    store::{AttemptDir, Claim, DISK_PATIENCE, Order, Shelf, Store},
};

/// One run of one command. Dropping this leaves the tree running, unless it is tethered.
#[derive(Clone)]
pub struct Attempt(Arc<Inner>);

struct Inner {
    id: AttemptId,
    store: Arc<Store>,
    /// Until it is archived or discarded.
    claim: Mutex<Option<Claim>>,
    cradle: Arc<Cradle>,
    dir: AttemptDir,
    site: Site,
    /// It was found unstarted, too long after anybody had looked after it.
    is_stale: bool,
    /// Held while the order is written. A kill has no directory for its cause until then.
    recording: sync::Mutex<()>,
    /// Set once the first kill is on the disk, or has failed to get there.
    first_kill: OnceCell<()>,
    wishes: watch::Sender<Wishes>,
    /// The latest measurement that the keeper has answered.
    measured: watch::Sender<u64>,
}

impl Attempt {
    pub(crate) fn new(
        id: AttemptId,
        (store, cradle): (Arc<Store>, Arc<Cradle>),
        site: Site,
        kill: Option<Kill>,
        is_stale: bool,
    ) -> Self {
        Self(Arc::new(Inner {
            id,
            dir: store.dir(Shelf::Attempts, id),
            claim: Mutex::new(Some(store.claim())),
            store,
            cradle,
            site,
            is_stale,
            recording: sync::Mutex::default(),
            first_kill: OnceCell::new_with(kill.as_ref().map(|_| ())),
            wishes: watch::Sender::new(Wishes { kill, ..Wishes::default() }),
            measured: watch::Sender::new(0),
        }))
    }

    /// Its name in the state directory.
    pub fn id(&self) -> AttemptId {
        self.0.id
    }

    pub(crate) fn site(&self) -> &Site {
        &self.0.site
    }

    pub(crate) async fn record<L: Label>(&self, order: Order<L>) -> Result<(), Error> {
        let _recording = self.0.recording.lock().await;
        self.blocking(move |Inner { store, dir, .. }| {
            store.reserve()?;
            let written = dir.create().and_then(|()| dir.order().write(&order));
            written.inspect_err(|_| drop(dir.remove()))
        })
        .await
    }

    /// Starts the keeper or finds it again, passes on its news, and returns once no process of
    /// the tree is left. Call it once; kills reach the keeper only while it runs.
    pub async fn supervise(&self, mut on_status: impl FnMut(Status)) -> Outcome {
        let mut may_start = true;
        let mut last = Status::default();
        let ending = loop {
            match self.blocking(move |inner| inner.find(may_start)).await {
                Found::Outcome(outcome) => return *outcome,
                Found::Nothing(ending) => break ending,
                Found::Unknown(cause, pause) => {
                    tracing::warn!(
                        "cannot look for the keeper of {}: {cause}; retrying",
                        self.id()
                    );
                    tokio::time::sleep(pause).await;
                }
                Found::Keeper { stream, is_new } => {
                    may_start &= !is_new;
                    let tell = |status: Status| {
                        last = status.clone();
                        on_status(status);
                    };
                    match self.0.follow(stream, tell).await {
                        Parting::Outcome(outcome) => return *outcome,
                        Parting::HungUp => {}
                        Parting::IgnoredKill => {
                            tracing::warn!(
                                "the keeper of {} ignores a kill; killing both",
                                self.id()
                            );
                            break Ending::Lost("its keeper stopped answering".into());
                        }
                    }
                }
            }
        };
        // Boxed, since it is rare and large.
        Box::pin(rescue::rescue(self, ending, last, on_status)).await
    }

    /// Records the cause, then has the tree killed. Only the first cause counts, though a later
    /// memory kill cuts its grace period short. A command that has ended keeps its own result.
    pub async fn kill(&self, kill: Kill) {
        let hurry = kill.cause.is_memory();
        let record = async || {
            let copy = kill.clone();
            let write = self.blocking(move |inner| {
                let _recorded = inner.recording.blocking_lock();
                inner.dir.kill().write_first(&copy)
            });
            let written = timeout(DISK_PATIENCE, write).await;
            match &written {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => tracing::warn!("{error}; killing with the cause in memory"),
                Err(_) => {
                    tracing::warn!("the state disk is slow; killing with the cause in memory")
                }
            }
            self.0.wishes.send_modify(|wishes| {
                wishes.kill = Some(kill);
                wishes.is_kill_recorded = matches!(written, Ok(Ok(true)));
            });
        };
        self.0.first_kill.get_or_init(record).await;
        self.0
            .wishes
            .send_if_modified(|wishes| hurry && !std::mem::replace(&mut wishes.hurry, true));
    }

    /// Returns once [`supervise`](Self::supervise) has passed on a status measured after this
    /// call. That never happens for a tree that is not running, so use a timeout.
    pub async fn measure(&self) {
        // Random, so that no answer to an earlier supervisor is taken for the answer to this.
        let mut number = fastrand::u64(1..);
        self.0.wishes.send_if_modified(|wishes| {
            let is_answered = wishes.measurement == *self.0.measured.borrow();
            if is_answered {
                wishes.measurement = number;
            }
            number = wishes.measurement;
            is_answered
        });
        let _ = self.0.measured.subscribe().wait_for(|answered| *answered == number).await;
    }

    /// Makes the kernel's OOM killer prefer this tree, by a score from 0 to 1000.
    pub fn set_oom_score_adj(&self, score: i32) {
        self.0.wishes.send_if_modified(|wishes| {
            std::mem::replace(&mut wishes.oom_score_adj, score) != score
        });
    }

    /// Gives the keeper the circumstances of a memory kill, for the log and the outcome. Call it
    /// before such a kill, and on a status that shows one; only the first call counts.
    pub fn explain(&self, scene: impl FnOnce() -> Scene) {
        if self.0.wishes.borrow().scene.is_none() {
            let scene = scene();
            self.0.wishes.send_modify(|wishes| wishes.scene = Some(scene));
        }
    }

    /// Reads back what was accepted.
    pub async fn spec(&self) -> Result<Option<Spec>, Error> {
        let order = self.blocking(|inner| inner.dir.order::<IgnoredAny>().read()).await;
        Ok(order?.map(|order| order.spec))
    }

    /// Replaces the caller's note on this attempt, which comes back with it after a restart.
    pub async fn write_note<N: Serialize + Send + 'static>(&self, note: N) -> Result<(), Error> {
        self.blocking(move |inner| inner.dir.note().write(&note)).await
    }

    /// Removes a finished attempt without a trace.
    pub async fn discard(&self) -> Result<(), Error> {
        self.blocking(|inner| {
            inner.release_claim();
            inner.dir.remove()
        })
        .await
    }

    /// Makes the outcome survive a power cut. Without this it survives any process's crash.
    pub async fn sync(&self) -> Result<(), Error> {
        self.blocking(|inner| inner.dir.sync()).await
    }

    /// Moves a finished attempt into the history, where recovery no longer takes it for work.
    pub async fn archive(&self) -> Result<(), Error> {
        self.blocking(|inner| {
            inner.release_claim();
            if !inner.dir.outcome().exists() {
                // A keeper that is holding the outcome for a full disk takes this as its leave.
                return inner.dir.remove();
            }
            let place = inner.store.dir(Shelf::History, inner.id);
            inner.dir.move_to(&place).or_else(|_| inner.dir.remove())
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Inner) -> T + Send + 'static,
    ) -> T {
        let inner = self.0.clone();
        blocking(move || work(&inner)).await
    }
}

impl Inner {
    fn release_claim(&self) {
        if let Some(claim) = self.claim.lock().unwrap_or_else(PoisonError::into_inner).take() {
            self.store.release(claim);
        }
    }
}

/// Runs file and process work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
