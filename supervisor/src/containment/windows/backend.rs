//! The kinds of enclosure that Windows has.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{descendants::Descendants, job::JobObject};
use crate::{
    Error, Limits,
    containment::{Enclosure, EnclosureEvent},
    error::Doing,
    win32::power,
};

/// What holds a tree together. It is stored as whether that is a job object.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub(in crate::containment) enum Backend {
    JobObject,
    Descendants,
}

impl From<bool> for Backend {
    fn from(has_job: bool) -> Self {
        if has_job { Self::JobObject } else { Self::Descendants }
    }
}

impl From<Backend> for bool {
    fn from(backend: Backend) -> Self {
        backend == Backend::JobObject
    }
}

impl Backend {
    pub(in crate::containment) fn create(
        &self,
        name: &str,
        limits: &Limits,
        on_event: impl Fn(EnclosureEvent) + Send + 'static,
    ) -> Result<Arc<dyn Enclosure>, Error> {
        if !limits.lets_host_sleep {
            // If this fails, the tree only runs as long as the host does.
            let _ = power::stay_awake("framewarden is running a frame");
        }
        match self {
            Self::JobObject => {
                let job = JobObject::new(limits, on_event);
                Ok(Arc::new(job.doing("create the job object", name.as_ref())?))
            }
            Self::Descendants => Ok(Arc::new(Descendants::new(name.into()))),
        }
    }

    /// Neither kind outlives its keeper.
    pub(in crate::containment) fn find(&self, _name: &str) -> Option<Box<dyn Enclosure>> {
        None
    }

    pub(in crate::containment) fn has_cgroups(&self, _name: &str) -> bool {
        false
    }

    /// A job object goes with its keeper's handle.
    pub(in crate::containment) fn remove(&self, _name: &str) -> Result<(), Error> {
        Ok(())
    }
}
