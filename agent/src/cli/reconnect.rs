//! Following a job through its stub's restarts, without missing an update or hearing one twice.

use framewarden_proto::v1::{
    FollowJobRequest, SubmitJobRequest, SubmitJobResponse, stub_client::StubClient,
    submit_job_response::Event,
};
use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Response, Status, Streaming};

use crate::net::{self, Answer, Channel};

pub(super) type Updates = BoxStream<'static, Result<SubmitJobResponse, Status>>;

/// A refusal comes in place of the first message, so the call is not answered before that.
pub(super) async fn with_first(answer: Answer<Streaming<SubmitJobResponse>>) -> Answer<Updates> {
    let mut rest = answer?.into_inner();
    let first = rest.message().await?;
    Ok(Response::new(stream::iter(first.map(Ok)).chain(rest).boxed()))
}

/// `submission` is repeated for as long as it is there, so that the job is not taken for abandoned.
pub(super) fn for_ever(
    mut updates: Updates,
    stub: Channel,
    submission: watch::Receiver<Option<SubmitJobRequest>>,
) -> Updates {
    let (sender, receiver) = mpsc::channel(1);
    let mut again = FollowJobRequest { job_id: String::new(), after: Some(0) };
    tokio::spawn(async move {
        let note =
            |text| Ok(SubmitJobResponse { event: Some(Event::Note(text)), ..<_>::default() });
        loop {
            let why = match updates.next().await {
                Some(Ok(update)) => {
                    let has_ended = matches!(update.event, Some(Event::JobEnded(_)));
                    (again.job_id, again.after) = (update.job_id.clone(), Some(update.sequence));
                    sender.send(Ok(update)).await.ok().filter(|()| !has_ended)?;
                    continue;
                }
                Some(Err(status)) if !may_pass(&status) => {
                    return sender.send(Err(status)).await.ok();
                }
                Some(Err(status)) => net::describe(&status),
                None => "it has stopped".into(),
            };
            let lost =
                format!("Lost the stub ({why}). Frames that have started go on; waiting for it.");
            sender.send(note(lost)).await.ok()?;
            let ask = || ask_again(stub.clone(), submission.borrow().clone(), again.clone());
            updates = match net::until_answered(ask).await {
                Ok(answer) => answer.into_inner(),
                Err(refusal) => return sender.send(Err(refusal)).await.ok(),
            };
            sender.send(note("The stub is back.".into())).await.ok()?;
        }
    });
    ReceiverStream::new(receiver).boxed()
}

/// A follower that reads too slowly is sent away, and can catch up.
fn may_pass(status: &Status) -> bool {
    net::is_unanswered(status) || status.code() == Code::ResourceExhausted
}

async fn ask_again(
    stub: Channel,
    submission: Option<SubmitJobRequest>,
    follow: FollowJobRequest,
) -> Answer<Updates> {
    let mut stub = StubClient::new(stub);
    let Some(mut request) = submission else {
        return with_first(stub.follow_job(follow).await).await;
    };
    // A stub that has lost the job takes it anew, and must not run again what has passed.
    request.job.iter_mut().for_each(|job| job.resume |= !follow.job_id.is_empty());
    with_first(stub.submit_job(SubmitJobRequest { after: follow.after, ..request }).await).await
}
