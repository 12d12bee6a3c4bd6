//! A scheduler that enters completions in the ledger, and loses some of its replies. Its search for
//! bookings never works.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
};

use framewarden_proto::{
    host::{ProcGetProcsRequest, ProcGetProcsResponse, proc_interface_server::*},
    report::{rqd_report_interface_server::*, *},
};
use tokio::{runtime::Runtime, sync::oneshot};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use super::{Run, gate::Step, ledger::Verdict, oracle, plan::number_in};
use crate::rig::{attribute, wait_for};

/// One reply in this many is lost.
const LOSS: u8 = 8;
pub(super) const SEARCHES: &str = "searches for bookings that failed or hung";
pub(super) const NOT_STARTED: &str = "frames reported as launch_failed";

pub(super) struct LossyScheduler {
    address: SocketAddr,
    service: Arc<Service>,
    /// Dropping it closes every connection, as a crash would.
    runtime: Option<Runtime>,
}

impl LossyScheduler {
    pub(super) fn start(address: SocketAddr, run: Arc<Run>) -> Self {
        let service = Arc::new(Service { rng: run.rng(u64::MAX).into(), run });
        let mut scheduler = Self { address, service, runtime: None };
        scheduler.resume();
        scheduler
    }

    pub(super) fn stop(&mut self) {
        self.runtime = None;
    }

    pub(super) fn resume(&mut self) {
        let listener = wait_for("the scheduler's port", || TcpListener::bind(self.address).ok());
        listener.set_nonblocking(true).unwrap();
        let service = RqdReportInterfaceServer::from_arc(self.service.clone());
        let procs = ProcInterfaceServer::from_arc(self.service.clone());
        self.runtime.insert(Runtime::new().unwrap()).spawn(async {
            let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener).unwrap());
            let server = Server::builder().add_service(service).add_service(procs);
            server.serve_with_incoming(incoming.with_nodelay(Some(true))).await
        });
    }
}

struct Service {
    run: Arc<Run>,
    rng: Mutex<fastrand::Rng>,
}

impl Service {
    /// Returns the frame's number.
    fn enter(&self, report: &FrameCompleteReport) -> usize {
        let number = number_in(&report.frame.as_ref().unwrap().frame_name).unwrap();
        assert!(!self.run.ledger.frame(number).plan.is_typed, "a typed launch was reported");
        let cause = attribute(report, "cause").into();
        oracle::enter(
            &self.run,
            number,
            Verdict { status: report.exit_status, signal: report.exit_signal, cause },
        );
        number
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl RqdReportInterface for Service {
    async fn report_rqd_startup(
        &self,
        _: Request<RqdReportRqdStartupRequest>,
    ) -> Answer<RqdReportRqdStartupResponse> {
        Ok(Response::new(Default::default()))
    }

    async fn report_status(
        &self,
        _: Request<RqdReportStatusRequest>,
    ) -> Answer<RqdReportStatusResponse> {
        Ok(Response::new(Default::default()))
    }

    async fn report_running_frame_completion(
        &self,
        request: Request<RqdReportRunningFrameCompletionRequest>,
    ) -> Answer<RqdReportRunningFrameCompletionResponse> {
        let number = self.enter(&request.into_inner().frame_complete_report.unwrap());
        let (hold, released) = oneshot::channel::<()>();
        self.run.gate.pass(Step::Report, Some(number), hold);
        let _ = released.await;
        if self.rng.lock().unwrap().u8(..LOSS) == 0 {
            self.run.ledger.count("replies lost");
            return Err(Status::unavailable("the reply was lost"));
        }
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl ProcInterface for Service {
    async fn get_procs(&self, _: Request<ProcGetProcsRequest>) -> Answer<ProcGetProcsResponse> {
        self.run.ledger.count(SEARCHES);
        if self.run.ledger.counter(SEARCHES).is_multiple_of(2) {
            std::future::pending().await
        }
        Err(Status::internal("no database"))
    }
}
