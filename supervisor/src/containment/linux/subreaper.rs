//! Containment without cgroups. The keeper is a subreaper, so a process that leaves its session or
//! loses its parent is still the keeper's descendant.

use std::fs::File;

use super::inferred_oom::InferredOom;
use crate::{
    Error, Limits,
    containment::{Enclosure, OomWatch, ReapedUsage},
    process::{self, Process, children},
};

pub(super) struct Subreaper;

impl Enclosure for Subreaper {
    fn procs_files(&self) -> Result<Vec<File>, Error> {
        Ok(Vec::new())
    }

    fn members(&self) -> Vec<Process> {
        let mut members = process::own_descendants();
        members.retain(|process| !process.is_zombie());
        members
    }

    fn watch_oom(&self, _limits: &Limits, oom_score_adj: i32) -> Box<dyn OomWatch> {
        Box::new(InferredOom::new(oom_score_adj))
    }

    /// The processes that this keeper has reaped, with all that they reaped in turn.
    fn reaped_usage(&self) -> ReapedUsage {
        children::usage()
    }

    fn ask_to_stop(&self, members: &[Process]) {
        members.iter().for_each(Process::terminate);
    }

    fn kill(&self) {
        self.members().iter().for_each(Process::kill);
    }
}
