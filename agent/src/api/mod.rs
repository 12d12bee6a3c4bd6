//! The `framewarden.v1.Agent` service.

mod kill;
mod log;
mod view;
mod watch;

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1::{agent_server, *};
use framewarden_supervisor::AttemptId;
use tonic::{Request, Response, Status};

use crate::{
    agent::{Agent, to_completion},
    frames::{self, Key, NoMatch, Phase, Report},
    net::{Answer, Caller},
    text::excerpt,
};

/// What a frame needs to call its agent: where that is, and proof of which frame is calling.
pub(crate) const AGENT_VARIABLE: &str = "FRAMEWARDEN_AGENT";
pub(crate) const TOKEN_VARIABLE: &str = "FRAMEWARDEN_TOKEN";

pub(crate) struct Api(pub(crate) Arc<Agent>);

impl Api {
    /// The host, and the frames that it is not yet done with, as a caller with no rights sees them.
    pub(crate) fn overview(&self) -> (Host, Vec<Frame>) {
        let is_open = |frame: &frames::Frame| {
            !matches!(frame.phase, Phase::Finished(_)) || frame.note.report < Report::Settled
        };
        (view::host(&self.0), self.list(&Caller::of(&Request::new(())), is_open))
    }

    fn find(&self, text: &str) -> Result<AttemptId, Status> {
        Ok(self.0.table().find(&excerpt(text, 4096))?.id)
    }

    /// The token alone is not enough, since a frame that prints its environment publishes it.
    fn find_own(&self, token: &str, caller: &Caller) -> Result<AttemptId, Status> {
        let settings = self.0.settings();
        let fallback = settings.frames.fallback_user.as_ref();
        let is_own = |frame: &&frames::Frame| {
            let mut users = fallback.into_iter().chain([&frame.launch.user_name]);
            frame.launch.token == token
                && (caller.has_full_rights() || users.any(|user| caller.is_user(user)))
        };
        let found = self.0.table().live().find(is_own).map(|frame| frame.id);
        found.ok_or_else(|| {
            Status::permission_denied(format!(
                "{TOKEN_VARIABLE} is not that of a running frame of {caller}"
            ))
        })
    }

    fn list(&self, caller: &Caller, is_wanted: impl Fn(&frames::Frame) -> bool) -> Vec<Frame> {
        let table = self.0.table();
        let mut frames: Vec<_> = table.frames().filter(|frame| is_wanted(frame)).collect();
        frames.sort_by_key(|frame| frame.launch.sequence);
        frames.into_iter().map(|frame| view::summary(&table, frame, caller)).collect()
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
        let include_finished = request.get_ref().include_finished;
        let frames = self.list(&Caller::of(&request), |frame| {
            include_finished || !matches!(frame.phase, Phase::Finished(_))
        });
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
        watch::changes(self.0.watch_table(), only, Caller::of(&request)).map(Response::new)
    }

    type ReadLogStream = log::Pieces;

    async fn read_log(&self, request: Request<ReadLogRequest>) -> Answer<log::Pieces> {
        let id = self.find(&request.get_ref().id)?;
        log::read(self.0.clone(), id, request.into_inner()).await.map(Response::new)
    }

    async fn kill_frame(&self, request: Request<KillFrameRequest>) -> Answer<KillFrameResponse> {
        kill::kill(&self.0, &Caller::of(&request), request.into_inner()).await.map(Response::new)
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Answer<ReconcileResponse> {
        let (by, ReconcileRequest { scheduler_epoch, fence, keep }) =
            (Caller::of(&request).to_string(), request.into_inner());
        let keep: Result<Vec<_>, _> = keep.into_iter().map(Key::try_from).collect();
        let keep = keep.map_err(Status::invalid_argument)?;
        let unknown = keep
            .iter()
            .filter(|key| self.0.table().named_by(key).is_none())
            .cloned()
            .map(Into::into)
            .collect();
        let released =
            to_completion(self.0.clone().reconcile(by, scheduler_epoch, fence, keep)).await?;
        let released =
            released.map_err(|replaced| Status::failed_precondition(replaced.to_string()))?;
        Ok(Response::new(ReconcileResponse {
            released: released.into_iter().map(Into::into).collect(),
            unknown,
        }))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Answer<ReleaseResponse> {
        let (caller, ReleaseRequest { frame, request_id, resources }) =
            (Caller::of(&request), request.into_inner());
        let id = match frame {
            Some(release_request::Frame::Token(token)) => self.find_own(&token, &caller)?,
            Some(release_request::Frame::Id(id)) if caller.has_full_rights() => self.find(&id)?,
            _ => {
                return Err(Status::permission_denied(format!(
                    "{caller} may release only with a frame's own token"
                )));
            }
        };
        if !(1..=64).contains(&request_id.len()) {
            return Err(Status::invalid_argument(
                "request_id must have 1 to 64 bytes, so that a repeat can be told",
            ));
        }
        let part = resources.unwrap_or_default().try_into().map_err(Status::invalid_argument)?;
        let left = to_completion(self.0.clone().release(id, request_id, part)).await?;
        let left = left.map_err(|error| Status::resource_exhausted(error.to_string()))?;
        Ok(Response::new(ReleaseResponse {
            left: Some(left.into()),
            is_anything_left: !left.is_empty(),
        }))
    }

    async fn list_housekeeping(
        &self,
        request: Request<ListHousekeepingRequest>,
    ) -> Answer<ListHousekeepingResponse> {
        let frames =
            self.list(&Caller::of(&request), |frame| matches!(frame.phase, Phase::Housekeeping(_)));
        Ok(Response::new(ListHousekeepingResponse { frames }))
    }

    async fn kill_housekeeping(
        &self,
        request: Request<KillHousekeepingRequest>,
    ) -> Answer<KillHousekeepingResponse> {
        let (by, KillHousekeepingRequest { id, wait_ms }) =
            (Caller::of(&request).to_string(), request.into_inner());
        let id = self.find(&id)?;
        if self.0.table().get(id).is_some_and(frames::Frame::is_live) {
            return Err(Status::failed_precondition(
                "that frame has not ended, so its housekeeping has not begun",
            ));
        }
        let kill = self.0.clone().kill_housekeeping(id, by, Duration::from_millis(wait_ms.into()));
        let result = match to_completion(kill).await? {
            Some(true) => KillResult::Killed,
            Some(false) => KillResult::Pending,
            None => KillResult::AlreadyFinished,
        };
        Ok(Response::new(KillHousekeepingResponse { result: result.into() }))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<DrainResponse> {
        let reason =
            format!("{} (by {})", excerpt(&request.get_ref().reason, 1024), Caller::of(&request));
        to_completion(self.0.clone().drain(reason.trim_start().into())).await?.map_err(unsaved)?;
        Ok(Response::new(DrainResponse { host: Some(view::host(&self.0)) }))
    }

    async fn undrain(&self, _: Request<UndrainRequest>) -> Answer<UndrainResponse> {
        to_completion(self.0.clone().undrain()).await?.map_err(unsaved)?;
        Ok(Response::new(UndrainResponse { host: Some(view::host(&self.0)) }))
    }
}

fn unsaved(error: framewarden_supervisor::Error) -> Status {
    Status::failed_precondition(format!("done, but only until the agent restarts: {error}"))
}
