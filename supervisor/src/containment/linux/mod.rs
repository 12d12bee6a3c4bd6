//! Cgroups where they can be had, and a subreaper's descendants where not.

pub(crate) mod cgroup;
mod inferred_oom;
mod subreaper;

use std::{path::PathBuf, time::Duration};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::{TimeVal, TimeValLike},
};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use subreaper::Subreaper;

use super::{Accounted, Container, Containment, Departed, OomWatch, Seen, Sign};
use crate::{Bytes, Error, Kill, process::Process};

/// Where a supervisor puts its trees.
pub(crate) struct Home {
    /// `None` if no cgroups are wanted.
    cgroups: Option<cgroup::Home>,
    keeper_cgroups: Vec<PathBuf>,
}

impl Home {
    /// `trial` names a cgroup to make and remove again. Without it, none are used.
    pub(crate) fn settle(trial: Option<&str>, anchor: Option<u32>) -> Self {
        let cgroups = trial.map(|trial| cgroup::Home::settle(trial, anchor));
        // Only now, since settling may have moved the anchor.
        Self { cgroups, keeper_cgroups: anchor.map(cgroup::cgroups_of).unwrap_or_default() }
    }

    pub(crate) fn containment(&self) -> Containment {
        self.cgroups.as_ref().map_or(Containment::ProcessGroup, cgroup::Home::containment)
    }

    /// Why the containment that was tried for could not be had.
    pub(crate) fn shortfall(&self) -> Option<&str> {
        self.cgroups.as_ref()?.shortfall()
    }

    pub(crate) fn caveat(&self) -> Option<String> {
        let mut caveat = match (&self.cgroups, self.shortfall()) {
            (Some(_), None) => return None,
            (_, Some(why)) => format!("There is no memory cgroup: {why}. "),
            (None, None) => String::new(),
        };
        caveat += "Memory is sampled, so a limit acts late and a kernel OOM kill is inferred.";
        if self.containment() == Containment::ProcessGroup {
            caveat += " If a keeper is killed, a daemon that has cleared its environment escapes.";
        }
        Some(caveat)
    }

    pub(crate) fn site(&self, name: String) -> Site {
        let cgroups = self.cgroups.as_ref().and_then(|home| home.parents().cloned());
        Site { name, cgroups, keeper_cgroups: self.keeper_cgroups.clone() }
    }

    /// The containers that exist, of those whose names `is_wanted` picks.
    pub(crate) fn containers(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Box<dyn Container>> {
        let names =
            self.cgroups.iter().flat_map(cgroup::Home::names).filter(|name| is_wanted(name));
        names.filter_map(|name| Some(Box::new(self.site(name).cgroup()?) as _)).collect()
    }
}

/// Where one attempt's tree lives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    /// The name of its cgroups, and the value of [`MARKER`](super::MARKER) in its processes.
    pub(crate) name: String,
    cgroups: Option<cgroup::Parents>,
    /// Where its keeper moves to, out of the supervisor's cgroups.
    keeper_cgroups: Vec<PathBuf>,
}

impl Site {
    /// Takes the keeper out of the reach of what ends its supervisor. It must have one thread.
    pub(crate) fn shelter_keeper(&self) -> Result<(), Error> {
        cgroup::join(&self.keeper_cgroups)
    }

    /// For the keeper: makes the container, with the kernel enforcing `limit` where it can.
    pub(crate) fn create(
        &self,
        limit: Option<Bytes>,
        _call: impl Fn(Sign),
    ) -> Result<Box<dyn Container>, Error> {
        Ok(match self.cgroup() {
            Some(cgroup) => Box::new(cgroup.create(limit)?),
            None => Box::new(Subreaper),
        })
    }

    /// The container that a dead keeper leaves, and the kernel's record of any kill in it.
    pub(crate) fn remains(
        &self,
        limit: Option<Bytes>,
    ) -> (Option<Box<dyn Container>>, Option<Kill>) {
        let Some(cgroup) = self.cgroup() else { return (None, None) };
        let kill = cgroup.past_oom_kill(limit);
        (Some(Box::new(cgroup)), kill)
    }

    fn cgroup(&self) -> Option<cgroup::Cgroup> {
        self.cgroups.as_ref().map(|parents| parents.child(&self.name))
    }
}

fn terminate_each(processes: &[Process]) {
    for process in processes {
        process.id.signal(Signal::TERM);
        // A stopped process could not act on it.
        process.id.signal(Signal::CONT);
    }
}

/// What the processes that this keeper has reaped used, with all that they reaped in turn.
fn reaped() -> Departed {
    let duration = |time: TimeVal| Duration::from_micros(time.num_microseconds().unsigned_abs());
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or_else(
        |_| Departed::default(),
        |usage| Departed {
            user_time: duration(usage.user_time()),
            system_time: duration(usage.system_time()),
            largest: Bytes::from_kib(usage.max_rss().unsigned_abs()),
        },
    )
}
