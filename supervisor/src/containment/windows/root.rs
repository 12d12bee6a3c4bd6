//! Where a supervisor puts its trees.

use super::{backend::Backend, job};
use crate::{
    Error,
    containment::{Containment, Placement},
};

pub(crate) struct EnclosureRoot {
    backend: Backend,
    probe_error: Option<String>,
}

impl EnclosureRoot {
    /// `probe_name` marks a process to put in a job and kill. Without it, no job objects are used.
    pub(crate) fn probe(probe_name: Option<&str>, _anchor: Option<u32>) -> Result<Self, Error> {
        Ok(match probe_name.map(job::probe) {
            Some(Ok(())) => Self { backend: Backend::JobObject, probe_error: None },
            Some(Err(error)) => {
                Self { backend: Backend::Descendants, probe_error: Some(error.to_string()) }
            }
            None => Self { backend: Backend::Descendants, probe_error: None },
        })
    }

    pub(crate) fn containment(&self) -> Containment {
        match self.backend {
            Backend::JobObject => Containment::JobObject,
            Backend::Descendants => Containment::Taskkill,
        }
    }

    /// Why the containment that was tried for could not be had.
    pub(crate) fn probe_error(&self) -> Option<&str> {
        self.probe_error.as_deref()
    }

    /// What this containment cannot promise, for people.
    pub(crate) fn caveat(&self) -> Option<String> {
        let why = self.probe_error().map(|why| format!("There are no job objects: {why}. "));
        let caveat = "Memory is only sampled, so a limit acts late. A process that has cleared its \
                      environment escapes if its parent was too brief to be seen. CPU time is not \
                      shared by booked cores, processes are not capped, and with over 64 logical \
                      processors nothing is pinned.";
        (self.backend == Backend::Descendants).then(|| why.unwrap_or_default() + caveat)
    }

    pub(crate) fn placement(&self, name: String) -> Placement {
        Placement { name, backend: self.backend, temp_parent: None, temp_name: None, engine: None }
    }

    /// No enclosure outlives its keeper here.
    pub(crate) fn enclosure_names(&self) -> Vec<String> {
        Vec::new()
    }
}
