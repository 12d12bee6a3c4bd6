//! The `framewarden.v1.Agent` service.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use framewarden_proto::v1::{agent_server, *};
use framewarden_supervisor::AttemptId;
use tonic::{Request, Response, Status};

use super::{
    convert, kill, launch, list, log, pause, require_owner, to_completion, usage::Layers, view,
    watch,
};
use crate::{
    model::{self, NoMatch, PauseCause, Phase, Record, Refusal, TOKEN_VARIABLE},
    net::{Answer, Authorizer, Caller},
    runtime::{Agent, HousekeepingKill, LaunchError, Launched},
    text::{excerpt, printable},
};

pub(crate) struct Api {
    pub(crate) agent: Arc<Agent>,
    pub(crate) authorizer: Arc<Authorizer>,
    /// For an agent that has ended, which measures nothing.
    pub(crate) recorded_host: Option<Host>,
}

pub(crate) fn host_of(agent: &Agent) -> Host {
    view::host(&agent.host.snapshot(), &agent.memory.reading())
}

impl Api {
    fn host(&self) -> Option<Host> {
        let host = self.recorded_host.clone().unwrap_or_else(|| host_of(&self.agent));
        Some(Host { refusals: self.authorizer.refusals(), ..host })
    }

    fn find(&self, text: &str) -> Result<AttemptId, Status> {
        Ok(self.agent.table.read().find(&excerpt(text, 4096)).map_err(convert::no_match)?.id)
    }

    /// By its whole id or its key, since any other name could come to mean a retry.
    fn find_exactly(&self, text: &str) -> Result<Option<AttemptId>, Status> {
        let table = self.agent.table.read();
        let by_id = text.parse().ok().and_then(|id| table.get(id));
        match by_id.or_else(|| table.launched_with(text)) {
            None if text.is_empty() || !matches!(table.find(text), Err(NoMatch::Unknown(_))) => {
                Err(Status::invalid_argument(
                    "attempt_id must be an attempt's whole id, or its key",
                ))
            }
            found => Ok(found.map(|frame| frame.id)),
        }
    }

    /// The token alone is not enough, since a frame that prints its environment publishes it.
    fn find_own(&self, token: &str, caller: &Caller) -> Result<AttemptId, Status> {
        let settings = self.agent.settings.get();
        let fallback = settings.frames.fallback_user.as_ref();
        let is_own = |frame: &&model::Attempt| {
            let mut users = fallback.into_iter().chain([&frame.launch.user_name]);
            frame.launch.token == token
                && (caller.has_full_rights()
                    || caller.has_agents_account()
                    || users.any(|user| caller.is_user(user)))
        };
        let found = self.agent.table.read().live().find(is_own).map(|frame| frame.id);
        found.ok_or_else(|| {
            Status::permission_denied(format!(
                "{TOKEN_VARIABLE} is not that of a running frame of {caller}"
            ))
        })
    }

