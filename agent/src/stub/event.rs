//! What the services and the finished calls send to the stub's driver.

use std::sync::Arc;

use framewarden_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::{
    Job,
    completion::Completion,
    follower::{Follower, JobUpdates},
    outputs::Outputs,
    scheduler::{Booking, HostReport, Reconciled},
};
use crate::{model::Key, net::Address};

/// The driver waits for nothing but these, so they do not pile up.
pub(super) type Events = mpsc::UnboundedSender<Event>;

pub(super) enum Event {
    /// An agent has sent a report, of any kind.
    Heard(Address),
    Report(Address, Box<HostReport>),
    /// An agent has told of an ending, which has yet to be examined.
    Ended(Key, Box<v1::Frame>),
    /// The log has yet to be moved out of the way of a retry.
    Examined(Key, Box<Completion>),
    Completion(Key, Box<Completion>),
    /// A booking's files as they are before its launch.
    OutputsNoted(Box<Booking>, Arc<Job>, Outputs),
    Launched(Key),
    NotStarted(Key),
    Reconciled(Address, Reconciled),
    Submit {
        job: Box<Job>,
        detach: bool,
        follower: Follower,
    },
    /// These two name a job by its id or its name.
    Cancel(String, oneshot::Sender<Result<(), Status>>),
    Follow(String, Follower),
    List(oneshot::Sender<Vec<v1::JobSummary>>),
    CancelAll,
    /// Stop once no job is left.
    Close,
}

pub(super) fn submit(events: &Events, job: Job, detach: bool) -> JobUpdates {
    let (follower, updates) = Follower::new();
    let _ = events.send(Event::Submit { job: job.into(), detach, follower });
    updates
}
