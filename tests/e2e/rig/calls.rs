//! Calling an agent as a scheduler would, from plain blocking tests.

use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
};

use framewarden_proto::{
    report::{FrameCompleteReport, HostReport, RunningFrameInfo},
    rqd::{rqd_interface_client::RqdInterfaceClient, *},
    v1::{self, agent_client::AgentClient},
};
use hyper_util::rt::TokioIo;
use tokio::runtime::Runtime;
use tonic::{
    Status,
    transport::{Channel, Endpoint},
};

use super::{ALICE, Process, Rig, Site, WAIT_TIMEOUT, wait_until};

/// In KiB, as OpenCue counts.
pub(crate) const MIB: i64 = 1024;

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(async { tokio::time::timeout(*WAIT_TIMEOUT, work).await.expect("no answer") })
}

pub(crate) fn exit(report: &FrameCompleteReport) -> (i32, i32) {
    (report.exit_status, report.exit_signal)
}

/// Empty if the report lacks `framewarden.NAME`.
pub(crate) fn attribute<'a>(report: &'a FrameCompleteReport, name: &str) -> &'a str {
    report
        .frame
        .as_ref()
        .unwrap()
        .attributes
        .get(&format!("framewarden.{name}"))
        .map_or("", String::as_str)
}

pub(crate) fn key(frame: &RunFrame) -> v1::AttemptKey {
    let (resource_id, frame_id) = (frame.resource_id.clone(), frame.frame_id.clone());
    v1::AttemptKey { resource_id, frame_id, dispatch_time_ms: frame.start_time }
}

pub(crate) struct Client(pub(crate) Channel);

impl Client {
    /// The stream's maker and source address decide who the agent takes the caller for.
    pub(crate) fn over(stream: TcpStream) -> Self {
        Self::with_window(stream, None)
    }

    /// The agent may send each call only `window` bytes that have not been read.
    pub(crate) fn with_window(stream: TcpStream, window: impl Into<Option<u32>>) -> Self {
        let endpoint = Endpoint::from_static("http://agent").initial_stream_window_size(window);
        stream.set_nonblocking(true).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut stream = Some(stream);
        let connector = tower::service_fn(move |_| {
            let stream = stream.take().ok_or(std::io::ErrorKind::NotConnected);
            async { tokio::net::TcpStream::from_std(stream?).map(TokioIo::new) }
        });
        Self(block_on(endpoint.connect_with_connector(connector)).unwrap())
    }

    pub(crate) fn rqd(&self) -> RqdInterfaceClient<Channel> {
        RqdInterfaceClient::new(self.0.clone())
    }

    pub(crate) fn api(&self) -> AgentClient<Channel> {
        AgentClient::new(self.0.clone())
    }

    pub(crate) fn launch(&self, frame: &RunFrame) -> Result<(), Status> {
        block_on(
            self.rqd().launch_frame(RqdStaticLaunchFrameRequest { run_frame: Some(frame.clone()) }),
        )
        .map(drop)
    }

    pub(crate) fn kill(&self, frame: &RunFrame, message: &str) -> Result<(), Status> {
        let request = RqdStaticKillRunningFrameRequest {
            frame_id: frame.frame_id.clone(),
            message: message.into(),
            kill_cause: 0,
        };
        block_on(self.rqd().kill_running_frame(request)).map(drop)
    }

    pub(crate) fn status(&self, frame: &RunFrame) -> Result<RunningFrameInfo, Status> {
        let request = RqdStaticGetRunningFrameStatusRequest { frame_id: frame.frame_id.clone() };
        Ok(block_on(self.rqd().get_running_frame_status(request))?
            .into_inner()
            .running_frame_info
            .unwrap())
    }

    pub(crate) fn host(&self) -> HostReport {
        block_on(self.rqd().report_status(RqdStaticReportStatusRequest {}))
            .unwrap()
            .into_inner()
            .host_report
            .unwrap()
    }

    /// In hundredths.
    pub(crate) fn booked_cores(&self) -> i32 {
        self.host().core_info.unwrap().booked_cores
    }

    pub(crate) fn own_host(&self) -> v1::Host {
        block_on(self.api().get_host(v1::GetHostRequest {})).unwrap().into_inner().host.unwrap()
    }

    pub(crate) fn state(&self, frame: &RunFrame) -> v1::FrameState {
        self.own_frame(frame).state()
    }

    /// Kills exactly this attempt.
    pub(crate) fn confirm_kill(&self, frame: &RunFrame, wait_ms: u32) -> v1::KillFrameResponse {
        let request =
            v1::KillFrameRequest { attempt: Some(key(frame)), wait_ms, ..Default::default() };
        block_on(self.api().kill_frame(request)).unwrap().into_inner()
    }

