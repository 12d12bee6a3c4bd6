//! The owner of a state directory, from which attempts come.

use std::{
    env,
    marker::PhantomData,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    AttemptId, Containment, Engine, Error, Keeper, Metadata, Preference, Recovery, Reserved,
    Running, Spec,
    anchor::Anchor,
    attempt::Inner,
    blocking::{blocking, retrying},
    host::MemoryGauge,
    log_reader::RecordedLog,
    recovery,
    store::{Store, Subdirectory},
    sweep,
    workspace::Workspace,
};

/// The owner of a state directory, and of every cgroup and process named after it.
///
/// `M` is the caller's own record of each attempt.
///
/// File work goes to tokio's blocking pool, which panics if it has no thread and can start none. To
/// kill on a host that is out of pids, give the runtime a long `thread_keep_alive`.
pub struct Supervisor<M> {
    workspace: Workspace,

    metadata: PhantomData<fn() -> M>,
}

/// Where a supervisor puts its trees.
#[derive(Clone, Debug)]
pub struct Options {
    /// What holds each tree together.
    pub containment: Preference,
    /// Keepers and trees live in and below the cgroups of this process, so that emptying the
    /// supervisor's own spares them. Those cgroups must have been delegated. Once it has ended, an
    /// attempt that is left without a keeper counts as killed for a shutdown.
    pub anchor: Option<u32>,
    /// Each tree gets a temporary directory of its own in here, which is removed after any ending.
    /// It is the tree's `TMPDIR`, and on Windows its `TEMP` and `TMP`, unless the spec sets those.
    pub temp_dir: Option<PathBuf>,
    /// Where to look, at the start, for containers of this directory that no record accounts for.
    pub engine: Option<Engine>,
    /// No supervisor has had this path, so the start need not search the host for what one left.
    pub is_path_new: bool,
}

impl Default for Options {
    /// The best containment, and the system's temporary directory.
    fn default() -> Self {
        Self {
            containment: Preference::Auto,
            anchor: None,
            temp_dir: Some(env::temp_dir()),
            engine: None,
            is_path_new: false,
        }
    }
}

impl<M: Metadata> Supervisor<M> {
    /// Creates and locks `state_dir`, and returns what an earlier supervisor left there.
    ///
    /// A damaged record is set aside with a warning, and every process and cgroup of this directory
    /// that no record accounts for is removed. A record that merely cannot be read now is an error,
    /// and nothing is killed.
    ///
    /// On cgroup v2 this process may move into a child of its cgroup, until this is dropped.
    pub async fn open(
        state_dir: impl AsRef<Path>,
        keeper: Keeper<M>,
        Options { containment, anchor, temp_dir, engine, is_path_new }: Options,
    ) -> Result<(Self, Recovery<M>), Error> {
        let store = Arc::new(Store::open(state_dir.as_ref())?);
        // A keeper works in the root directory.
        let temp_dir = temp_dir.map(|dir| path::absolute(&dir).unwrap_or(dir));
        let workspace = Workspace::new(
            store,
            keeper.into_fork_server(),
            containment,
            anchor,
            temp_dir,
            engine,
        )?;

        let recovery = recovery::recover(&workspace)?;
        sweep::keep_removing_containers(&workspace);
        if !is_path_new {
            let (unfinished, finished) = recovery.ids();
            sweep::remove_orphans(&workspace, &unfinished, &finished).await;
        }
        Ok((Self { workspace, metadata: PhantomData }, recovery))
    }

    /// Opens a state directory to read its finished attempts and their logs, and for nothing else.
    ///
    /// It takes no lock, makes no cgroup, and kills and removes nothing. Every attempt that has an
    /// outcome is returned as history.
    pub fn inspect(state_dir: &Path, keeper: Keeper<M>) -> Result<(Self, Recovery<M>), Error> {
        let store = Arc::new(Store::inspect(state_dir)?);
        let recovery = recovery::inspect(&store);
        let (fork_server, containment) = (keeper.into_fork_server(), Preference::ProcessGroup);
        let workspace = Workspace::new(store, fork_server, containment, None, None, None)?;
        Ok((Self { workspace, metadata: PhantomData }, recovery))
    }

    /// Records an attempt and starts it. After an error nothing has started.
    ///
    /// A command that cannot be started is no error here: that is its outcome.
    pub async fn spawn(&self, spec: Spec, metadata: M) -> Result<Running<M>, Error> {
        Ok(self.reserve().accept(spec, metadata).await?.start())
    }

    /// The first step of [`spawn`](Self::spawn), for a caller that needs the id before the record,
    /// or that queues attempts.
    pub fn reserve(&self) -> Reserved<M> {
        let id = AttemptId::random();
        Reserved::new(Inner::new(id, self.workspace.origin(id)))
    }

    /// Call this twice a minute while accepted attempts wait to be started. A successor that comes
    /// over two minutes after the last call reports them lost, and does not start them.
    pub async fn heartbeat(&self) {
        let store = self.workspace.store.clone();
        blocking(move || store.heartbeat()).await;
    }

    /// Ends the process that keepers are forked from, which would otherwise stay a second for the
    /// next. Call it before waiting for all of this process's children. A later start brings it back.
    pub fn stop_fork_server(&self) {
        self.workspace.fork_server.stop();
    }

    /// Tries whether the state directory could take another attempt. It blocks on the disk.
    pub fn probe_state_dir(&self) -> Result<(), Error> {
        self.workspace.store.probe()
    }

    /// Whether the process that [`Options::anchor`] named has ended.
    pub fn has_lost_anchor(&self) -> bool {
        self.workspace.anchor.is_some_and(Anchor::has_ended)
    }

    /// What new attempts run in.
    pub fn containment(&self) -> Containment {
        self.workspace.root.containment()
    }

    /// What that containment cannot promise, and why there is none better.
    pub fn caveat(&self) -> Option<String> {
        self.workspace.root.caveat()
    }

    /// A gauge of the memory that the trees can have: the machine's, within their cgroups' limits.
    pub fn gauge(&self) -> Result<MemoryGauge, Error> {
        MemoryGauge::new(self.workspace.anchor.map(|anchor| anchor.pid))
    }

    /// Reads an attempt's records, and touches no log. `None` if it has opened none so far.
    pub fn recorded_log(&self, id: AttemptId) -> Result<Option<RecordedLog>, Error> {
        RecordedLog::find(&self.workspace.store, id)
    }

    /// Removes an attempt from the history.
    pub async fn forget(&self, id: AttemptId) -> Result<(), Error> {
        let dir = self.workspace.store.dir(Subdirectory::History, id);
        retrying(move || dir.remove()).await
    }

    /// The caller's note on what belongs to no one attempt. One that is damaged is set aside.
    pub fn read_host_note<N: DeserializeOwned>(&self) -> Result<Option<N>, Error> {
        let store = &self.workspace.store;
        store.read_or_set_aside(&store.host_note())
    }

    /// Replaces that note, so that it survives even a power cut.
    pub async fn write_host_note<N: Serialize + Send + 'static>(
        &self,
        note: N,
    ) -> Result<(), Error> {
        let record = self.workspace.store.host_note();
        blocking(move || record.write(&note).and_then(|()| record.sync())).await
    }
}
