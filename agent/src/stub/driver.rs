//! The stub's I/O: reports, jobs and timers in; calls to agents and news of jobs out.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use framewarden_proto::{
    report::rqd_report_interface_server::RqdReportInterfaceServer,
    v1::{
        self, SubmitJobResponse, attempt_ended::Verdict, stub_server::StubServer,
        submit_job_response::Event as News,
    },
};
use framewarden_supervisor::{Account, LogSpec};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, service::Routes, transport::Channel};

use super::{
    Job,
    board::{Action, Board, HostReport, Reconciled},
    calls,
    reports::Reports,
    service::Service,
};
use crate::{
    frames::Key,
    net::{self, Address, Allowed, Dialer, Gate, LARGEST_REPORT, LARGEST_REQUEST, Listener},
    patience::wait_out,
    text::printable,
};

const TICK: Duration = Duration::from_millis(100);
/// How many ended jobs are remembered, so that a repeated submission does not run one again.
const ENDED_JOBS: usize = 1000;

pub(super) type Events = mpsc::UnboundedSender<Event>;
pub(super) type JobNews = UnboundedReceiverStream<Result<SubmitJobResponse, Status>>;
type Follower = mpsc::UnboundedSender<Result<SubmitJobResponse, Status>>;

pub(super) enum Event {
    Report(Address, Box<HostReport>),
    Completion(Key, Box<v1::AttemptEnded>),
    Launched(Key),
    NotStarted(Key),
    Reconciled(Address, Reconciled),
    Submit {
        job: Box<Job>,
        detach: bool,
        follower: Follower,
    },
    /// With whether the job is known.
    Cancel(String, oneshot::Sender<bool>),
    CancelAll,
    /// Stop once no job is left.
    Close,
}

/// A running stub.
pub(crate) struct Stub {
    events: Events,
    task: JoinHandle<()>,
}

impl Stub {
    /// `epoch` must be higher than any earlier stub's. Nothing is booked until `agents` are ready.
    pub(crate) fn start(
        listener: Listener,
        dialer: Dialer,
        allowed: Allowed,
        epoch: u64,
        agents: usize,
    ) -> Self {
        let (events, inbox) = mpsc::unbounded_channel();
        let reports = RqdReportInterfaceServer::new(Reports(events.clone()));
        let jobs = StubServer::new(Service(events.clone()));
        let routes = Routes::new(reports.max_decoding_message_size(LARGEST_REPORT))
            .add_service(jobs.max_decoding_message_size(LARGEST_REQUEST));
        let driver = Driver {
            board: Board::new(epoch, agents),
            events: events.clone(),
            own_user: Account::current().name,
            dialer,
            channels: BTreeMap::new(),
            calls: BTreeMap::new(),
            audiences: HashMap::new(),
            ended: VecDeque::new(),
            is_closing: false,
        };
        let gate = Gate::new(allowed, Vec::new()).into();
        let task = tokio::spawn(listener.serve(routes, gate, driver.run(inbox)));
        Self { events, task }
    }

    pub(crate) fn submit(&self, job: Job) -> JobNews {
        submit(&self.events, job, false)
    }

    pub(crate) fn cancel_all(&self) {
        let _ = self.events.send(Event::CancelAll);
    }

    /// Returns when every job has ended, and the last report has been acknowledged.
    pub(crate) async fn close(&mut self) {
        let _ = self.events.send(Event::Close);
        let _ = (&mut self.task).await;
    }
}

pub(super) fn submit(events: &Events, job: Job, detach: bool) -> JobNews {
    let (follower, news) = mpsc::unbounded_channel();
    let _ = events.send(Event::Submit { job: job.into(), detach, follower });
    news.into()
}

/// Who is waiting for a job.
struct Audience {
    followers: Vec<Follower>,
    /// The job goes on without them.
    is_detached: bool,
    name: String,
    owns_logs: bool,
}

struct Driver {
    board: Board,
    events: Events,
    own_user: String,
    dialer: Dialer,
    channels: BTreeMap<Address, Channel>,
    /// The calls made for each booking, which end with it.
    calls: BTreeMap<Key, Vec<JoinHandle<()>>>,
    audiences: HashMap<String, Audience>,
    ended: VecDeque<(String, SubmitJobResponse)>,
    is_closing: bool,
}

