//! The `framewarden.v1.Stub` service.

use framewarden_proto::v1::{self, stub_server};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status};

use super::{
    Job,
    event::{Event, Events, Submission},
    follower::{Follower, JobUpdates},
};
use crate::net::Answer;

pub(super) struct Service(pub(super) Events);

impl Service {
    async fn ask<T>(&self, event: impl FnOnce(oneshot::Sender<T>) -> Event) -> Result<T, Status> {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send(event(sender));
        answer.await.map_err(|_| Status::unavailable("the stub is stopping"))
    }
}

#[tonic::async_trait]
impl stub_server::Stub for Service {
    type SubmitJobStream = JobUpdates;
    type FollowJobStream = JobUpdates;

    async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Answer<JobUpdates> {
        let v1::SubmitJobRequest { job, detach, after } = request.into_inner();
        let job = Job::try_from(job.unwrap_or_default());
        let job = job.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let (follower, updates) = Follower::new(after);
        let submission =
            Submission { job: job.into(), is_detached: detach, is_local: false, follower };
        let _ = self.0.send(Event::Submit(submission));
        Ok(Response::new(updates))
    }

    async fn cancel_job(
        &self,
        request: Request<v1::CancelJobRequest>,
    ) -> Answer<v1::CancelJobResponse> {
        self.ask(|answer| Event::Cancel(request.into_inner().job_id, answer)).await??;
        Ok(Response::new(v1::CancelJobResponse {}))
    }

    async fn follow_job(&self, request: Request<v1::FollowJobRequest>) -> Answer<JobUpdates> {
        let v1::FollowJobRequest { job_id, after } = request.into_inner();
        let (follower, updates) = Follower::new(after);
        let _ = self.0.send(Event::Follow(job_id, follower));
        Ok(Response::new(updates))
    }

    async fn list_jobs(&self, _: Request<v1::ListJobsRequest>) -> Answer<v1::ListJobsResponse> {
        Ok(Response::new(v1::ListJobsResponse { jobs: self.ask(Event::List).await? }))
    }
}
