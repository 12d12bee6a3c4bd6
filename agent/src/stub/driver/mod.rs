//! The stub's I/O: reports, jobs and timers in; calls to agents and updates on jobs out.
//!
//! A launch and an acknowledgement wait until they are stored, since they cannot be taken back. News
//! for followers waits only while the store works, and a kill never does.

mod attempts;
mod jobs;
mod writer;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use framewarden_proto::v1::{SubmitJobResponse, submit_job_response};
use tokio::{
    sync::{Notify, mpsc},
    task::{JoinHandle, JoinSet},
    time::{sleep_until, timeout},
};
use writer::Writer;

use super::{
    Store, calls,
    completion::Completion,
    event::{Event, Events, Submission},
    link::Link,
    restore::Restored,
    roster::Roster,
    scheduler::{Action, Scheduler},
};
use crate::{
    model::Key,
    net::{Address, Authorizer, Channel, Dialer},
    text::printable,
};

const MAX_AGENTS: usize = 1024;
/// How long a stub that stops waits for agents, whose answers wait for their state disks.
const ACKNOWLEDGE_WAIT: Duration = Duration::from_secs(2);

type Step = Box<dyn FnOnce(&mut Driver) + Send>;

struct Agent {
    channel: Channel,
    /// Has its [`Link`] look at it again.
    heard: Arc<Notify>,
}

pub(super) struct Driver {
    epoch: u64,
    scheduler: Scheduler,
    roster: Roster,
    events: Events,
    dialer: Dialer,
    agents: BTreeMap<Address, Agent>,
    writer: Writer,
    /// Each with the [`Writer::mark`] that it waits for.
    steps: VecDeque<(u64, Step)>,
    news: VecDeque<(u64, Step)>,

    /// A job goes through these four in turn. The first wait for a rival.
    submissions: Vec<Submission>,
    beginning: HashSet<String>,
    notes: HashMap<String, jobs::Noting>,
    closing_notes: usize,

    underway: BTreeMap<Key, attempts::Underway>,
    /// By frame id. A retry waits for the move, which might otherwise take its log too.
    moving_logs: BTreeMap<String, JoinHandle<()>>,
    acknowledgements: JoinSet<()>,
    is_closing: bool,
    is_interrupted: bool,
}

impl Driver {
    pub(super) fn new(
        events: Events,
        dialer: Dialer,
        epoch: u64,
        agents: usize,
        store: Option<Store>,
        Restored { live, ended }: Restored,
    ) -> Self {
        let store = store.map(Arc::new);
        let mut driver = Self {
            epoch,
            scheduler: Scheduler::new(epoch, agents),
            roster: Roster::new(store.clone(), ended),
            events,
            dialer,
            agents: BTreeMap::new(),
            writer: Writer::new(store),
            steps: VecDeque::new(),
            news: VecDeque::new(),
            submissions: Vec::new(),
            beginning: HashSet::new(),
            notes: HashMap::new(),
            closing_notes: 0,
            underway: BTreeMap::new(),
            moving_logs: BTreeMap::new(),
            acknowledgements: JoinSet::new(),
            is_closing: false,
            is_interrupted: false,
        };
        live.into_iter().for_each(|job| driver.restore(job, Instant::now()));
        driver
    }

    pub(super) async fn run(
        mut self,
        mut inbox: mpsc::UnboundedReceiver<Event>,
        authorizer: Arc<Authorizer>,
    ) {
        while !self.is_closing || !self.may_close() {
            let tick = sleep_until(self.scheduler.next_tick(Instant::now()).into());
            tokio::select! {
                Some(event) = inbox.recv() => self.handle(event),
                () = tick => self.tick(&authorizer),
            }
            self.settle();
        }
        let _ = timeout(ACKNOWLEDGE_WAIT, self.acknowledgements.join_all()).await;
    }

    /// What a stub with a store leaves undone, the next one finds at the agents, as after a crash.
    fn may_close(&self) -> bool {
        if self.writer.store.is_some() {
            return !self.writer.is_about_to_write(self.writer.mark());
        }
        self.roster.live().is_empty() && (self.closing_notes == 0 || self.is_interrupted)
    }

    fn tick(&mut self, authorizer: &Authorizer) {
        let now = Instant::now();
        self.roster.abandoned(now).iter().for_each(|id| self.cancel(id));
        self.submit_those_that_waited();
        self.moving_logs.retain(|_, moving| !moving.is_finished());
        while self.acknowledgements.try_join_next().is_some() {}
        self.scheduler.unread.retain(|id| self.roster.is_unread(id));
        self.scheduler.refusal =
            authorizer.refusals().into_iter().find(|why| why.contains("call Report"));
        self.scheduler.handle_tick(now);
    }

