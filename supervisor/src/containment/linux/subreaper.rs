//! Containment without cgroups. The keeper is a subreaper, so a process that leaves its session or
//! loses its parent is still the keeper's descendant.

use std::fs::File;

use super::{Accounted, Container, Departed, OomWatch, inferred_oom::InferredOom};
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

    fn departed(&self) -> Departed {
        super::reaped()
    }

    fn ask_to_stop(&self) {
        super::terminate_each(&self.members());
    }

    fn kill(&self) {
        self.members().iter().for_each(Process::kill);
    }

    fn kill_harder(&self) {
        self.kill();
    }

    fn remove(&self) -> Result<(), Error> {
        Ok(())
    }
}
