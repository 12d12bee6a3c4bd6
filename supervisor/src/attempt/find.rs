//! Finding an attempt's keeper or its outcome, or else starting the keeper.

use std::{io, time::Duration};

use serde::de::IgnoredAny;

use super::Inner;
use crate::{Ending, Error, LaunchFailure, LaunchFault, Outcome, link, process};

/// What there is to be found of an attempt.
pub(super) enum Found {
    Keeper {
        stream: link::Stream,
        is_new: bool,
    },
    Outcome(Box<Outcome>),
    Nothing(Ending),
    /// This process could not look.
    Unknown(io::Error, Duration),
}

impl Inner {
    pub(super) fn find(&self, may_start: bool) -> Found {
        // In this order: a keeper writes the outcome before it stops listening.
        match link::connect(self.dir.path()) {
            Ok(stream) => return Found::Keeper { stream, is_new: false },
            Err(cause) if let Some(pause) = link::retry_after(&cause) => {
                return Found::Unknown(cause, pause);
            }
            Err(_) => {}
        }
        match self.dir.outcome().read() {
            Ok(Some(outcome)) => return Found::Outcome(outcome.into()),
            Ok(None) => {}
            Err(Error::Io { cause, .. }) if let Some(pause) = link::retry_after(&cause) => {
                return Found::Unknown(cause, pause);
            }
            Err(error) => {
                self.store.set_aside(self.dir.outcome().path(), &error);
                return Found::Nothing(Ending::Lost(
                    "the record of its outcome was damaged".into(),
                ));
            }
        }

        let lost = |why: &str| Found::Nothing(Ending::Lost(why.into()));
        let failed = |why| {
            Found::Nothing(Ending::NotStarted(LaunchFailure::new(LaunchFault::SpawnFailed, why)))
        };
        let order = match self.dir.order::<IgnoredAny>().read() {
            Ok(Some(order)) => order,
            Err(Error::Io { cause, .. }) if let Some(pause) = link::retry_after(&cause) => {
                return Found::Unknown(cause, pause);
            }
            _ => return lost("its records are gone from the state directory"),
        };
        if order.boot_id != process::boot_id() {
            lost("the host rebooted")
        } else if self.dir.started().exists() {
            lost("its keeper died")
        } else if self.is_stale {
            lost("the agent was down for too long before it could start the command")
        } else if !may_start {
            failed("the keeper died before it started the command".into())
        } else {
            match self.start_keeper(order.spec.tethered) {
                Ok(stream) => Found::Keeper { stream, is_new: true },
                Err(cause) => failed(format!("cannot start a keeper: {cause}")),
            }
        }
    }

    fn start_keeper(&self, is_tethered: bool) -> io::Result<link::Stream> {
        // So that a kill which has already come is there before the command can start.
        let first_wishes = link::encode(&*self.wishes.borrow());
        link::establish(self.dir.path(), &first_wishes, |listener| {
            self.cradle.start_keeper(&self.dir, &self.site, listener, is_tethered)
        })
    }
}
