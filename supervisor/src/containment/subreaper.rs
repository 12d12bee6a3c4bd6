//! Containment without cgroups. The keeper is a subreaper, so a process that leaves its session or
//! loses its parent is still the keeper's descendant.

use std::fs::File;

use super::{Accounted, Container, OomWatch, inferred_oom::InferredOom};
use crate::{
    Bytes, Error,
    process::{self, Process},
};

pub(super) struct Subreaper;

impl Container for Subreaper {
    fn entrances(&self) -> Result<Vec<File>, Error> {
        Ok(Vec::new())
    }

    fn members(&self) -> Vec<Process> {
        let mut members = process::own_descendants();
        members.retain(|process| !process.is_zombie());
        members
    }

    fn memory(&self) -> Option<Accounted> {
        None
    }

    fn watch_oom(&self, _limit: Option<Bytes>) -> Box<dyn OomWatch> {
        Box::new(InferredOom::new())
    }

    fn kill(&self) {
        super::kill_each(&self.members());
    }

    fn remove(&self) -> Result<(), Error> {
        Ok(())
    }
}
