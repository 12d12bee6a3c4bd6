//! The files of one attempt.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Record, Shelf, os, spares::Spares};
use crate::{
    Kill, Outcome, Spec,
    containment::Site,
    error::{Doing, Error},
    link,
    process::ProcessId,
};

/// All that a keeper needs. Once it is written, the attempt is accepted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order<L> {
    pub(crate) spec: Spec,
    pub(crate) label: L,
    pub(crate) site: Site,
    pub(crate) boot_id: String,
    pub(crate) accepted: SystemTime,
}

/// Written before the command is spawned, so that it is never spawned again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Started {
    pub(crate) at: SystemTime,
    /// Tells this attempt's log from that of a retry elsewhere.
    pub(crate) log_inode: u64,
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
        super::create_private(&self.0)
    }

    pub(crate) fn order<L>(&self) -> Record<Order<L>> {
        Record::at(self.0.join("order.json"))
    }

    pub(crate) fn started(&self) -> Record<Started> {
        self.vital("started.json")
    }

    pub(crate) fn leader(&self) -> Record<ProcessId> {
        Record::at(self.0.join("leader.json"))
    }

    pub(crate) fn kill(&self) -> Record<Kill> {
        self.vital("kill.json")
    }

    pub(crate) fn outcome(&self) -> Record<Outcome> {
        self.vital("outcome.json")
    }

    /// The caller's own changing record.
    pub(crate) fn note<N>(&self) -> Record<N> {
        self.vital("note.json")
    }

    /// Whether a keeper may have been set to work.
    pub(crate) fn has_had_keeper(&self) -> bool {
        self.0.join(link::ADDRESS).exists() || self.started().exists()
    }

    /// Makes the order and the outcome survive a power cut.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.order::<()>().sync()?;
        self.outcome().sync()?;
        self.0.parent().map_or(Ok(()), super::sync)
    }

    pub(crate) fn move_to(&self, place: &Self) -> Result<(), Error> {
        os::rename(&self.0, &place.0).doing("move", &self.0)
    }

    pub(crate) fn remove(&self) -> Result<(), Error> {
        // What a crash leaves is then plainly rubbish, and a keeper can add nothing to it.
        let rubbish = self.0.with_extension(super::RUBBISH);
        let doomed = if fs::rename(&self.0, &rubbish).is_ok() {
            &rubbish
        } else {
            let _ = fs::remove_file(self.order::<()>().path());
            &self.0
        };
        match fs::remove_dir_all(doomed) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove", doomed),
        }
    }

    /// A record without which a restart could run the command again, or report it wrongly.
    fn vital<T>(&self, name: &str) -> Record<T> {
        let root = self.0.ancestors().nth(2);
        let spares = root.map(|root| Spares(root.join(Shelf::Spares.name())));
        Record::at(self.0.join(name)).backed_by(spares)
    }
}
