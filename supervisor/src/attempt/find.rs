//! Finding an attempt's keeper or its outcome, or else starting the keeper.

use std::io;

use serde_json::value::RawValue;

use super::inner::Inner;
use crate::{Ending, Error, LaunchFailure, Outcome, keeper::error_log, link, store::LaunchRecord};

/// What there is to be found of an attempt.
pub(super) enum Found {
    Keeper {
        stream: link::Stream,
        /// What it has been sent, if it is new.
        first_message: Option<Vec<u8>>,
    },
    Outcome(Box<Outcome>),
    Nothing(Ending),
    /// This process could not look, which says nothing about the attempt.
    Unknown(io::Error),
}

impl Inner {
    pub(super) fn find_or_start_keeper(&self, may_start: bool) -> Found {
        // There is nothing to find yet. After a failure, the search says why.
        if let Some(kill_on_parent_exit) = self.new.lock().ok().and_then(|mut new| new.take())
            && let Ok(keeper) = self.start_keeper(kill_on_parent_exit)
        {
            return keeper;
        }
        // In this order: a keeper writes the outcome before it stops listening.
        match link::connect(self.dir.path()) {
            Ok(stream) => return Found::Keeper { stream, first_message: None },
            Err(cause) if link::means_no_keeper(&cause) => {}
            Err(cause) => return Found::Unknown(cause),
        }
        match self.dir.outcome().read() {
            Ok(Some(outcome)) => return Found::Outcome(outcome.into()),
            Ok(None) => {}
            Err(error @ Error::Io { .. }) => return Found::Unknown(io::Error::other(error)),
            Err(error) => {
                self.store.set_aside(self.dir.outcome().path(), &error);
                return Found::Nothing(Ending::Lost(
                    "the record of its outcome was damaged".into(),
                ));
            }
        }

        let lost = |why: &str| Found::Nothing(Ending::Lost(why.into()));
        let failed = |why| Found::Nothing(Ending::NotStarted(LaunchFailure::of_host(why)));
        let launch_record = match self.dir.launch_record::<Box<RawValue>>().read() {
            Ok(Some(launch_record)) => launch_record,
            Err(error @ Error::Io { .. }) => return Found::Unknown(io::Error::other(error)),
            _ => return lost("its records are gone from the state directory"),
        };
        if launch_record.boot_id != self.store.boot_id {
            lost("the host rebooted")
        } else if self.dir.started().exists() {
            lost(&error_log::explain(&self.dir, "its keeper died"))
        } else if self.is_stale {
            lost("the agent was down for too long before it could start the command")
        } else if !may_start {
            failed(error_log::explain(&self.dir, "the keeper died before it started the command"))
        } else {
            let kill_on_parent_exit = launch_record.spec.kill_on_parent_exit;
            let placed = self.update_placement(launch_record).map_err(io::Error::other);
            let started = placed.and_then(|()| self.start_keeper(kill_on_parent_exit));
            started.unwrap_or_else(|cause| failed(format!("cannot start a keeper: {cause}")))
        }
    }

    fn start_keeper(&self, kill_on_parent_exit: bool) -> io::Result<Found> {
        // So that a kill which has already come is there before the command can start.
        let first_message = link::encode(&*self.desired.borrow());
        let stream = link::establish(self.dir.path(), &first_message, |listener| {
            self.fork_server.start_keeper(&self.dir, &self.placement, listener, kill_on_parent_exit)
        })?;
        Ok(Found::Keeper { stream, first_message: Some(first_message) })
    }

    /// Records that the attempt runs where this supervisor puts its trees. An earlier supervisor
    /// may have accepted it, in cgroups that have gone with that one.
    fn update_placement(&self, mut record: LaunchRecord<Box<RawValue>>) -> Result<(), Error> {
        let placement = self.placement_for(&record.spec);
        if record.placement == placement {
            return Ok(());
        }
        // A keeper that died before it started anything may have left its enclosure there.
        let _ = self.own(record.placement).release();
        record.placement = placement;
        self.dir.launch_record().write(&record)
    }
}