    fn view(&self, id: AttemptId, caller: &Caller) -> Result<Frame, Status> {
        let table = self.agent.table.read();
        let frame = table.get(id).map(|frame| view::frame(&table, frame, caller));
        frame.ok_or_else(|| convert::no_match(NoMatch::Unknown(id.to_string())))
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Api {
    async fn get_host(&self, _: Request<GetHostRequest>) -> Answer<GetHostResponse> {
        Ok(Response::new(GetHostResponse { host: self.host() }))
    }

    async fn list_frames(&self, request: Request<ListFramesRequest>) -> Answer<ListFramesResponse> {
        list::answer(&self.agent, &Caller::of(&request), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn get_frame(&self, request: Request<GetFrameRequest>) -> Answer<GetFrameResponse> {
        let id = self.find(&request.get_ref().id)?;
        self.agent.attempts.measure(id).await;
        Ok(Response::new(GetFrameResponse { frame: Some(self.view(id, &Caller::of(&request))?) }))
    }

    type WatchFramesStream = watch::Changes;

    async fn watch_frames(&self, request: Request<WatchFramesRequest>) -> Answer<watch::Changes> {
        let WatchFramesRequest { id, cursor, states_only } = request.get_ref();
        let wanted = watch::Wanted {
            only: if id.is_empty() { None } else { Some(self.find(id)?) },
            after: if cursor.is_empty() { None } else { Some(cursor.parse()?) },
            states_only: *states_only,
        };
        let table = self.agent.table.subscribe();
        watch::changes(table, self.agent.host.run_id, wanted, Caller::of(&request))
            .map(Response::new)
    }

    type ReadLogStream = log::Pieces;

    async fn read_log(&self, request: Request<ReadLogRequest>) -> Answer<log::Pieces> {
        let id = self.find(&request.get_ref().id)?;
        require_owner(&Caller::of(&request), self.agent.table.read().get(id), "read the logs of")?;
        log::read(self.agent.clone(), id, request.into_inner()).await.map(Response::new)
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Answer<GetUsageResponse> {
        let filter = convert::read_filter(request.into_inner().filter.unwrap_or_default());
        let add = move |layers: &mut Layers, record: &Record<'_>| {
            if filter.matches(record) {
                layers.add(record);
            }
            ControlFlow::Continue(())
        };
        let layers = self.agent.accounting.read(Layers::default(), add).await;
        Ok(Response::new(layers.map_err(convert::impossible)?.finish()))
    }

    async fn launch(&self, request: Request<LaunchRequest>) -> Answer<LaunchResponse> {
        let caller = Caller::of(&request);
        let key = excerpt(&request.get_ref().key, 200);
        let agent = self.agent.clone();
        let launch = async move {
            let request = launch::read(request.into_inner(), &caller)?;
            agent.launcher.launch(request).await.map_err(|error| match error {
                // OpenCue calls this invalid. It passes, once the earlier attempt has died.
                LaunchError::Refused(Refusal::Duplicate(_)) => Status::aborted(error.to_string()),
                other => convert::refusal(other),
            })
        };
        let Launched { id, is_repeat } = to_completion(launch).await?.inspect_err(|refusal| {
            tracing::warn!(
                "refused to launch {}: {}",
                printable(&key),
                printable(refusal.message())
            );
        })?;
        Ok(Response::new(LaunchResponse { attempt_id: id.into(), is_repeat }))
    }

    async fn acknowledge(
        &self,
        request: Request<AcknowledgeRequest>,
    ) -> Answer<AcknowledgeResponse> {
        let Some(id) = self.find_exactly(&request.get_ref().attempt_id)? else {
            return Ok(Response::new(AcknowledgeResponse {}));
        };
        let control = self.agent.control.clone();
        to_completion(async move { control.acknowledge(id).await })
            .await?
            .map_err(convert::impossible)?;
        Ok(Response::new(AcknowledgeResponse {}))
    }

    async fn kill_frame(&self, request: Request<KillFrameRequest>) -> Answer<KillFrameResponse> {
        kill::kill(&self.agent, &Caller::of(&request), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn pause_frame(&self, request: Request<PauseFrameRequest>) -> Answer<PauseFrameResponse> {
        let (caller, PauseFrameRequest { id, reason }) = (Caller::of(&request), request.get_ref());
        let id = self.find(id)?;
        let wanted =
            PauseCause::UserRequest.pause(&caller.to_string(), excerpt(reason, 2048), None);
        pause::set(&self.agent, id, Some(wanted)).await?;
        Ok(Response::new(PauseFrameResponse { frame: Some(self.view(id, &caller)?) }))
    }

    async fn resume_frame(
        &self,
        request: Request<ResumeFrameRequest>,
    ) -> Answer<ResumeFrameResponse> {
        let id = self.find(&request.get_ref().id)?;
        pause::set(&self.agent, id, None).await?;
        Ok(Response::new(ResumeFrameResponse {
            frame: Some(self.view(id, &Caller::of(&request))?),
        }))
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Answer<ReconcileResponse> {
        let by = Caller::of(&request).to_string();
        let ReconcileRequest { scheduler_epoch, fence, keep } = request.into_inner();
        let keep: Result<Vec<_>, _> = keep.into_iter().map(convert::read_key).collect();
        let keep = keep?;
        let unknown = keep
            .iter()
            .filter(|key| self.agent.table.read().named_by(key).is_none())
            .cloned()
            .map(convert::write_key)
            .collect();
        let control = self.agent.control.clone();
        let reconcile = async move { control.reconcile(by, scheduler_epoch, fence, &keep).await };
        let released = to_completion(reconcile).await?;
        let released =
            released.map_err(|replaced| Status::failed_precondition(replaced.to_string()))?;
        Ok(Response::new(ReconcileResponse {
            released: released.into_iter().map(convert::write_key).collect(),
            unknown,
        }))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Answer<ReleaseResponse> {
        let caller = Caller::of(&request);
        let ReleaseRequest { frame, request_id, resources } = request.into_inner();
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
        let part = convert::read_resources(resources.unwrap_or_default())?;
        let control = self.agent.control.clone();
        let left =
            to_completion(async move { control.release(id, &request_id, part).await }).await?;
        let left = left.map_err(|error| Status::resource_exhausted(error.to_string()))?;
        Ok(Response::new(ReleaseResponse {
            left: Some(convert::write_resources(left)),
            is_anything_left: !left.is_empty(),
        }))
    }

    async fn list_housekeeping(
        &self,
        request: Request<ListHousekeepingRequest>,
    ) -> Answer<ListHousekeepingResponse> {
        let is_wanted = |frame: &model::Attempt| matches!(frame.phase, Phase::Housekeeping(_));
        let frames = list::of_table(&self.agent.table.read(), &Caller::of(&request), is_wanted);
        Ok(Response::new(ListHousekeepingResponse { frames }))
    }

    async fn kill_housekeeping(
        &self,
        request: Request<KillHousekeepingRequest>,
    ) -> Answer<KillHousekeepingResponse> {
        let by = Caller::of(&request).to_string();
        let KillHousekeepingRequest { id, wait_ms } = request.into_inner();
        let id = self.find(&id)?;
        if self.agent.table.read().is_live(id) {
            return Err(Status::failed_precondition(
                "that frame has not ended, so its housekeeping has not begun",
            ));
        }
        let housekeeper = self.agent.housekeeper.clone();
        let kill =
            async move { housekeeper.kill(id, by, Duration::from_millis(wait_ms.into())).await };
        let result = match to_completion(kill).await? {
            HousekeepingKill::Ended => KillResult::Killed,
            HousekeepingKill::StillRunning => KillResult::Pending,
            HousekeepingKill::NotRunning => KillResult::AlreadyFinished,
        };
        Ok(Response::new(KillHousekeepingResponse { result: result.into() }))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<DrainResponse> {
        let reason =
            format!("{} (by {})", excerpt(&request.get_ref().reason, 1024), Caller::of(&request));
        let control = self.agent.control.clone();
        let drain = async move { control.drain(reason.trim_start().into()).await };
        to_completion(drain).await?.map_err(unsaved)?;
        Ok(Response::new(DrainResponse { host: self.host() }))
    }

    async fn undrain(&self, _: Request<UndrainRequest>) -> Answer<UndrainResponse> {
        let control = self.agent.control.clone();
        to_completion(async move { control.undrain().await }).await?.map_err(unsaved)?;
        Ok(Response::new(UndrainResponse { host: self.host() }))
    }
}

fn unsaved(error: framewarden_supervisor::Error) -> Status {
    Status::failed_precondition(format!("done, but only until the agent restarts: {error}"))
}
