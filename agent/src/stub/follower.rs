//! One caller's stream of a job's updates, and how far behind that caller may fall.

use std::{io, sync::Arc};

use framewarden_proto::v1::{SubmitJobResponse, submit_job_response::Event};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{Store, calls::on_a_share};

/// With so many updates unread, a caller misses notes and tallies, and a submitter's job waits.
const BEHIND: usize = 256;
/// A caller that the job does not wait for is sent away with so many.
const TOO_FAR_BEHIND: usize = 1024;
/// How many stored updates are read at once.
const READ_AHEAD: usize = 256;

pub(super) type JobUpdates = BoxStream<'static, Result<SubmitJobResponse, Status>>;

pub(super) struct Follower {
    sender: mpsc::Sender<Result<SubmitJobResponse, Status>>,
    /// The last update that it has, and the way to give it the later ones before any other.
    missed: Option<(u64, oneshot::Sender<JobUpdates>)>,
}

impl Follower {
    pub(super) fn new(after: Option<u64>) -> (Self, JobUpdates) {
        // The channel only counts. Frames that run already still end, and no ending may be lost.
        let (sender, updates) = mpsc::channel(Semaphore::MAX_PERMITS);
        let (catch_up, missed) = oneshot::channel::<JobUpdates>();
        let missed = stream::once(missed).flat_map(stream::iter).flatten();
        let follower = Self { sender, missed: after.map(|after| (after, catch_up)) };
        (follower, missed.chain(ReceiverStream::new(updates)).boxed())
    }

    /// Call this before anything is to reach the caller. `latest` has the job's id, its tally, and
    /// the number of the last update that is stored.
    pub(super) fn catch_up(&mut self, store: Option<&Arc<Store>>, latest: &SubmitJobResponse) {
        let missed = self.missed.take().filter(|(after, _)| *after < latest.sequence);
        if let Some(((after, sender), store)) = missed.zip(store) {
            let _ = sender.send(stored(store.clone(), after, latest.clone()));
        }
    }

    pub(super) fn send(&self, update: &SubmitJobResponse) {
        if !self.is_behind() || !matches!(update.event, None | Some(Event::Note(_))) {
            let _ = self.sender.try_send(Ok(update.clone()));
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
        let _ = self.sender.try_send(Err(why));
    }

    pub(super) fn is_behind(&self) -> bool {
        self.unread() >= BEHIND
    }

    pub(super) fn is_gone(&self) -> bool {
        self.sender.is_closed()
    }

    fn unread(&self) -> usize {
        self.sender.max_capacity() - self.sender.capacity()
    }
}

/// The updates from `after` to `latest`, read only as fast as the caller takes them.
fn stored(store: Arc<Store>, after: u64, latest: SubmitJobResponse) -> JobUpdates {
    let open = move || {
        let (records, last) = (store.records(&latest.job_id).map_err(unreadable)?, latest.sequence);
        let told = records.filter_map(|record| record.map(|record| record.told()).transpose());
        let missed = told
            .skip_while(move |told| told.as_ref().is_ok_and(|(sequence, _)| *sequence <= after))
            .take_while(move |told| !told.as_ref().is_ok_and(|(sequence, _)| *sequence > last))
            .map(move |told| {
                let (sequence, event) = told.map_err(unreadable)?;
                Ok(SubmitJobResponse { sequence, event: Some(event), ..latest.clone() })
            });
        Ok::<_, Status>(stream::unfold(missed, next_few).flat_map(stream::iter))
    };
    stream::once(on_a_share(open)).try_flatten().boxed()
}

fn unreadable(cause: io::Error) -> Status {
    Status::data_loss(format!("the stub cannot read the job's file: {cause}"))
}

async fn next_few<I: Iterator<Item: Send> + Send + 'static>(
    mut all: I,
) -> Option<(Vec<I::Item>, I)> {
    let read = move || (all.by_ref().take(READ_AHEAD).collect::<Vec<_>>(), all);
    Some(on_a_share(read).await).filter(|(few, _)| !few.is_empty())
}
