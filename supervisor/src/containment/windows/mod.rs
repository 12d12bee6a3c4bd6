//! Job objects where they can be had, and the command's descendants where not.

mod job;
mod lineage;
mod roster;

use serde::{Deserialize, Serialize};

use super::{Container, Containment, Sign};
use crate::{Bytes, Error, Kill, error::Doing};

/// Where a supervisor puts its trees.
pub(crate) struct Home {
    /// `None` if no job objects are wanted.
    trial: Option<Result<(), String>>,
}

impl Home {
    /// Without a `trial`, no job objects are used.
    pub(crate) fn settle(trial: Option<&str>, _anchor: Option<u32>) -> Self {
        Self { trial: trial.map(|name| job::try_one(name).map_err(|error| error.to_string())) }
    }

    pub(crate) fn containment(&self) -> Containment {
        if self.has_jobs() { Containment::JobObject } else { Containment::Taskkill }
    }

    /// Why the containment that was tried for could not be had.
    pub(crate) fn shortfall(&self) -> Option<&str> {
        self.trial.as_ref()?.as_ref().err().map(String::as_str)
    }

    pub(crate) fn caveat(&self) -> Option<String> {
        let why = self.shortfall().map(|why| format!("There are no job objects: {why}. "));
        let caveat = "Memory is only sampled, so a limit acts late. A process that has cleared its \
                      environment escapes if its parent was too brief to be seen.";
        (!self.has_jobs()).then(|| why.unwrap_or_default() + caveat)
    }

    pub(crate) fn site(&self, name: String) -> Site {
        Site { name, has_job: self.has_jobs() }
    }

    /// A job ends with its keeper, so there are none to find.
    pub(crate) fn containers(&self, _is_wanted: impl Fn(&str) -> bool) -> Vec<Box<dyn Container>> {
        Vec::new()
    }

    fn has_jobs(&self) -> bool {
        self.trial == Some(Ok(()))
    }
}

/// Where one attempt's tree lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    /// The value of [`MARKER`](super::MARKER) in its processes.
    pub(crate) name: String,
    has_job: bool,
}

impl Site {
    /// The service manager ends a service's own process and no other.
    pub(crate) fn shelter_keeper(&self) -> Result<(), Error> {
        Ok(())
    }

    /// For the keeper: makes the container, which calls when the tree commits more than `limit`.
    pub(crate) fn create(
        &self,
        limit: Option<Bytes>,
        call: impl Fn(Sign) + Send + 'static,
    ) -> Result<Box<dyn Container>, Error> {
        Ok(match self.has_job {
            true => Box::new(
                job::JobObject::new(limit, call)
                    .doing("create the job object", self.name.as_ref())?,
            ),
            false => Box::new(lineage::Lineage::new(self.name.clone())),
        })
    }

    /// A dead keeper leaves no container, and Windows kills nothing for memory.
    pub(crate) fn remains(
        &self,
        _limit: Option<Bytes>,
    ) -> (Option<Box<dyn Container>>, Option<Kill>) {
        (None, None)
    }
}
