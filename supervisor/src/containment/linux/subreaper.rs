//! Containment without cgroups. The keeper is a subreaper, so a process that leaves its session or
//! loses its parent is still the keeper's descendant.

use std::{fs::File, sync::OnceLock, time::Duration};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::{TimeVal, TimeValLike},
};

use super::inferred_oom::InferredOom;
use crate::{
    Bytes, Error, Io, Limits,
    containment::{Enclosure, OomWatch, ReapedUsage},
    process::{self, Process},
};

/// The unit in which `getrusage` counts I/O.
const BLOCK: Bytes = Bytes(512);

/// A keeper has one tree, and the kernel one count for all its children.
static BEFORE_THE_TREE: OnceLock<ReapedUsage> = OnceLock::new();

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
        let (all, before) = (of_children(), BEFORE_THE_TREE.get().copied().unwrap_or_default());
        ReapedUsage {
            user_time: all.user_time.saturating_sub(before.user_time),
            system_time: all.system_time.saturating_sub(before.system_time),
            largest: if all.largest > before.largest { all.largest } else { Bytes::ZERO },
            io: Io {
                read: all.io.read - before.io.read,
                written: all.io.written - before.io.written,
            },
        }
    }

    fn forget_reaped_usage(&self) {
        let _ = BEFORE_THE_TREE.set(of_children());
    }

    fn ask_to_stop(&self, members: &[Process]) {
        members.iter().for_each(Process::terminate);
    }

    fn kill(&self) {
        self.members().iter().for_each(Process::kill);
    }
}

fn of_children() -> ReapedUsage {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return ReapedUsage::default() };
    let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds().unsigned_abs());
    ReapedUsage {
        user_time: duration(usage.user_time()),
        system_time: duration(usage.system_time()),
        largest: Bytes::from_kib(usage.max_rss().unsigned_abs()),
        io: Io {
            read: BLOCK * usage.block_reads().unsigned_abs(),
            written: BLOCK * usage.block_writes().unsigned_abs(),
        },
    }
}
