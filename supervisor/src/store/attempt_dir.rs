//! The files of one attempt.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{KEEPER_ADDRESS, REMOVED, Record, os, reserved_space::ReservedSpace};
use crate::{
    Kill, Outcome, Spec, Uptime,
    containment::Placement,
    error::{Doing, Error},
    process::ProcessId,
    shared_memory::Listing,
};

/// All that a keeper needs. Once it is written, the attempt is accepted.
#[derive(Serialize, Deserialize)]
pub(crate) struct LaunchRecord<L> {
    pub(crate) spec: Spec,
    #[serde(rename = "label")]
    pub(crate) metadata: L,
    #[serde(rename = "site")]
    pub(crate) placement: Placement,
    pub(crate) boot_id: String,
    pub(crate) accepted: SystemTime,
    #[serde(default)]
    pub(crate) accepted_uptime: Option<Uptime>,
}

/// Written before the command is spawned, so that it is never spawned again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Started {
    pub(crate) at: SystemTime,
    #[serde(default)]
    pub(crate) uptime: Option<Uptime>,
    /// Tells this attempt's log from that of a retry elsewhere.
    pub(crate) log_inode: u64,
    /// Tells it from a later file that has been given the same inode.
    #[serde(default)]
    pub(crate) log_created: Option<SystemTime>,
    /// The host's, before the tree could add to it.
    #[serde(default)]
    pub(crate) shared_memory: Option<Listing>,
}

#[derive(Clone)]
pub(crate) struct AttemptDir(PathBuf);

impl AttemptDir {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn create(&self) -> Result<(), Error> {
        os::create_private(&self.0).doing("create", &self.0)
    }

    pub(crate) fn launch_record<L>(&self) -> Record<LaunchRecord<L>> {
        Record::at(self.0.join("order.json"))
    }

    pub(crate) fn started(&self) -> Record<Started> {
        self.guaranteed("started.json")
    }

    pub(crate) fn leader(&self) -> Record<ProcessId> {
        Record::at(self.0.join("leader.json"))
    }

    pub(crate) fn kill(&self) -> Record<Kill> {
        self.guaranteed("kill.json")
    }

    pub(crate) fn outcome(&self) -> Record<Outcome> {
        self.guaranteed("outcome.json")
    }

    /// The caller's own changing record.
    pub(crate) fn note<N>(&self) -> Record<N> {
        self.guaranteed("note.json")
    }

    /// Whether a keeper may have been set to work.
    pub(crate) fn has_had_keeper(&self) -> bool {
        self.0.join(KEEPER_ADDRESS).exists() || self.started().exists()
    }

    /// Makes the launch record and the outcome survive a power cut.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.launch_record::<()>().sync()?;
        self.outcome().sync()?;
        self.0.parent().map_or(Ok(()), |parent| os::sync(parent).doing("sync", parent))
    }

    pub(crate) fn move_to(&self, place: &Self) -> Result<(), Error> {
        os::rename(&self.0, &place.0).doing("move", &self.0)
    }

    pub(crate) fn remove(&self) -> Result<(), Error> {
        // What a crash leaves then has a name that says so, and a keeper can add nothing to it.
        let removed = self.0.with_extension(REMOVED);
        if fs::rename(&self.0, &removed).is_err() {
            let _ = fs::remove_file(self.launch_record::<()>().path());
        }
        // An empty one, as after a launch that found no descriptor, can go without any.
        let remove = |dir| fs::remove_dir(dir).or_else(|_| fs::remove_dir_all(dir));
        [&self.0, &removed].into_iter().try_for_each(|dir| match remove(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.doing("remove", dir),
        })
    }

    /// A record without which a restart could run the command again, or report it wrongly.
    fn guaranteed<T>(&self, name: &str) -> Record<T> {
        Record::at(self.0.join(name)).backed_by(self.state_dir().map(ReservedSpace::of))
    }

    /// A keeper is given only its own directory, which is `STATE/attempts/ID`.
    fn state_dir(&self) -> Option<&Path> {
        self.0.parent()?.parent()
    }
}
