//! The stub's decisions, as functions of events and `now`.

mod host;
mod reports;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use framewarden_proto::v1::{FramesGivenUp, SubmitJobResponse, submit_job_response::Event};
use host::Host;
use uuid::Uuid;

use super::{
    Job,
    completion::Completion,
    queue::{Candidate, Circumstances, Queue, Task},
};
use crate::{
    model::{Key, Resources},
    net::Address,
};

pub(super) use host::{HostReport, ListedFrame, Reconciled};

#[derive(Clone, Debug)]
pub(super) struct Booking {
    pub(super) key: Key,
    pub(super) task: Task,
    pub(super) host: Address,
    /// What the frame was launched with.
    pub(super) needs: Resources,
    job_id: String,
    /// `needs`, less what the frame has given back.
    holds: Resources,
    is_acknowledged: bool,
    is_being_killed: bool,
    /// Its agent has told of its end, and its completion is on the way.
    has_ended: bool,
}

#[derive(Debug)]
pub(super) enum Action {
    Launch(Arc<Job>, Box<Booking>),
    Kill(Key),
    Reconcile(Address, Reconcile),
    /// An update for those who follow the job with this id.
    Publish(String, Box<SubmitJobResponse>),
    /// A note for the followers of every job.
    Announce(String),
}

/// Asks an agent to kill every frame from before `fence` that is not in `keep`.
#[derive(Debug)]
pub(super) struct Reconcile {
    pub(super) epoch: u64,
    pub(super) fence: u64,
    pub(super) keep: Vec<Key>,
}

