//! The service that agents report to.

use std::time::{Duration, SystemTime};

use framewarden_proto::{
    report::{rqd_report_interface_server::RqdReportInterface, *},
    v1,
};
use tonic::{Request, Response, Status};

use super::{
    board::{self, Listed},
    driver::{Event, Events},
};
use crate::{
    config::AGENT_PORT,
    frames::{Key, Resources},
    net::{Address, Answer},
    opencue::extension,
    units::{Cores, from_epoch_millis, positive_kib},
};

pub(super) struct Reports(pub(super) Events);

impl Reports {
    fn host(&self, host: Option<RenderHost>, frames: Option<Vec<Listed>>) -> Result<(), Status> {
        let host = host.unwrap_or_default();
        let fact = |key| host.attributes.get(key).map(String::as_str);
        let port = fact(extension::PORT).and_then(|port| port.parse().ok());
        let address = Address::new(&host.name, port.unwrap_or(AGENT_PORT))
            .map_err(|_| Status::invalid_argument("the host's name cannot be dialled"))?;
        let revision = fact(extension::REVISION).and_then(|text| text.split_once(':'));
        let revision =
            revision.and_then(|(run, number)| Some((run.parse().ok()?, number.parse().ok()?)));
        let report = board::HostReport {
            total: Resources {
                cores: Cores::from_hundredths(host.num_procs.saturating_mul(host.cores_per_proc))
                    .unwrap_or_default(),
                gpus: host.num_gpus.max(0).unsigned_abs(),
                memory: positive_kib(host.total_mem).unwrap_or_default(),
            },
            in_housekeeping: fact(extension::IN_HOUSEKEEPING)
                .and_then(extension::read_resources)
                .unwrap_or_default(),
            hold: host.nimby_locked.then(|| fact(extension::HOLD).unwrap_or("it is locked").into()),
            revision: revision.unwrap_or_default(),
            fence: fact(extension::FENCE).and_then(|fence| fence.parse().ok()),
            frames,
        };
        self.post(Event::Report(address, report.into()));
        Ok(())
    }

    fn post(&self, event: Event) {
        // Once the stub is closing, every report is a late one: acknowledged and dropped.
        let _ = self.0.send(event);
    }
}

#[tonic::async_trait]
impl RqdReportInterface for Reports {
    async fn report_rqd_startup(
        &self,
        request: Request<RqdReportRqdStartupRequest>,
    ) -> Answer<RqdReportRqdStartupResponse> {
        self.host(request.into_inner().boot_report.and_then(|report| report.host), None)?;
        Ok(Response::new(RqdReportRqdStartupResponse {}))
    }

    async fn report_status(
        &self,
        request: Request<RqdReportStatusRequest>,
    ) -> Answer<RqdReportStatusResponse> {
        let report = request.into_inner().host_report.unwrap_or_default();
        self.host(report.host, Some(report.frames.iter().map(listed).collect()))?;
        Ok(Response::new(RqdReportStatusResponse {}))
    }

    async fn report_running_frame_completion(
        &self,
        request: Request<RqdReportRunningFrameCompletionRequest>,
    ) -> Answer<RqdReportRunningFrameCompletionResponse> {
        let report = request.into_inner().frame_complete_report.unwrap_or_default();
        // First, so that what housekeeping now holds is never taken for free. A completion counts
        // even if its host makes no sense.
        let _ = self.host(report.host, None);
        let frame = report.frame.unwrap_or_default();
        let fact = |key| frame.attributes.get(key).cloned().unwrap_or_default();
        let end = v1::AttemptEnded {
            exit_status: report.exit_status,
            exit_signal: report.exit_signal,
            cause: fact(extension::CAUSE),
            launch_failure: fact(extension::LAUNCH_FAILURE),
            evidence: fact(extension::EVIDENCE),
            max_rss_kib: frame.max_rss.max(0).unsigned_abs(),
            seconds: fact(extension::RUN_SECONDS).parse().unwrap_or(report.run_time.into()),
            ..v1::AttemptEnded::default()
        };
        self.post(Event::Completion(key(&frame), end.into()));
        Ok(Response::new(RqdReportRunningFrameCompletionResponse {}))
    }
}

fn listed(frame: &RunningFrameInfo) -> Listed {
    // The time is cut down to a second, so the last write may be up to one later.
    let written = from_epoch_millis(frame.llu_time.saturating_mul(1000));
    let silent_for = written.and_then(|at| SystemTime::now().duration_since(at).ok());
    let seconds = frame.attributes.get(extension::RUN_SECONDS).and_then(|text| text.parse().ok());
    Listed {
        key: key(frame),
        holds: frame
            .attributes
            .get(extension::HELD)
            .and_then(|held| extension::read_resources(held)),
        running_for: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        silent_for: silent_for.map(|time| time.saturating_sub(Duration::from_secs(1))),
    }
}

fn key(frame: &RunningFrameInfo) -> Key {
    let (resource_id, frame_id) = (frame.resource_id.clone(), frame.frame_id.clone());
    Key { resource_id, frame_id, start_time: frame.start_time }
}
