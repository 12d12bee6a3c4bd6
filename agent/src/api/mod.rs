//! The `framewarden.v1.Agent` service.

mod view;
mod watch;

use std::sync::Arc;

use framewarden_proto::v1::{agent_server, *};
use framewarden_supervisor::{AttemptId, Kill};
use tonic::{Request, Response, Status};

use crate::{agent::Agent, cause, frames::NoMatch, net::Caller, text::excerpt};

type Answer<T> = Result<Response<T>, Status>;

pub(crate) struct Api(pub(crate) Arc<Agent>);

impl Api {
    fn find(&self, text: &str) -> Result<AttemptId, Status> {
        Ok(self.0.table().find(&excerpt(text, 4096))?.id)
    }

    fn view(&self, id: AttemptId, caller: &Caller) -> Result<Frame, Status> {
        let table = self.0.table();
        let frame = table.get(id).map(|frame| view::frame(&table, frame, caller));
        Ok(frame.ok_or_else(|| NoMatch::Unknown(id.to_string()))?)
    }
}

impl From<NoMatch> for Status {
    fn from(error: NoMatch) -> Self {
        match error {
            NoMatch::Unknown(_) => Self::not_found(error.to_string()),
            NoMatch::Ambiguous(_) => Self::invalid_argument(error.to_string()),
        }
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Api {
    async fn get_host(&self, _: Request<GetHostRequest>) -> Answer<GetHostResponse> {
        Ok(Response::new(GetHostResponse { host: Some(view::host(&self.0)) }))
    }

    async fn list_frames(&self, request: Request<ListFramesRequest>) -> Answer<ListFramesResponse> {
        let (caller, table) = (Caller::of(&request), self.0.table());
        let include_finished = request.get_ref().include_finished;
        let mut frames: Vec<_> =
            table.frames().filter(|f| include_finished || f.status().is_some()).collect();
        frames.sort_by_key(|frame| frame.launch.sequence);
        let frames =
            frames.into_iter().map(|frame| view::summary(&table, frame, &caller)).collect();
        Ok(Response::new(ListFramesResponse { frames }))
    }

    async fn get_frame(&self, request: Request<GetFrameRequest>) -> Answer<GetFrameResponse> {
        let id = self.find(&request.get_ref().id)?;
        self.0.measure(id).await;
        Ok(Response::new(GetFrameResponse { frame: Some(self.view(id, &Caller::of(&request))?) }))
    }

    type WatchFramesStream = watch::Changes;

    async fn watch_frames(&self, request: Request<WatchFramesRequest>) -> Answer<watch::Changes> {
        let text = &request.get_ref().id;
        let only = if text.is_empty() { None } else { Some(self.find(text)?) };
        Ok(Response::new(watch::changes(self.0.watch_table(), only, Caller::of(&request))))
    }

    async fn kill_frame(&self, request: Request<KillFrameRequest>) -> Answer<KillFrameResponse> {
        let (caller, request) = (Caller::of(&request), request.into_inner());
        let is_unspecified = request.cause == KillCause::Unspecified as i32;
        let number = if is_unspecified { KillCause::UserRequest.into() } else { request.cause };
        let cause = cause::requested(number).ok_or_else(|| {
            Status::invalid_argument(format!("cause {number} is not one that can be asked for"))
        })?;
        let id = self.find(&request.id)?;
        self.0.kill(id, Kill::new(cause, caller.to_string(), excerpt(&request.reason, 2048))).await;
        Ok(Response::new(KillFrameResponse { frame: self.view(id, &caller).ok() }))
    }
}
