//! The stub's decisions, as functions of events and `now`.

mod booking;
mod host;
mod reports;
#[cfg(test)]
mod tests;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use framewarden_proto::v1::{self, Tally};
use host::Host;

use super::{
    Job,
    completion::Completion,
    queue::{Learned, Queue, size},
    record::{Booked, Record},
    task::{Candidate, Circumstances, Judgement},
};
use crate::{
    model::{Key, memory::forecast::Estimate},
    net::Address,
};

pub(super) use booking::Booking;
pub(super) use host::{HostReport, ListedFrame, Reconciled};

#[derive(Debug)]
pub(super) enum Action {
    Launch(Arc<Job>, Box<Booking>),
    Kill(Key),
    Reconcile(Address, Reconcile),
    /// Asks an agent for a report now.
    Survey(Address),
    /// No ending will come for this booking, for this reason.
    Lost(Key, &'static str),
    /// News of a job, with its tally after that.
    Tell(Arc<Job>, Tally, News),
    /// A note for the followers of every job.
    Announce(String),
}

#[derive(Debug)]
pub(super) enum News {
    Booked,
    Note(String),
    /// To be stored, and then told.
    Record(Record),
    Learned(Box<Learned>),
    Ended(Box<v1::JobEnded>),
}

/// Asks an agent to kill every frame from before `fence` that is not in `keep`.
#[derive(Debug)]
pub(super) struct Reconcile {
    pub(super) epoch: u64,
    pub(super) fence: u64,
    pub(super) keep: Vec<Key>,
}

/// A job that has not ended.
struct Entry {
    queue: Queue,
    /// The number of its latest judgement or giving up.
    sequence: u64,
    estimate: Estimate,
    /// The hosts that have a frame of it, while there is no estimate.
    on_trial: BTreeSet<Address>,
    waits: waiting::Waits,
}

pub(super) struct Scheduler {
    epoch: u64,
    /// In order of submission, which is their priority.
    jobs: Vec<Entry>,
    /// The jobs that start no frame until their submitters have read what they were sent.
    pub(super) unread: HashSet<String>,
    hosts: BTreeMap<Address, Host>,
    hosts_awaited: usize,
    /// Agents that cannot be called, with the latest reason and its time.
    unreachable: BTreeMap<Address, (String, Instant)>,
    /// The latest report that the stub itself has refused.
    pub(super) refusal: Option<String>,
    bookings: BTreeMap<Key, Booking>,
    unbooked: Vec<Key>,
    /// Something has changed that the estimates depend on.
    is_forecast_stale: bool,
    last_tick: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Scheduler {
    /// Books nothing until `hosts_awaited` hosts are ready.
    pub(super) fn new(epoch: u64, hosts_awaited: usize) -> Self {
        Self {
            epoch,
            jobs: Vec::new(),
            unread: HashSet::new(),
            hosts: BTreeMap::new(),
            hosts_awaited,
            unreachable: BTreeMap::new(),
            refusal: None,
            bookings: BTreeMap::new(),
            unbooked: Vec::new(),
            is_forecast_stale: false,
            last_tick: None,
            actions: VecDeque::new(),
        }
    }

    /// A booking that has ended, once for each.
    pub(super) fn pop_unbooked(&mut self) -> Option<Key> {
        self.unbooked.pop()
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        if self.actions.is_empty() {
            if std::mem::take(&mut self.is_forecast_stale) {
                self.forecast();
            }
            let _ = (0..self.jobs.len()).any(|job| self.book(job));
            for Entry { queue, waits, .. } in self.jobs.extract_if(.., |job| job.queue.is_over()) {
                let memory_wait_seconds = waits.for_memory.as_secs_f64();
                let ending = v1::JobEnded { memory_wait_seconds, ..queue.ending() };
                let note = queue.early_stop().map(|note| News::Note(note.into()));
                let last =
                    [News::Learned(queue.learned.clone().into()), News::Ended(ending.into())];
                self.actions.extend(note.into_iter().chain(last).map(|news| tell(&queue, news)));
            }
        }
        self.actions.pop_front()
    }

    pub(super) fn handle_job(&mut self, queue: Queue, sequence: u64) {
        let troubles = self.troubles().into_iter();
        self.actions.extend(troubles.map(|trouble| tell(&queue, News::Note(trouble))));
        let (estimate, on_trial, waits) = Default::default();
        self.jobs.push(Entry { queue, sequence, estimate, on_trial, waits });
        self.is_forecast_stale = true;
    }

    /// Takes back what an earlier stub booked for the job that was handled last. Whether that still
    /// runs, has ended or never started, its agent will say.
    pub(super) fn handle_earlier(&mut self, booked: Booked, now: Instant) -> Option<Key> {
        let queue = &mut self.jobs.last_mut()?.queue;
        queue.tally.running += size(&booked.task.chunk);
        let mut booking = Booking::new(booked.key, booked.task, booked.host, booked.needs, queue);
        booking.is_acknowledged = true;
        self.hosts.entry(booking.host.clone()).or_insert_with(|| Host::new(now));
        // The farm has been whole once, and the job must not wait for a node that has died since.
        self.hosts_awaited = 0;
        let key = booking.key.clone();
        self.enter(booking);
        Some(key)
    }

    pub(super) fn handle_cancel(&mut self, job_id: &str) {
        entry(&mut self.jobs, job_id).into_iter().for_each(|job| job.queue.is_cancelled = true);
        for booking in self
            .bookings
            .values_mut()
            .filter(|booking| booking.job_id == job_id && !booking.is_being_killed)
        {
            booking.is_being_killed = true;
            self.actions.push_back(Action::Kill(booking.key.clone()));
        }
    }

    pub(super) fn handle_launched(&mut self, key: &Key) {
        if let Some(booking) = self.bookings.get_mut(key) {
            booking.is_acknowledged = true;
        }
    }

    /// Returns whether this is news.
    pub(super) fn handle_ended(&mut self, key: &Key) -> bool {
        self.bookings
            .get_mut(key)
            .is_some_and(|booking| !std::mem::replace(&mut booking.has_ended, true))
    }

    /// Nothing was started, nor will be. The host gets no frame until its next report.
    pub(super) fn handle_not_started(&mut self, key: &Key) {
        let Some(booking) = self.unbook(key) else { return };
        self.hosts.entry(booking.host).and_modify(Host::back_off);
        if let Some(job) = entry(&mut self.jobs, &booking.job_id) {
            job.queue.put_back(booking.task);
        }
    }

    /// What [`Self::handle_completion`] would make of it.
    pub(super) fn judge(&self, key: &Key, completion: &Completion) -> Option<Judgement> {
        let booking = self.bookings.get(key)?;
        let queue = &self.jobs.iter().find(|job| job.queue.job.id == booking.job_id)?.queue;
        let seen = Circumstances {
            job: &queue.job,
            is_cancelled: queue.is_cancelled,
            suspects: &queue.suspects,
            host: &booking.host,
            memory: booking.needs.memory,
            hosts: &candidates(&self.hosts, queue),
        };
        let mut judged = booking.task.judge(completion, &seen);
        if judged.told.log_path.is_empty() {
            judged.told.log_path = queue.job.log_path(judged.told.frame).to_string_lossy().into();
        }
        Some(judged)
    }

    /// A late or repeated completion finds no booking, and changes nothing.
    pub(super) fn handle_completion(&mut self, key: &Key, completion: &Completion) {
        let Some(address) = self.bookings.get(key).map(|booking| &booking.host) else { return };
        match self.hosts.get_mut(address) {
            Some(host) if completion.may_start_later && host.may_recover() => {
                if host.unexplained_reports.is_none() {
                    host.unexplained_reports = Some(0);
                    let why = &completion.told.evidence;
                    let note = format!("Agent {address} cannot start frames, so they wait: {why}");
                    self.actions.push_back(Action::Announce(note));
                }
                return self.handle_not_started(key);
            }
            Some(host) if !completion.exit().is_failed_launch() => host.unexplained_reports = None,
            _ => {}
        }
        let Some((judged, booking)) = self.judge(key, completion).zip(self.unbook(key)) else {
            return;
        };
        let Some(Entry { queue, sequence, .. }) = entry(&mut self.jobs, &booking.job_id) else {
            return;
        };
        let Booking { host, task, .. } = &booking;
        queue.tally.running -= size(&task.chunk);
        queue.apply(&judged);
        let was_suspect = queue.suspects.contains(host);
        if !judged.passed.is_empty() {
            queue.suspects.on_success(host);
        }
        if judged.may_be_hosts_fault {
            queue.suspects.on_failure(host, task.first(), &task.avoid);
        }

        // For frames that take no time, noting it each time would cost more than they do.
        let is_worth_noting =
            judged.told.seconds >= 1.0 || queue.learned.usage.attempts.is_power_of_two();
        *sequence += 1;
        let record = Record::Judged { sequence: *sequence, judged: judged.into() };
        self.actions.push_back(tell(queue, News::Record(record)));
        if is_worth_noting {
            self.actions.push_back(tell(queue, News::Learned(queue.learned.clone().into())));
        }
        if !was_suspect && queue.suspects.contains(host) && candidates(&self.hosts, queue).len() > 1
        {
            let note = format!("Agent {host} fails frame after frame, so the others go first.");
            self.actions.push_back(tell(queue, News::Note(note)));
        }
    }

    /// When [`Self::handle_tick`] is due. A job's first frame is watched closely, since the others
    /// wait for what it shows.
    pub(super) fn next_tick(&self, now: Instant) -> Instant {
        let is_starting = |job: &Entry| {
            let is_unsure =
                job.queue.job.is_forecast() && !matches!(job.estimate, Estimate::Known(_));
            is_unsure && job.queue.tally.running > 0 && job.queue.has_waiting()
        };
        let interval = if self.jobs.iter().any(is_starting) { 10 } else { 100 };
        self.last_tick.map_or(now, |last| last + Duration::from_millis(interval))
    }
}

fn entry<'a>(jobs: &'a mut [Entry], job_id: &str) -> Option<&'a mut Entry> {
    jobs.iter_mut().find(|job| job.queue.job.id == job_id)
}

fn candidates<'a>(hosts: &'a BTreeMap<Address, Host>, queue: &Queue) -> Vec<Candidate<'a>> {
    let able = hosts.iter().filter(|(_, host)| queue.needs().without_memory().fits_in(host.total));
    able.map(|(address, host)| Candidate {
        address,
        memory: host.total.memory,
        is_available: host.is_available(),
    })
    .collect()
}

fn tell(queue: &Queue, news: News) -> Action {
    Action::Tell(queue.job.clone(), queue.tally, news)
}