    /// Does all that can be done without waiting.
    fn settle(&mut self) {
        loop {
            let step = self.steps.pop_front_if(|(mark, _)| self.writer.has_written(*mark));
            let news = || self.news.pop_front_if(|(mark, _)| !self.writer.is_about_to_write(*mark));
            if let Some((_, step)) = step.or_else(news) {
                step(self);
            } else if let Some(action) = self.scheduler.poll_action() {
                self.act(action);
            } else if let Some(key) = self.scheduler.pop_unbooked() {
                self.forget(&key);
            } else {
                return self.writer.flush(&self.events);
            }
        }
    }

    /// Steps are taken in the order in which they were added.
    fn when_stored(&mut self, step: impl FnOnce(&mut Self) + Send + 'static) {
        self.steps.push_back((self.writer.mark(), Box::new(step)));
    }

    fn when_stored_or_stuck(&mut self, news: impl FnOnce(&mut Self) + Send + 'static) {
        self.news.push_back((self.writer.mark(), Box::new(news)));
    }

    fn handle(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Heard(address) => self.hear(&address),
            Event::Report(address, report) => self.scheduler.handle_report(&address, *report, now),
            Event::Unreachable(address, why) => {
                self.scheduler.handle_unreachable(&address, why, now)
            }
            Event::Reconciled(address, answer) => {
                self.scheduler.handle_reconciled(&address, answer)
            }

            Event::OutputsNoted(booking, job, outputs) => {
                self.launch(&job, *booking, Some(outputs))
            }
            Event::Launched(key) => self.scheduler.handle_launched(&key),
            Event::NotStarted(key) => self.scheduler.handle_not_started(&key),
            Event::Ended(host, key, frame) => self.handle_ended(host, &key, *frame),
            Event::Examined(key, end) => self.move_log_for_retry(key, end),
            Event::Completion(key, end) => self.scheduler.handle_completion(&key, &end),

            Event::Submit(submission) => {
                let Some(mut waiting) = self.submit(submission) else { return };
                let note = format!("Waiting for an earlier {} to begin or end.", waiting.job.name);
                let event = Some(submit_job_response::Event::Note(note));
                waiting.follower.catch_up(None, &<_>::default());
                waiting.follower.send(&SubmitJobResponse { event, ..<_>::default() });
                self.submissions.push(waiting);
            }
            Event::Begun(job, begun) => self.handle_begun(job, *begun),
            Event::Note(id, note) => {
                self.roster.entry(&id).into_iter().for_each(|it| it.note(note.clone()))
            }
            Event::Noted(id, ending) => self.end(id, *ending),
            Event::NotesClosed => self.closing_notes -= 1,
            Event::Stored(Ok(())) => self.writer.handle_written(),
            Event::Stored(Err(why)) => {
                let note = format!("The stub can store nothing, so it starts no frame: {why}.");
                if self.writer.trouble.replace(note.clone()).is_none() {
                    self.act(Action::Announce(note));
                }
            }

            Event::Cancel(wanted, answer) => {
                _ = answer.send(self.roster.find(&wanted).map(|id| self.cancel(&id)))
            }
            Event::Follow(wanted, follower) => self.roster.follow(&wanted, follower, false),
            Event::List(answer) => {
                let why = |id: &str| {
                    self.writer.trouble.clone().unwrap_or_else(|| self.scheduler.why_waiting(id))
                };
                let _ = answer.send(self.roster.list(why));
            }
            Event::CancelAll => {
                self.is_interrupted = true;
                let ids: Vec<_> = self.roster.live().iter().map(|it| it.job.id.clone()).collect();
                ids.iter().for_each(|id| self.cancel(id));
            }
            Event::Close => self.is_closing = true,
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Launch(job, booking) => self.prepare(job, booking),
            Action::Kill(key) => self.kill(&key),
            Action::Lost(key, why) => self.examine(key, Completion::lost(why), None),
            Action::Survey(host) => self.hear(&host),
            Action::Reconcile(host, request) => {
                if let Some(agent) = self.agents.get(&host).map(|agent| agent.channel.clone()) {
                    self.spawn(async { Some(calls::reconcile(agent, host, request).await) });
                }
            }
            Action::Tell(job, tally, news) => self.tell(&job, tally, news),
            Action::Announce(note) => {
                tracing::info!("{}", printable(&note));
                self.roster.announce(&note);
            }
        }
    }

    fn hear(&mut self, address: &Address) {
        if let Some(agent) = self.agents.get(address) {
            agent.heard.notify_one();
        } else if self.agents.len() >= MAX_AGENTS {
            tracing::warn!("ignoring {address}: this stub has its {MAX_AGENTS} agents");
        } else if let Ok(channel) = self.dialer.channel(address) {
            let heard =
                Link::start(address.clone(), channel.clone(), self.events.clone(), self.epoch);
            self.agents.insert(address.clone(), Agent { channel, heard });
        }
    }

    fn spawn(&self, work: impl Future<Output = Option<Event>> + Send + 'static) -> JoinHandle<()> {
        let events = self.events.clone();
        tokio::spawn(async move { drop(work.await.map(|event| events.send(event))) })
    }
}