pub(super) struct Scheduler {
    epoch: u64,
    /// In order of submission, which is their priority.
    queues: Vec<Queue>,
    /// The jobs that start no frame until their submitters have read what they were sent.
    pub(super) unread: HashSet<String>,
    hosts: BTreeMap<Address, Host>,
    hosts_awaited: usize,
    bookings: BTreeMap<Key, Booking>,
    unbooked: Vec<Key>,
    last_tick: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Scheduler {
    /// Books nothing until `hosts_awaited` hosts are ready.
    pub(super) fn new(epoch: u64, hosts_awaited: usize) -> Self {
        Self {
            epoch,
            queues: Vec::new(),
            unread: HashSet::new(),
            hosts: BTreeMap::new(),
            hosts_awaited,
            bookings: BTreeMap::new(),
            unbooked: Vec::new(),
            last_tick: None,
            actions: VecDeque::new(),
        }
    }

    pub(super) fn job_ids(&self) -> Vec<String> {
        self.queues.iter().map(|queue| queue.job.id.clone()).collect()
    }

    /// The bookings that have ended since the last call.
    pub(super) fn drain_unbooked(&mut self) -> impl Iterator<Item = Key> {
        self.unbooked.drain(..)
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        if self.actions.is_empty() {
            for queue in 0..self.queues.len() {
                if self.book(queue) {
                    break;
                }
            }
            for queue in self.queues.extract_if(.., |queue| queue.is_over()) {
                let note = queue.early_stop().map(|note| Event::Note(note.into()));
                let events = note.into_iter().chain([Event::JobEnded(queue.ending())]);
                self.actions.extend(events.map(|event| publish(&queue, Some(event))));
            }
        }
        self.actions.pop_front()
    }

    pub(super) fn handle_job(&mut self, job: Job) {
        self.queues.push(Queue::new(job));
    }

    pub(super) fn handle_cancel(&mut self, job_id: &str) {
        self.queues
            .iter_mut()
            .filter(|queue| queue.job.id == job_id)
            .for_each(|queue| queue.is_cancelled = true);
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
        if let Some(queue) = self.queues.iter_mut().find(|queue| queue.job.id == booking.job_id) {
            queue.put_back(booking.task);
        }
    }

    /// The job, if this completion would have the frame launched again, and that frame's number.
    pub(super) fn retry_after(&self, key: &Key, completion: &Completion) -> Option<(&Job, i32)> {
        let booking = self.bookings.get(key)?;
        let queue = self.queues.iter().find(|queue| queue.job.id == booking.job_id)?;
        let hosts = candidates(&self.hosts, queue);
        let seen = Circumstances { host: &booking.host, memory: booking.needs.memory, hosts };
        let is_retried = queue.would_retry(&booking.task, completion, &seen);
        is_retried.then(|| (&*queue.job, booking.task.first()))
    }

    /// A late or repeated completion finds no booking, and changes nothing.
    pub(super) fn handle_completion(&mut self, key: &Key, completion: Completion) {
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
        let Some(booking) = self.unbook(key) else { return };
        let Some(queue) = self.queues.iter_mut().find(|queue| queue.job.id == booking.job_id)
        else {
            return;
        };
        let hosts = candidates(&self.hosts, queue);
        let has_others = hosts.len() > 1;
        let seen = Circumstances { host: &booking.host, memory: booking.needs.memory, hosts };
        let was_suspect = queue.suspects.contains(&booking.host);
        let ended = queue.judge(booking.task, completion, &seen);
        self.actions.push_back(publish(queue, Some(Event::AttemptEnded(ended))));
        if has_others && !was_suspect && queue.suspects.contains(&booking.host) {
            let note =
                format!("Agent {} fails frame after frame, so the others go first.", booking.host);
            self.actions.push_back(publish(queue, Some(Event::Note(note))));
        }
    }

    /// Books one frame of a job, or gives the job up. Returns whether it did either.
    fn book(&mut self, queue: usize) -> bool {
        let Some(queue) = self.queues.get_mut(queue).filter(|queue| queue.has_waiting()) else {
            return false;
        };
        if self.hosts_awaited > 0 || self.hosts.is_empty() || self.unread.contains(&queue.job.id) {
            return false;
        }
        let fits = |needs: Resources| self.hosts.values().any(|host| needs.fits_in(host.total));
        if let Some((count, needs)) = queue.give_up(fits) {
            let totals = self.hosts.values().map(|host| host.total);
            let largest =
                totals.max_by_key(|total| (total.memory, total.cores)).unwrap_or_default();
            let reason =
                format!("a frame of {needs} does not fit on any host; the largest has {largest}");
            self.actions.push_back(publish(
                queue,
                Some(Event::FramesGivenUp(FramesGivenUp { count, reason })),
            ));
            return true;
        }

        let mut open: Vec<_> =
            self.hosts.iter().filter(|(_, host)| host.has_room(queue.needs())).collect();
        // The least busy first, which spreads a small job over the hosts.
        open.sort_by_key(|(_, host)| host.booked.cores);
        let hosts = candidates(&self.hosts, queue);
        let Some((task, host)) = open.into_iter().find_map(|(at, host)| {
            Some((queue.take(at, |needs| host.has_room(needs), &hosts)?, at.clone()))
        }) else {
            return false;
        };
        let needs = queue.needs_of(&task);
        let key = Key {
            resource_id: Uuid::new_v4().to_string(),
            frame_id: task.frame_id.clone(),
            start_time: 0,
        };
        let job_id = queue.job.id.clone();
        let booking = Booking {
            key,
            task,
            host,
            needs,
            job_id,
            holds: needs,
            has_ended: false,
            is_acknowledged: false,
            is_being_killed: false,
        };
        self.actions.push_back(Action::Launch(queue.job.clone(), booking.clone().into()));
        self.actions.push_back(publish(queue, None));
        if let Some(host) = self.hosts.get_mut(&booking.host) {
            host.booked = host.booked + needs;
        }
        self.bookings.insert(booking.key.clone(), booking);
        true
    }

    fn unbook(&mut self, key: &Key) -> Option<Booking> {
        let (key, booking) = self.bookings.remove_entry(key)?;
        if let Some(host) = self.hosts.get_mut(&booking.host) {
            host.booked = host.booked - booking.holds;
        }
        self.unbooked.push(key);
        Some(booking)
    }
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

fn publish(queue: &Queue, event: Option<Event>) -> Action {
    Action::Publish(
        queue.job.id.clone(),
        SubmitJobResponse { tally: Some(queue.tally), event }.into(),
    )
}
