//! Where one attempt lives, and the removal of all that it owns there.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Enclosure, EnclosureEvent, os::backend::Backend};
use crate::{Engine, Error, Kill, Limits, error::Doing, temp_dir::TempDir};

const RELEASE_AGAIN_SECONDS: [u64; 8] = [1, 2, 4, 8, 15, 30, 60, 180];

/// Names everything that an attempt owns on the host, apart from its records and its log.
///
/// It is stored in the launch record, so that a keeper and whoever cleans up after it agree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// The name of its enclosure, and the value of [`MARKER`](super::MARKER) in its processes.
    pub(crate) name: String,
    #[cfg_attr(unix, serde(rename = "cgroups"))]
    #[cfg_attr(windows, serde(rename = "has_job"))]
    pub(super) backend: Backend,
    /// Where its keeper moves to, out of the supervisor's cgroups.
    #[cfg(unix)]
    pub(super) keeper_cgroups: Vec<PathBuf>,
    /// The folder that its temporary directory is in, if it has one.
    pub(crate) temp_parent: Option<PathBuf>,
    /// That directory's name. Without one it is `name`.
    #[serde(default)]
    pub(crate) temp_name: Option<String>,
    /// What may have a container of this name, if the attempt runs in an image.
    #[serde(rename = "runtime")]
    pub(crate) engine: Option<Engine>,
}

impl Placement {
    /// Moves this process out of the cgroups that are emptied when its supervisor stops. Windows
    /// needs nothing: its service manager ends a service's own process and no other.
    pub(crate) fn move_keeper(&self) -> Result<(), Error> {
        #[cfg(unix)]
        for dir in &self.keeper_cgroups {
            crate::cgroup::files::join(dir)?;
        }
        Ok(())
    }

    /// Makes the enclosure, with the system enforcing `limits` where it can. Call
    /// [`release`](Self::release) afterwards, even if this fails.
    pub(crate) fn create(
        &self,
        limits: &Limits,
        on_event: impl Fn(EnclosureEvent) + Send + 'static,
    ) -> Result<Arc<dyn Enclosure>, Error> {
        // What an earlier keeper left may be unusable: a kill that is cut short leaves a cgroup frozen.
        self.remove_enclosure()?;
        self.backend.create(&self.name, limits, on_event)
    }

    /// Removes the enclosure, and any container. Its processes must be gone.
    ///
    /// This and [`remove_files`](Self::remove_files) remove all that an attempt owns: for the keeper,
    /// for the clean-up after a dead keeper, and for the sweep. What is already gone is no error.
    pub(crate) fn release(&self) -> Result<(), Error> {
        let removed = self.remove_enclosure();
        if let Some(engine) = &self.engine {
            engine.remove(&self.name).doing("remove the container", Path::new(&self.name))?;
        }
        removed
    }

    /// After a [`release`](Self::release) that failed. An engine may be down, or the host out of pids.
    pub(crate) fn keep_releasing(&self) -> Result<(), Error> {
        let mut released = Ok(());
        for seconds in RELEASE_AGAIN_SECONDS {
            thread::sleep(Duration::from_secs(seconds));
            released = self.release();
            if released.is_ok() {
                break;
            }
        }
        released
    }

    /// That part of [`release`](Self::release) which needs no engine.
    pub(crate) fn remove_enclosure(&self) -> Result<(), Error> {
        self.backend.remove(&self.name)
    }

    pub(crate) fn temp_dir(&self) -> Option<TempDir> {
        let folder = self.temp_name.as_ref().unwrap_or(&self.name);
        self.temp_parent.as_ref().map(|parent| TempDir::new(parent.join(folder), &self.name))
    }

    /// Whether any is still there. It never waits.
    pub(crate) fn has_cgroups(&self) -> bool {
        self.backend.has_cgroups(&self.name)
    }

    #[cfg(unix)]
    pub(crate) fn memory_cgroup(&self) -> Option<PathBuf> {
        self.backend.memory_cgroup(&self.name)
    }

    /// Removes the temporary directory. That can take long, so no outcome waits for it.
    pub(crate) fn remove_files(&self) -> Result<(), Error> {
        self.temp_dir().map_or(Ok(()), |temp_dir| temp_dir.remove())
    }

    /// The enclosure, if it is of a kind that outlives its keeper.
    pub(super) fn find_enclosure(&self) -> Option<Box<dyn Enclosure>> {
        self.backend.find(&self.name)
    }

    /// The kernel's record of an OOM kill that no keeper saw. It goes with the enclosure.
    pub(crate) fn past_oom_kill(&self, limits: &Limits) -> Option<Kill> {
        self.find_enclosure()?.past_oom_kill(limits)
    }
}
