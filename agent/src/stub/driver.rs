//! The stub's I/O: reports and timers in, calls to agents out.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use framewarden_proto::{
    report::rqd_report_interface_server::RqdReportInterfaceServer,
    rqd::{
        RqdStaticKillRunningFrameRequest, RqdStaticLaunchFrameRequest,
        rqd_interface_client::RqdInterfaceClient,
    },
};
use framewarden_supervisor::KillCause;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tonic::{Code, Status, service::Routes, transport::Channel};

use super::{
    Job,
    board::{Action, Board, Booking, Completion, Offer},
    progress::Progress,
    reports::Reports,
    request,
};
use crate::{
    cause,
    cli::StopSignals,
    frames::Key,
    net::{self, Address, Allowed, Gate},
    opencue::{ExitReport, kill_message},
};

const TICK: Duration = Duration::from_millis(100);
const CALL_DEADLINE: Duration = Duration::from_secs(10);
const RESEND_PAUSE: Duration = Duration::from_millis(500);

type Client = RqdInterfaceClient<Channel>;

pub(crate) struct Options {
    pub(crate) allowed: Allowed,
    /// How many agents must have reported before the first booking.
    pub(crate) agents: usize,
    pub(crate) json: bool,
}

pub(super) enum Event {
    Host(Address, Offer),
    Silence(Key, Duration),
    Completion(Key, Completion),
    Refused(Key, Address, Status),
}

struct Driver {
    job: Job,
    board: Board,
    progress: Progress,
    events: mpsc::UnboundedSender<Event>,
    clients: BTreeMap<Address, Client>,
    /// The calls under way for each booking, in the order that they must arrive.
    calls: Vec<(Key, JoinHandle<()>)>,
}

/// Runs the job to its end, and returns the process's exit code.
pub(crate) async fn drive(
    job: Job,
    listener: TcpListener,
    options: Options,
    mut stop: StopSignals,
) -> u8 {
    let (events, mut inbox) = mpsc::unbounded_channel();
    let (finish, finished) = oneshot::channel::<()>();
    let routes = Routes::new(RqdReportInterfaceServer::new(Reports(events.clone())));
    let server = tokio::spawn(net::serve(
        listener,
        routes,
        Gate::new(options.allowed, Vec::new()),
        finished,
    ));

    let mut driver = Driver {
        board: Board::new(job.clone(), options.agents),
        progress: Progress::new(&job, options.json),
        job,
        events,
        clients: BTreeMap::new(),
        calls: Vec::new(),
    };
    let mut ticks = tokio::time::interval(TICK);
    let mut stopped_by = None;
    while !driver.board.is_done() {
        tokio::select! {
            Some(event) = inbox.recv() => driver.handle(event),
            _ = ticks.tick() => driver.board.handle_tick(Instant::now()),
            signal = stop.next() => {
                if stopped_by.replace(signal).is_some() {
                    break;
                }
                driver.progress.note("Stopping: killing the running frames. Interrupt again not to wait.");
                driver.board.handle_cancel();
            }
        }
        driver.act();
    }

    drop(finish);
    let _ = server.await;
    let all_succeeded = driver.progress.summarise();
    stopped_by.map_or(u8::from(!all_succeeded), |signal| 128 + signal)
}

impl Driver {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Host(address, offer) => {
                if self.board.handle_host(address.clone(), offer, Instant::now()) {
                    self.progress.host_joined(&address, offer);
                }
            }
            Event::Silence(key, silent_for) => self.board.handle_silence(&key, silent_for),
            Event::Completion(key, completion) => self.board.handle_completion(&key, completion),
            // The host is full or locked just now.
            Event::Refused(key, _, status) if status.code() == Code::Aborted => {
                self.board.handle_refusal(&key);
            }
            Event::Refused(key, host, status) => {
                let completion = Completion {
                    exit: ExitReport::FAILED_LAUNCH,
                    cause: Some(cause::name(framewarden_proto::v1::KillCause::LaunchFailed)),
                    evidence: format!("{host} refused it: {}", status.message()),
                    peak: Default::default(),
                    seconds: 0.0,
                };
                self.board.handle_completion(&key, completion);
            }
        }
    }

    fn act(&mut self) {
        while let Some(action) = self.board.poll_action(Instant::now()) {
            match action {
                Action::Launch(booking) => self.launch(booking),
                Action::Kill(booking, cause) => self.kill(booking, cause),
                Action::Ended(booking, completion, verdict) => {
                    self.progress.attempt_ended(&booking, &completion, &verdict);
                }
                Action::GiveUp(frames, why) => self.progress.gave_up(&frames, &why),
            }
        }
        for (_, call) in self.calls.extract_if(.., |(key, _)| !self.board.is_booked(key)) {
            call.abort();
        }
        self.progress.set_running(self.board.running());
    }

    fn launch(&mut self, booking: Booking) {
        let request = RqdStaticLaunchFrameRequest {
            run_frame: Some(request::run_frame(&self.job, &booking)),
        };
        let (client, events) = (self.client(&booking.host), self.events.clone());
        let Booking { key, host, .. } = booking;
        self.calls.push((
            key.clone(),
            tokio::spawn(async move {
                let call =
                    |mut client: Client, request| async move { client.launch_frame(request).await };
                if let Err(status) = until_answered(client, request, call).await {
                    let _ = events.send(Event::Refused(key, host, status));
                }
            }),
        ));
    }

    fn kill(&mut self, booking: Booking, cause: KillCause) {
        let request = RqdStaticKillRunningFrameRequest {
            frame_id: booking.key.frame_id.clone(),
            message: kill_message::for_cause(cause).unwrap_or("The job was cancelled").into(),
            kill_cause: cause::to_wire(cause).into(),
        };
        let client = self.client(&booking.host);
        // A kill that overtook its launch would find nothing.
        let launch = self.calls.extract_if(.., |(key, _)| *key == booking.key).next();
        self.calls.push((
            booking.key,
            tokio::spawn(async move {
                if let Some((_, launch)) = launch {
                    let _ = launch.await;
                }
                let call = |mut client: Client, request| async move {
                    client.kill_running_frame(request).await
                };
                // NOT_FOUND means that the completion is on its way.
                let _ = until_answered(client, request, call).await;
            }),
        ));
    }

    fn client(&mut self, host: &Address) -> Result<Client, Status> {
        if let Some(client) = self.clients.get(host) {
            return Ok(client.clone());
        }
        let client = Client::new(host.channel()?);
        self.clients.insert(host.clone(), client.clone());
        Ok(client)
    }
}

/// Repeats a call until the agent itself answers. Every call to an agent is safe to repeat.
async fn until_answered<R: Clone, T, F: Future<Output = Result<T, Status>>>(
    client: Result<Client, Status>,
    request: R,
    call: impl Fn(Client, R) -> F,
) -> Result<T, Status> {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    let client = client?;
    loop {
        match timeout(CALL_DEADLINE, call(client.clone(), request.clone())).await {
            Ok(Err(lost))
                if matches!(
                    lost.code(),
                    Cancelled | DeadlineExceeded | Internal | Unavailable | Unknown
                ) => {}
            Ok(answer) => return answer,
            Err(_) => {}
        }
        sleep(RESEND_PAUSE).await;
    }
}
