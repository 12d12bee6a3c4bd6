//! One caller's stream of a job's updates, and how far behind that caller may fall.

use framewarden_proto::v1::{SubmitJobResponse, submit_job_response::Event};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

/// With so many updates unread, a caller misses notes and tallies, and a submitter's job waits.
const BEHIND: usize = 256;
/// A caller that the job does not wait for is sent away with so many.
const TOO_FAR_BEHIND: usize = 1024;

pub(super) type JobUpdates = ReceiverStream<Result<SubmitJobResponse, Status>>;

pub(super) struct Follower(mpsc::Sender<Result<SubmitJobResponse, Status>>);

impl Follower {
    pub(super) fn new() -> (Self, JobUpdates) {
        // The channel only counts. Frames that run already still end, and no ending may be lost.
        let (sender, updates) = mpsc::channel(Semaphore::MAX_PERMITS);
        (Self(sender), updates.into())
    }

    pub(super) fn send(&self, update: &SubmitJobResponse) {
        if !self.is_behind() || !matches!(update.event, None | Some(Event::Note(_))) {
            let _ = self.0.try_send(Ok(update.clone()));
        }
    }

    /// As [`Self::send`], for one that the job does not wait for. Returns whether it follows on.
    pub(super) fn send_or_dismiss(&self, update: &SubmitJobResponse) -> bool {
        let keeps_up = self.unread() < TOO_FAR_BEHIND;
        if keeps_up {
            self.send(update);
        } else {
            self.refuse(Status::resource_exhausted(format!(
                "{TOO_FAR_BEHIND} updates were left unread; the job goes on, so follow it again"
            )));
        }
        keeps_up
    }

    pub(super) fn refuse(&self, why: Status) {
        let _ = self.0.try_send(Err(why));
    }

    pub(super) fn is_behind(&self) -> bool {
        self.unread() >= BEHIND
    }

    pub(super) fn is_gone(&self) -> bool {
        self.0.is_closed()
    }

    fn unread(&self) -> usize {
        self.0.max_capacity() - self.0.capacity()
    }
}
