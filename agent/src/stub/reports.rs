//! The service that agents report to.

use std::time::{Duration, SystemTime};

use framewarden_proto::report::{rqd_report_interface_server::RqdReportInterface, *};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use super::{
    board::{Completion, Offer},
    driver::Event,
};
use crate::{
    config::AGENT_PORT,
    frames::Key,
    net::Address,
    opencue::{ExitReport, extension},
    units::{Cores, from_epoch_millis, positive_kib},
};

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Reports(pub(super) mpsc::UnboundedSender<Event>);

impl Reports {
    fn host(&self, host: Option<RenderHost>, cores: Option<CoreDetail>) -> Result<(), Status> {
        let (host, cores) = (host.unwrap_or_default(), cores.unwrap_or_default());
        let port = host.attributes.get(extension::PORT).and_then(|port| port.parse().ok());
        let address = Address::new(&host.name, port.unwrap_or(AGENT_PORT))
            .map_err(|_| Status::invalid_argument("the host's name cannot be dialled"))?;
        let hundredths = |cores| Cores::from_hundredths(cores).unwrap_or_default();
        let offer = Offer {
            cores: hundredths(host.num_procs.saturating_mul(host.cores_per_proc)),
            memory: positive_kib(host.total_mem).unwrap_or_default(),
            is_open: !host.nimby_locked && cores.locked_cores < cores.total_cores,
        };
        self.post(Event::Host(address, offer));
        Ok(())
    }

    fn post(&self, event: Event) {
        // Once the job is over, every report is a late one: acknowledged and dropped.
        let _ = self.0.send(event);
    }
}

#[tonic::async_trait]
impl RqdReportInterface for Reports {
    async fn report_rqd_startup(
        &self,
        request: Request<RqdReportRqdStartupRequest>,
    ) -> Answer<RqdReportRqdStartupResponse> {
        let report = request.into_inner().boot_report.unwrap_or_default();
        self.host(report.host, report.core_info)?;
        Ok(Response::new(RqdReportRqdStartupResponse {}))
    }

    async fn report_status(
        &self,
        request: Request<RqdReportStatusRequest>,
    ) -> Answer<RqdReportStatusResponse> {
        let report = request.into_inner().host_report.unwrap_or_default();
        self.host(report.host, report.core_info)?;
        for frame in &report.frames {
            // The time is cut down to a second, so the last write may be up to one later.
            let latest = from_epoch_millis(frame.llu_time.saturating_mul(1000));
            let silent_for = latest.and_then(|at| SystemTime::now().duration_since(at).ok());
            if let Some(silent_for) = silent_for {
                self.post(Event::Silence(
                    key(frame),
                    silent_for.saturating_sub(Duration::from_secs(1)),
                ));
            }
        }
        Ok(Response::new(RqdReportStatusResponse {}))
    }

    async fn report_running_frame_completion(
        &self,
        request: Request<RqdReportRunningFrameCompletionRequest>,
    ) -> Answer<RqdReportRunningFrameCompletionResponse> {
        let report = request.into_inner().frame_complete_report.unwrap_or_default();
        let frame = report.frame.unwrap_or_default();
        let fact = |key| frame.attributes.get(key).cloned();
        let seconds = fact(extension::RUN_SECONDS).and_then(|seconds| seconds.parse().ok());
        let completion = Completion {
            exit: ExitReport { status: report.exit_status, signal: report.exit_signal },
            cause: fact(extension::CAUSE),
            evidence: fact(extension::EVIDENCE).unwrap_or_default(),
            peak: positive_kib(frame.max_rss).unwrap_or_default(),
            seconds: seconds.unwrap_or(report.run_time.into()),
        };
        self.post(Event::Completion(key(&frame), completion));
        Ok(Response::new(RqdReportRunningFrameCompletionResponse {}))
    }
}

fn key(frame: &RunningFrameInfo) -> Key {
    let (resource_id, frame_id) = (frame.resource_id.clone(), frame.frame_id.clone());
    Key { resource_id, frame_id, start_time: frame.start_time }
}
