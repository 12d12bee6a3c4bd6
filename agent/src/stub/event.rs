//! What the services and the finished calls send to the stub's driver.

use std::sync::Arc;

use framewarden_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::{
    Job,
    completion::Completion,
    follower::Follower,
    journal::Past,
    notes::Notes,
    outputs::Outputs,
    scheduler::{Booking, HostReport, Reconciled},
};
use crate::{model::Key, net::Address};

/// The driver waits for nothing but these, so they do not pile up.
pub(super) type Events = mpsc::UnboundedSender<Event>;

pub(super) struct Submission {
    pub(super) job: Arc<Job>,
    pub(super) is_detached: bool,
    /// It comes from this process, and so may have all of its rights.
    pub(super) is_local: bool,
    pub(super) follower: Follower,
}

pub(super) enum Event {
    /// An agent has sent a report, of any kind.
    Heard(Address),
    Report(Address, Box<HostReport>),
    Unreachable(Address, String),
    /// An agent has told of an ending, which has yet to be examined.
    Ended(Address, Key, Box<v1::Frame>),
    /// The log has yet to be moved out of the way of a retry.
    Examined(Key, Box<Completion>),
    Completion(Key, Box<Completion>),
    /// A booking's files as they are before its launch.
    OutputsNoted(Box<Booking>, Arc<Job>, Outputs),
    Launched(Key),
    NotStarted(Key),
    Reconciled(Address, Reconciled),
    Submit(Submission),
    /// A job's notes have been read, or it is refused.
    Begun(Arc<Job>, Box<Result<(Notes, Past), Status>>),
    /// For the followers of the job with this id.
    Note(String, String),
    /// All that can be noted of that job has been, or is taking long.
    Noted(String, Box<v1::JobEnded>),
    NotesClosed,
    /// The state directory has taken the last batch, or why it has not.
    Stored(Result<(), String>),
    /// These two name a job by its id or its name.
    Cancel(String, oneshot::Sender<Result<(), Status>>),
    Follow(String, Follower),
    List(oneshot::Sender<Vec<v1::JobSummary>>),
    CancelAll,
    /// Stop once no job is left. A stub with a state directory leaves its jobs to the next.
    Close,
}
