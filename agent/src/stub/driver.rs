//! The stub's I/O: reports, jobs and timers in; calls to agents and updates on jobs out.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use framewarden_proto::{
    report::rqd_report_interface_server::RqdReportInterfaceServer,
    v1::{self, stub_server::StubServer},
};
use framewarden_supervisor::{Account, LogSpec};
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::JoinHandle,
    time::timeout,
};
use tonic::{service::Routes, transport::Channel};

use super::{
    Job, calls,
    completion::Completion,
    event::{Event, Events, submit},
    follower::JobUpdates,
    link::Link,
    outputs::Outputs,
    reports::Reports,
    request,
    roster::Roster,
    scheduler::{Action, Booking, Scheduler},
    service::Service,
};
use crate::{
    api::with_reflection,
    model::Key,
    net::{
        self, Address, Allowed, Authorizer, Dialer, Listener, MAX_REPORT_BYTES, MAX_REQUEST_BYTES,
    },
    runtime::if_slow,
    text::printable,
};

const MAX_AGENTS: usize = 1024;
const TICK: Duration = Duration::from_millis(100);
/// After this an ending is told with the path that its log had.
const LOG_MOVE_WAIT: Duration = Duration::from_secs(5);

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
    ) -> Result<Self> {
        let (events, inbox) = mpsc::unbounded_channel();
        let reports = RqdReportInterfaceServer::new(Reports(events.clone()));
        let jobs = StubServer::new(Service(events.clone()));
        let routes = Routes::new(reports.max_decoding_message_size(MAX_REPORT_BYTES))
            .add_service(jobs.max_decoding_message_size(MAX_REQUEST_BYTES));
        let routes =
            with_reflection(routes, &["framewarden.v1.Stub", "report.RqdReportInterface"])?;
        let driver = Driver {
            epoch,
            scheduler: Scheduler::new(epoch, agents),
            events: events.clone(),
            dialer,
            agents: BTreeMap::new(),
            underway: BTreeMap::new(),
            moving_logs: BTreeMap::new(),
            own_user: Account::current().name,
            roster: Roster::default(),
            is_closing: false,
        };
        let authorizer = Authorizer::new(allowed, Vec::new()).into();
        let task = tokio::spawn(listener.serve(routes, authorizer, driver.run(inbox)));
        Ok(Self { events, task })
    }

    pub(crate) fn submit(&self, job: Job) -> JobUpdates {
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

struct Agent {
    channel: Channel,
    /// Has its [`Link`] look at it again.
    heard: Arc<Notify>,
}

/// What the driver keeps for a booking, and ends with it.
struct Underway {
    host: Address,
    calls: Vec<JoinHandle<()>>,
    outputs: Option<Outputs>,
    is_cancelled: watch::Sender<bool>,
}

struct Driver {
    epoch: u64,
    scheduler: Scheduler,
    events: Events,
    own_user: String,
    dialer: Dialer,
    agents: BTreeMap<Address, Agent>,
    underway: BTreeMap<Key, Underway>,
    /// By frame id. A retry waits for the move, which might otherwise take its log too.
    moving_logs: BTreeMap<String, JoinHandle<()>>,
    roster: Roster,
    is_closing: bool,
}

impl Driver {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Event>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.is_closing || !self.roster.is_idle() {
            tokio::select! {
                Some(event) = inbox.recv() => self.handle(event),
                _ = ticks.tick() => {
                    self.roster.take_abandoned().iter().for_each(|id| self.scheduler.handle_cancel(id));
                    self.scheduler.unread.retain(|id| self.roster.is_unread(id));
                    self.moving_logs.retain(|_, moving| !moving.is_finished());
                    self.scheduler.handle_tick(Instant::now());
                }
            }
            while let Some(action) = self.scheduler.poll_action() {
                self.act(action);
            }
            for key in self.scheduler.drain_unbooked() {
                self.underway
                    .remove(&key)
                    .iter()
                    .flat_map(|it| &it.calls)
                    .for_each(JoinHandle::abort);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Heard(address) => self.hear(address),
            Event::Report(address, report) => {
                self.scheduler.handle_report(&address, *report, Instant::now())
            }
            Event::Examined(key, end) => self.move_log_for_retry(key, end),
            Event::Completion(key, end) => self.scheduler.handle_completion(&key, *end),
            Event::Launched(key) => self.scheduler.handle_launched(&key),
            Event::NotStarted(key) => self.scheduler.handle_not_started(&key),
            Event::Reconciled(address, answer) => {
                self.scheduler.handle_reconciled(&address, answer)
            }
            Event::Ended(key, frame) => self.examine(key, *frame),
            Event::OutputsNoted(booking, job, outputs) => {
                if let Some(underway) = self.underway.get_mut(&booking.key) {
                    underway.outputs = Some(outputs);
                    self.launch(&job, *booking);
                }
            }
            Event::Submit { job, detach, follower } => {
                if self.roster.admit(&job, detach, follower) {
                    self.scheduler.handle_job(*job);
                }
            }
            Event::Cancel(wanted, answer) => {
                let _ = answer
                    .send(self.roster.find(&wanted).map(|id| self.scheduler.handle_cancel(&id)));
            }
            Event::Follow(wanted, follower) => self.roster.follow(&wanted, follower),
            Event::List(answer) => _ = answer.send(self.roster.list()),
            Event::CancelAll => {
                self.scheduler.job_ids().iter().for_each(|id| self.scheduler.handle_cancel(id))
            }
            Event::Close => self.is_closing = true,
        }
    }

    fn hear(&mut self, address: Address) {
        if !self.agents.contains_key(&address) && self.agents.len() >= MAX_AGENTS {
            return tracing::warn!("ignoring {address}: this stub has its {MAX_AGENTS} agents");
        }
        if !self.agents.contains_key(&address)
            && let Ok(channel) = self.dialer.channel(&address)
        {
            let heard =
                Link::start(address.clone(), channel.clone(), self.events.clone(), self.epoch);
            self.agents.insert(address.clone(), Agent { channel, heard });
        }
        if let Some(agent) = self.agents.get(&address) {
            agent.heard.notify_one();
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Launch(job, booking) => {
                let underway = Underway {
                    host: booking.host.clone(),
                    calls: Vec::new(),
                    outputs: None,
                    is_cancelled: <_>::default(),
                };
                self.underway.insert(booking.key.clone(), underway);
                if job.output.is_none() {
                    return self.launch(&job, *booking);
                }
                let key = booking.key.clone();
                let before = move || {
                    let outputs = Outputs::before(&job, &booking.task.chunk);
                    Some(Event::OutputsNoted(booking, job, outputs))
                };
                self.spawn_for(&key, calls::on_a_share(before));
            }
            Action::Kill(key) => {
                self.underway.get(&key).map(|underway| underway.is_cancelled.send_replace(true));
                self.call_for(&key, |agent| calls::kill(agent, key.clone()));
            }
            Action::Reconcile(host, request) => {
                self.call(&host.clone(), |agent| async {
                    Some(calls::reconcile(agent, host, request).await)
                });
            }
            Action::Publish(id, update) => {
                self.roster.publish(&id, *update);
                if self.roster.is_unread(&id) {
                    self.scheduler.unread.insert(id);
                }
            }
            Action::Announce(note) => {
                tracing::info!("{}", printable(&note));
                self.roster.announce(&note);
            }
        }
    }

    fn launch(&mut self, job: &Job, booking: Booking) {
        let request = request::launch(job, &booking);
        let moving = self.moving_logs.remove(&booking.key.frame_id);
        self.call_for(&booking.key.clone(), |agent| async {
            if let Some(moving) = moving {
                let _ = moving.await;
            }
            Some(calls::launch(agent, booking.key, request).await)
        });
    }

    /// A late or repeated ending changes nothing.
    fn examine(&mut self, key: Key, frame: v1::Frame) {
        if !self.scheduler.handle_ended(&key) {
            return;
        }
        let Some(underway) = self.underway.get_mut(&key) else { return };
        let Some(agent) = self.agents.get(&underway.host) else { return };
        let (outputs, is_cancelled) = (underway.outputs.take(), underway.is_cancelled.subscribe());
        let examined = calls::examine(agent.channel.clone(), frame, outputs, is_cancelled);
        self.spawn_for(&key.clone(), async { Some(Event::Examined(key, examined.await.into())) });
    }

    /// A retry would move this attempt's log aside. Doing it first gives a path that stays true.
    fn move_log_for_retry(&mut self, key: Key, mut end: Box<Completion>) {
        let retried = self.scheduler.retry_after(&key, &end);
        let Some((job, frame)) = retried.filter(|(job, _)| job.user == self.own_user) else {
            return self.scheduler.handle_completion(&key, *end);
        };
        let (log, (sender, moved)) = (LogSpec::new(job.log_path(frame)), oneshot::channel());
        let moving = async { drop(sender.send(calls::on_a_share(move || log.rotate()).await)) };
        self.moving_logs.insert(key.frame_id.clone(), tokio::spawn(moving));
        self.spawn_for(&key.clone(), async {
            if let Ok(Ok(Ok(path))) = timeout(LOG_MOVE_WAIT, moved).await {
                end.told.log_path = path.to_string_lossy().into();
            }
            Some(Event::Completion(key, end))
        });
    }

    /// The work ends with the booking.
    fn spawn_for(&mut self, key: &Key, work: impl Future<Output = Option<Event>> + Send + 'static) {
        let task = self.spawn(work);
        self.underway.entry(key.clone()).and_modify(|underway| underway.calls.push(task));
    }

    fn spawn(&self, work: impl Future<Output = Option<Event>> + Send + 'static) -> JoinHandle<()> {
        let events = self.events.clone();
        tokio::spawn(async move { drop(work.await.map(|event| events.send(event))) })
    }

    fn call_for<F>(&mut self, key: &Key, call: impl FnOnce(Channel) -> F)
    where
        F: Future<Output = Option<Event>> + Send + 'static,
    {
        let call = self.underway.get(key).and_then(|underway| self.call(&underway.host, call));
        self.underway.entry(key.clone()).and_modify(|underway| underway.calls.extend(call));
    }

    fn call<F>(&self, host: &Address, call: impl FnOnce(Channel) -> F) -> Option<JoinHandle<()>>
    where
        F: Future<Output = Option<Event>> + Send + 'static,
    {
        let call = call(self.agents.get(host)?.channel.clone());
        let host = host.clone();
        Some(self.spawn(async move {
            let warn = async {
                tracing::warn!("still trying to call {host}; check its firewall and `hostname`");
            };
            if_slow(call, net::DEADLINE, warn).await
        }))
    }
}