impl Driver {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.is_closing || !self.audiences.is_empty() {
            tokio::select! {
                Some(event) = inbox.recv() => self.handle(event),
                _ = ticks.tick() => {
                    self.cancel_abandoned_jobs();
                    self.board.handle_tick(Instant::now());
                }
            }
            while let Some(action) = self.board.poll_action(Instant::now()) {
                self.act(action);
            }
            for key in self.board.drain_unbooked() {
                self.calls.remove(&key).iter().flatten().for_each(JoinHandle::abort);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Report(address, report) => {
                self.board.handle_report(&address, *report, Instant::now())
            }
            Event::Completion(key, end) => self.board.handle_completion(&key, *end),
            Event::Launched(key) => self.board.handle_launched(&key),
            Event::NotStarted(key) => self.board.handle_not_started(&key),
            Event::Reconciled(address, answer) => self.board.handle_reconciled(&address, answer),
            Event::Submit { job, detach, follower } => self.admit(*job, detach, follower),
            Event::Cancel(id, answer) => {
                self.board.handle_cancel(&id);
                let _ = answer.send(
                    self.audiences.contains_key(&id)
                        || self.ended.iter().any(|(ended, _)| *ended == id),
                );
            }
            Event::CancelAll => {
                self.board.job_ids().iter().for_each(|id| self.board.handle_cancel(id))
            }
            Event::Close => self.is_closing = true,
        }
    }

    fn admit(&mut self, job: Job, is_detached: bool, follower: Follower) {
        let id = job.id.clone();
        if let Some((_, last_words)) = self.ended.iter().find(|(ended, _)| *ended == id) {
            return drop(follower.send(Ok(last_words.clone())));
        }
        let audience = self.audiences.entry(id.clone()).or_insert_with(|| {
            tracing::info!(job = %id, "queued {}", job.name);
            let (name, owns_logs) = (job.name.clone(), job.user == self.own_user);
            self.board.handle_job(job);
            Audience { followers: Vec::new(), is_detached, name, owns_logs }
        });
        let _ = follower.send(Ok(SubmitJobResponse {
            tally: self.board.queue(&id).map(|queue| queue.tally),
            event: None,
        }));
        audience.followers.push(follower);
    }

    fn cancel_abandoned_jobs(&mut self) {
        for (id, audience) in &mut self.audiences {
            audience.followers.retain(|follower| !follower.is_closed());
            if audience.followers.is_empty() && !std::mem::replace(&mut audience.is_detached, true)
            {
                tracing::info!(job = %id, "the client of {} has gone; cancelling it", audience.name);
                self.board.handle_cancel(id);
            }
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Launch(host, key, frame) => {
                let call = self.call(&host, |agent| {
                    let key = key.clone();
                    async { Some(calls::launch(agent, key, *frame).await) }
                });
                self.calls.entry(key).or_default().extend(call);
            }
            Action::Kill(host, key, cause) => {
                let call = self.call(&host, |agent| calls::kill(agent, key.clone(), cause));
                self.calls.entry(key).or_default().extend(call);
            }
            Action::Reconcile(host, request) => {
                self.call(&host.clone(), |agent| async {
                    Some(calls::reconcile(agent, host, request).await)
                });
            }
            Action::Tell(id, news) => self.tell(id, *news),
            Action::Announce(note) => {
                tracing::info!("{}", printable(&note));
                for id in self.board.job_ids() {
                    let tally = self.board.queue(&id).map(|queue| queue.tally);
                    self.tell(
                        id,
                        SubmitJobResponse { tally, event: Some(News::Note(note.clone())) },
                    );
                }
            }
        }
    }

    fn call<F>(&mut self, host: &Address, call: impl FnOnce(Channel) -> F) -> Option<JoinHandle<()>>
    where
        F: Future<Output = Option<Event>> + Send + 'static,
    {
        if !self.channels.contains_key(host) {
            self.channels.insert(host.clone(), self.dialer.channel(host).ok()?);
        }
        let (call, events) = (call(self.channels.get(host)?.clone()), self.events.clone());
        let host = host.clone();
        Some(tokio::spawn(async move {
            let complain = async {
                tracing::warn!("still trying to call {host}; check its firewall and `hostname`");
            };
            let answer = wait_out(call, net::DEADLINE, complain).await;
            drop(answer.map(|event| events.send(event)));
        }))
    }

    fn tell(&mut self, id: String, mut news: SubmitJobResponse) {
        let Some(audience) = self.audiences.get(&id) else { return };
        if let Some(News::AttemptEnded(end)) = news.event.as_mut().filter(|_| audience.owns_logs) {
            move_log_for_retry(end);
        }
        for follower in &audience.followers {
            let _ = follower.send(Ok(news.clone()));
        }
        if let (Some(News::JobEnded(_)), Some(tally)) = (&news.event, news.tally) {
            let (name, done, total) = (&audience.name, tally.succeeded, tally.total);
            tracing::info!(job = %id, "{name} is over with {done} of {total} frames done; none is running");
            self.audiences.remove(&id);
            self.ended.truncate(ENDED_JOBS - 1);
            self.ended.push_front((id, news));
        }
    }
}

/// A retry would move this attempt's log aside. Doing it now gives a path that stays true.
fn move_log_for_retry(end: &mut v1::AttemptEnded) {
    if matches!(end.verdict, Some(Verdict::RetryMemoryKib(_)))
        && let Ok(moved) = LogSpec::new(&end.log_path).rotate()
    {
        end.log_path = moved.to_string_lossy().into();
    }
}
