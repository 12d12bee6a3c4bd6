//! OpenCue's two agent services.

use std::sync::Arc;

use framewarden_proto::{
    report::RunningFrameInfo,
    rqd::{rqd_interface_server::RqdInterface, running_frame_server::RunningFrame, *},
};
use framewarden_supervisor::{AttemptId, Kill};
use tonic::{Request, Response, Status};

use super::{kill_message, report, run_frame};
use crate::{
    api::{convert, to_completion},
    model::{PendingShutdown, PowerAction},
    net::{Answer, Caller},
    runtime::Agent,
    text::{excerpt, printable},
    units::Cores,
};

#[derive(Clone)]
pub(crate) struct Rqd(pub(crate) Arc<Agent>);

impl Rqd {
    /// Cuebot takes NOT_FOUND, and nothing else, to mean that a frame is gone.
    fn live(&self, frame_id: &str) -> Result<AttemptId, Status> {
        self.0.table.read().live_frame(frame_id).map(|frame| frame.id).ok_or_else(|| gone(frame_id))
    }

    async fn shut_down<T: Default>(&self, caller: Caller, shutdown: PendingShutdown) -> Answer<T> {
        let asked = self.0.shutdown.request(shutdown, &caller.to_string()).await;
        asked.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        done()
    }

    /// To Cuebot, an unlock also takes back a shutdown that waits for an idle host.
    fn unlock_cores<T: Default>(&self, cores: Cores) -> Answer<T> {
        self.0.shutdown.cancel();
        self.0.control.unlock(cores);
        done()
    }

    async fn switch_nimby<T: Default>(&self, is_on: bool) -> Answer<T> {
        let control = self.0.control.clone();
        if let Err(error) = to_completion(async move { control.switch_nimby(is_on).await }).await? {
            tracing::warn!("{error}; a restart would forget that NIMBY was switched");
        }
        done()
    }

    async fn launch(&self, frame: RunFrame) -> Result<(), Status> {
        let agent = self.0.clone();
        let log_roots = &agent.settings.get().shares.log_root_map;
        let request = run_frame::read(frame, &agent.host.name(), log_roots);
        let request = request.map_err(|error| Status::invalid_argument(error.to_string()))?;
        to_completion(async move { agent.launcher.launch(request).await })
            .await?
            .map_err(convert::refusal)?;
        Ok(())
    }

    async fn kill_frame(
        &self,
        caller: Caller,
        frame_id: &str,
        message: &str,
        cause: i32,
    ) -> Result<(), Status> {
        let id = self.live(frame_id)?;
        let cause =
            convert::requested_cause(cause).unwrap_or_else(|| kill_message::cause_of(message));
        let kill = Kill::new(cause, caller.to_string(), excerpt(message, 2048));
        let attempts = self.0.attempts.clone();
        to_completion(async move { attempts.kill(id, kill).await }).await
    }

    async fn frame_info(&self, caller: Caller, frame_id: &str) -> Result<RunningFrameInfo, Status> {
        self.0.attempts.measure(self.live(frame_id)?).await;
        let info = self.0.table.read().live_frame(frame_id).map(report::running_frame);
        let mut info = info.ok_or_else(|| gone(frame_id))?;
        if !caller.has_full_rights() {
            report::hide_commands(&mut info);
        }
        Ok(info)
    }
}

#[tonic::async_trait]
impl RqdInterface for Rqd {
    async fn launch_frame(
        &self,
        request: Request<RqdStaticLaunchFrameRequest>,
    ) -> Answer<RqdStaticLaunchFrameResponse> {
        let frame = request.into_inner().run_frame.unwrap_or_default();
        let title = excerpt(&format!("{}.{}", frame.job_name, frame.frame_name), 200);
        self.launch(frame).await.inspect_err(|refusal| {
            tracing::warn!(
                "refused to launch {}: {}",
                printable(&title),
                printable(refusal.message())
            );
        })?;
        done()
    }

    async fn kill_running_frame(
        &self,
        request: Request<RqdStaticKillRunningFrameRequest>,
    ) -> Answer<RqdStaticKillRunningFrameResponse> {
        let kill = request.get_ref();
        self.kill_frame(Caller::of(&request), &kill.frame_id, &kill.message, kill.kill_cause)
            .await?;
        done()
    }

    async fn get_run_frame(
        &self,
        request: Request<RqdStaticGetRunFrameRequest>,
    ) -> Answer<RqdStaticGetRunFrameResponse> {
        let frame_id = &request.get_ref().frame_id;
        let spec = self.0.attempts.spec(self.live(frame_id)?).await;
        let frame =
            self.0.table.read().live_frame(frame_id).cloned().ok_or_else(|| gone(frame_id))?;
        let spec = spec.ok_or_else(|| Status::unavailable("the frame's record cannot be read"))?;
        let pid = frame.status().and_then(|status| status.pid);
        let run_frame = Some(run_frame::write(&frame.launch, spec, pid));
        Ok(Response::new(RqdStaticGetRunFrameResponse { run_frame }))
    }

