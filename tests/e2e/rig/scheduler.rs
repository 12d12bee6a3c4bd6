//! A scheduler that records what it is told, and can answer as a Cuebot does about its bookings.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use framewarden_proto::{
    host::{
        Proc, ProcGetProcsRequest, ProcGetProcsResponse, ProcSearchCriteria, ProcSeq,
        proc_interface_server::*,
    },
    report::{rqd_report_interface_server::*, *},
    rqd::RunFrame,
};
use tokio::runtime::Runtime;
use tonic::{Request, Response, Status, transport::server::TcpIncoming};

use super::wait_for;

/// From hearing a completion to acknowledging it. A case that takes the one for the other then
/// fails every time, and not only on a busy host.
const LATENCY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) boots: Vec<BootReport>,
    pub(crate) statuses: Vec<HostReport>,
    pub(crate) completions: Vec<FrameCompleteReport>,
    /// Completions with these start times are answered UNAVAILABLE, and counted.
    pub(crate) refuse: Vec<i64>,
    pub(crate) refusals: usize,
    /// With this it is a Cuebot.
    pub(crate) bookings: Option<Bookings>,
    pub(crate) searches: Vec<ProcSearchCriteria>,
}

#[derive(Default)]
pub(crate) struct Bookings {
    /// What Cuebot calls the host that has them all.
    pub(crate) host: String,
    pub(crate) frames: Vec<RunFrame>,
    pub(crate) fault: Option<SearchFault>,
}

/// As when Cuebot's database is down, or overloaded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SearchFault {
    Fails,
    Hangs,
}

impl Heard {
    fn complete(&mut self, report: FrameCompleteReport) -> Result<(), Status> {
        if self.refuse.contains(&report.frame.as_ref().unwrap().start_time) {
            self.refusals += 1;
            return Err(Status::unavailable("not this one"));
        }
        self.completions.push(report);
        Ok(())
    }
}

pub(crate) struct Scheduler {
    pub(crate) address: SocketAddr,
    heard: Arc<Mutex<Heard>>,
    /// Dropping it closes every connection, as a crash would.
    runtime: Option<Runtime>,
}

impl Scheduler {
    pub(crate) fn start(address: SocketAddr) -> Self {
        let mut scheduler = Self { address, heard: Arc::default(), runtime: None };
        scheduler.resume();
        scheduler
    }

    pub(crate) fn stop(&mut self) {
        self.runtime = None;
    }

    pub(crate) fn resume(&mut self) {
        // A child that another test is forking may hold the old socket for a moment.
        let listener = wait_for("the scheduler's port", || TcpListener::bind(self.address).ok());
        listener.set_nonblocking(true).unwrap();
        let service = RqdReportInterfaceServer::new(Recorder(self.heard.clone()));
        let procs = ProcInterfaceServer::new(Recorder(self.heard.clone()));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(async {
            let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener).unwrap());
            let incoming = incoming.with_nodelay(Some(true));
            let mut server = tonic::transport::Server::builder();
            server.add_service(service).add_service(procs).serve_with_incoming(incoming).await
        });
        self.runtime = Some(runtime);
    }

    pub(crate) fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap()
    }

    pub(crate) fn completions_of(&self, frame: &RunFrame) -> Vec<FrameCompleteReport> {
        let is_it = |report: &&FrameCompleteReport| {
            let info = report.frame.as_ref().unwrap();
            (&info.resource_id, &info.frame_id, info.start_time)
                == (&frame.resource_id, &frame.frame_id, frame.start_time)
        };
        self.heard().completions.iter().filter(is_it).cloned().collect()
    }

    #[track_caller]
    pub(crate) fn completion(&self, frame: &RunFrame) -> FrameCompleteReport {
        wait_for(&format!("the completion of `{}`", frame.frame_name), || {
            self.completions_of(frame).into_iter().next()
        })
    }

    /// A host report that was put together after this call.
    #[track_caller]
    pub(crate) fn next_status(&self) -> HostReport {
        let next = self.heard().statuses.len() + 1;
        wait_for("a host report", || self.heard().statuses.get(next).cloned())
    }
}

struct Recorder(Arc<Mutex<Heard>>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl RqdReportInterface for Recorder {
    async fn report_rqd_startup(
        &self,
        request: Request<RqdReportRqdStartupRequest>,
    ) -> Answer<RqdReportRqdStartupResponse> {
        self.0.lock().unwrap().boots.extend(request.into_inner().boot_report);
        Ok(Response::new(Default::default()))
    }

    async fn report_status(
        &self,
        request: Request<RqdReportStatusRequest>,
    ) -> Answer<RqdReportStatusResponse> {
        self.0.lock().unwrap().statuses.extend(request.into_inner().host_report);
        Ok(Response::new(Default::default()))
    }

    async fn report_running_frame_completion(
        &self,
        request: Request<RqdReportRunningFrameCompletionRequest>,
    ) -> Answer<RqdReportRunningFrameCompletionResponse> {
        self.0.lock().unwrap().complete(request.into_inner().frame_complete_report.unwrap())?;
        tokio::time::sleep(LATENCY).await;
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl ProcInterface for Recorder {
    async fn get_procs(
        &self,
        request: Request<ProcGetProcsRequest>,
    ) -> Answer<ProcGetProcsResponse> {
        let search = request.into_inner().r.unwrap();
        self.0.lock().unwrap().searches.push(search.clone());
        let fault = self.0.lock().unwrap().bookings.as_ref().and_then(|bookings| bookings.fault);
        match fault {
            Some(SearchFault::Fails) => return Err(Status::internal("no database")),
            Some(SearchFault::Hangs) => std::future::pending().await,
            None => {}
        }
        let heard = self.0.lock().unwrap();
        let bookings = heard.bookings.as_ref().ok_or(Status::unimplemented("no Cuebot"))?;
        let matches = |wanted: &[String], name| wanted.is_empty() || wanted.contains(name);
        let procs = (bookings.frames.iter())
            .filter(|_| matches(&search.hosts, &bookings.host))
            .filter(|frame| matches(&search.jobs, &frame.job_name))
            .map(|frame| Proc {
                id: frame.resource_id.clone(),
                job_name: frame.job_name.clone(),
                frame_name: frame.frame_name.clone(),
            });
        Ok(Response::new(ProcGetProcsResponse { procs: Some(ProcSeq { procs: procs.collect() }) }))
    }
}
