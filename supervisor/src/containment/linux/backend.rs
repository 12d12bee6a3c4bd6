//! The kinds of enclosure that Linux has.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{cgroup::CgroupDirs, subreaper::Subreaper};
use crate::{
    Error, Limits,
    cgroup::files,
    containment::{Enclosure, EnclosureEvent},
};

/// What holds a tree together. The variants are stored without a tag, so each has its own shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(in crate::containment) enum Backend {
    /// A child of each of these cgroups.
    Cgroups(CgroupDirs),
    ProcessGroup,
}

impl Backend {
    pub(in crate::containment) fn create(
        &self,
        name: &str,
        limits: &Limits,
        _on_event: impl Fn(EnclosureEvent),
    ) -> Result<Arc<dyn Enclosure>, Error> {
        match self {
            Self::Cgroups(parents) => {
                let mut cgroup = parents.child(name);
                cgroup.create(limits)?;
                Ok(Arc::new(cgroup))
            }
            Self::ProcessGroup => Ok(Arc::new(Subreaper)),
        }
    }

    pub(in crate::containment) fn find(&self, name: &str) -> Option<Box<dyn Enclosure>> {
        match self {
            Self::Cgroups(parents) => Some(Box::new(parents.child(name))),
            Self::ProcessGroup => None,
        }
    }

    pub(in crate::containment) fn has_cgroups(&self, name: &str) -> bool {
        let Self::Cgroups(parents) = self else { return false };
        // They are removed in this order.
        parents.all().last().is_some_and(|parent| parent.join(name).exists())
    }

    pub(in crate::containment) fn memory_cgroup(&self, name: &str) -> Option<PathBuf> {
        let Self::Cgroups(parents) = self else { return None };
        Some(parents.memory.as_ref()?.dir().join(name))
    }

    pub(in crate::containment) fn remove(&self, name: &str) -> Result<(), Error> {
        match self {
            // A member that was not the keeper's child can take a moment to leave after its death.
            Self::Cgroups(parents) => files::once_empty(|| parents.child(name).remove()),
            Self::ProcessGroup => Ok(()),
        }
    }
}