    async fn get_running_frame_status(
        &self,
        request: Request<RqdStaticGetRunningFrameStatusRequest>,
    ) -> Answer<RqdStaticGetRunningFrameStatusResponse> {
        let info = self.frame_info(Caller::of(&request), &request.get_ref().frame_id).await?;
        Ok(Response::new(RqdStaticGetRunningFrameStatusResponse { running_frame_info: Some(info) }))
    }

    async fn report_status(
        &self,
        request: Request<RqdStaticReportStatusRequest>,
    ) -> Answer<RqdStaticReportStatusResponse> {
        let host = self.0.host.snapshot();
        let mut host_report = report::host_report(&host, self.0.table.read().live());
        if !Caller::of(&request).has_full_rights() {
            host_report.frames.iter_mut().for_each(report::hide_commands);
        }
        Ok(Response::new(RqdStaticReportStatusResponse { host_report: Some(host_report) }))
    }

    async fn lock(&self, request: Request<RqdStaticLockRequest>) -> Answer<RqdStaticLockResponse> {
        self.0.control.lock(cores(request.get_ref().cores)?);
        done()
    }

    async fn lock_all(
        &self,
        _: Request<RqdStaticLockAllRequest>,
    ) -> Answer<RqdStaticLockAllResponse> {
        self.0.control.lock(Cores::ALL);
        done()
    }

    async fn unlock(
        &self,
        request: Request<RqdStaticUnlockRequest>,
    ) -> Answer<RqdStaticUnlockResponse> {
        self.unlock_cores(cores(request.get_ref().cores)?)
    }

    async fn unlock_all(
        &self,
        _: Request<RqdStaticUnlockAllRequest>,
    ) -> Answer<RqdStaticUnlockAllResponse> {
        self.unlock_cores(Cores::ALL)
    }

    async fn nimby_off(
        &self,
        _: Request<RqdStaticNimbyOffRequest>,
    ) -> Answer<RqdStaticNimbyOffResponse> {
        self.switch_nimby(false).await
    }

    async fn nimby_on(
        &self,
        _: Request<RqdStaticNimbyOnRequest>,
    ) -> Answer<RqdStaticNimbyOnResponse> {
        self.switch_nimby(true).await
    }

    async fn reboot_idle(
        &self,
        request: Request<RqdStaticRebootIdleRequest>,
    ) -> Answer<RqdStaticRebootIdleResponse> {
        self.shut_down(Caller::of(&request), PendingShutdown::when_idle(PowerAction::Reboot)).await
    }

    async fn reboot_now(
        &self,
        request: Request<RqdStaticRebootNowRequest>,
    ) -> Answer<RqdStaticRebootNowResponse> {
        self.shut_down(Caller::of(&request), PendingShutdown::now(PowerAction::Reboot)).await
    }

    async fn restart_rqd_idle(
        &self,
        request: Request<RqdStaticRestartIdleRequest>,
    ) -> Answer<RqdStaticRestartIdleResponse> {
        self.shut_down(Caller::of(&request), PendingShutdown::when_idle(PowerAction::Restart)).await
    }

    async fn restart_rqd_now(
        &self,
        request: Request<RqdStaticRestartNowRequest>,
    ) -> Answer<RqdStaticRestartNowResponse> {
        self.shut_down(Caller::of(&request), PendingShutdown::now(PowerAction::Restart)).await
    }

    async fn shutdown_rqd_idle(
        &self,
        request: Request<RqdStaticShutdownIdleRequest>,
    ) -> Answer<RqdStaticShutdownIdleResponse> {
        self.shut_down(Caller::of(&request), PendingShutdown::when_idle(PowerAction::Shutdown))
            .await
    }

    async fn shutdown_rqd_now(
        &self,
        request: Request<RqdStaticShutdownNowRequest>,
    ) -> Answer<RqdStaticShutdownNowResponse> {
        self.shut_down(Caller::of(&request), PendingShutdown::now(PowerAction::Shutdown)).await
    }
}

#[tonic::async_trait]
impl RunningFrame for Rqd {
    async fn kill(
        &self,
        request: Request<RunningFrameKillRequest>,
    ) -> Answer<RunningFrameKillResponse> {
        let kill = request.get_ref();
        let frame_id = frame_id(kill.run_frame.as_ref());
        self.kill_frame(Caller::of(&request), frame_id, &kill.message, kill.kill_cause).await?;
        done()
    }

    async fn status(
        &self,
        request: Request<RunningFrameStatusRequest>,
    ) -> Answer<RunningFrameStatusResponse> {
        let frame_id = frame_id(request.get_ref().run_frame.as_ref());
        let info = self.frame_info(Caller::of(&request), frame_id).await?;
        Ok(Response::new(RunningFrameStatusResponse { running_frame_info: Some(info) }))
    }
}

fn done<T: Default>() -> Answer<T> {
    Ok(Response::new(T::default()))
}

fn gone(frame_id: &str) -> Status {
    Status::not_found(format!("frame {:?} is not running here", excerpt(frame_id, 100)))
}

fn frame_id(frame: Option<&RunFrame>) -> &str {
    frame.map_or("", |frame| &frame.frame_id)
}

fn cores(hundredths: i32) -> Result<Cores, Status> {
    let negative = || Status::invalid_argument(format!("cores is {hundredths}, which is negative"));
    Cores::from_hundredths(hundredths).ok_or_else(negative)
}