    pub(crate) fn own_frame(&self, frame: &RunFrame) -> v1::Frame {
        let request = v1::GetFrameRequest { id: frame.frame_id.clone() };
        block_on(self.api().get_frame(request)).unwrap().into_inner().frame.unwrap()
    }
}

impl Site {
    /// As Cuebot fills it: the soft limit is 1.6 and the hard limit 2 times the reservation.
    pub(crate) fn frame(&self, command: &str, reserved_mib: i64) -> RunFrame {
        static NEXT: AtomicI64 = AtomicI64::new(1);
        let (number, reserved) = (NEXT.fetch_add(1, Ordering::Relaxed), reserved_mib * MIB);
        RunFrame {
            resource_id: uuid::Uuid::new_v4().into(),
            frame_id: uuid::Uuid::new_v4().into(),
            start_time: 1_800_000_000_000 + number * 1000,
            job_name: "job".into(),
            frame_name: format!("{number:04}-render"),
            show: "show".into(),
            shot: "shot".into(),
            command: super::shell(command),
            user_name: ALICE.name.into(),
            log_dir: self.path("logs").display().to_string(),
            num_cores: 100,
            soft_memory_limit: reserved * 8 / 5,
            hard_memory_limit: reserved * 2,
            environment: [("CUE_MEMORY".into(), reserved.to_string())].into(),
            ..RunFrame::default()
        }
    }
}

impl Rig {
    pub(crate) fn frame(&self, command: &str) -> RunFrame {
        self.site.frame(command, 512)
    }

    #[track_caller]
    pub(crate) fn send(&self, frame: RunFrame) -> RunFrame {
        self.client.launch(&frame).unwrap();
        frame
    }

    #[track_caller]
    pub(crate) fn launch(&self, command: &str) -> RunFrame {
        self.send(self.frame(command))
    }

    /// Launches a frame, and waits until its processes include `sleep 600`.
    #[track_caller]
    pub(crate) fn sleeping(&self, command: &str) -> RunFrame {
        let before = self.sleepers();
        let frame = self.launch(command);
        wait_until("sleep 600", || {
            self.sleepers() > before && self.client.state(&frame) == v1::FrameState::Running
        });
        frame
    }

    pub(crate) fn sleepers(&self) -> usize {
        self.site.running("sleep 600").len()
    }

    #[track_caller]
    pub(crate) fn done(&self, frame: &RunFrame) -> FrameCompleteReport {
        self.scheduler.completion(frame)
    }

    /// Later than [`Self::done`]: the agent has had its acknowledgement, too.
    #[track_caller]
    pub(crate) fn wait_until_settled(&self, frame: &RunFrame) {
        wait_until("the report to settle", || {
            self.client.own_frame(frame).outcome.is_some_and(|outcome| outcome.settled)
        });
    }

    #[track_caller]
    pub(crate) fn run(&self, command: &str) -> FrameCompleteReport {
        self.done(&self.launch(command))
    }

    #[track_caller]
    pub(crate) fn killed(&self, frame: &RunFrame, message: &str) -> FrameCompleteReport {
        self.client.kill(frame, message).unwrap();
        self.done(frame)
    }

    pub(crate) fn log_path(&self, frame: &RunFrame) -> PathBuf {
        Path::new(&frame.log_dir).join(format!("{}.{}.rqlog", frame.job_name, frame.frame_name))
    }

    pub(crate) fn log(&self, frame: &RunFrame) -> String {
        super::text(&fs::read(self.log_path(frame)).unwrap_or_default())
    }

    /// The lines that the command printed, without their timestamps.
    pub(crate) fn output(&self, frame: &RunFrame) -> Vec<String> {
        let log = self.log(frame);
        let lines = log.lines().filter_map(|line| line.strip_prefix('[')?.get(10..));
        // The keeper's notes on an image are not the frame's output.
        lines.filter(|line| !line.starts_with("Image: ")).map(String::from).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_output(&self, frame: &RunFrame, line: &str) {
        wait_until(line, || self.output(frame).iter().any(|printed| printed == line));
    }

    /// Runs a frame that must succeed, and gives what it printed.
    #[track_caller]
    pub(crate) fn output_of(&self, frame: RunFrame) -> Vec<String> {
        let frame = self.send(frame);
        let report = self.done(&frame);
        assert_eq!(exit(&report), (0, 0), "{report:?}\n{}", self.log(&frame));
        self.output(&frame)
    }

    #[track_caller]
    pub(crate) fn keeper(&self, frame: &RunFrame) -> Process {
        let id = self.client.own_frame(frame).attempt_id;
        self.site.keepers().into_iter().find(|keeper| keeper.command.contains(&id)).unwrap()
    }

    /// The folder of a frame that has not been reported yet.
    pub(crate) fn record(&self, frame: &RunFrame) -> PathBuf {
        self.agent.state.join("attempts").join(self.client.own_frame(frame).attempt_id)
    }
}
