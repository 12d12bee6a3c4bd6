//! The stub's decisions, as functions of events and `now`.

mod hosts;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Instant, SystemTime},
};

use framewarden_proto::v1::{self, submit_job_response::Event as News};
use framewarden_supervisor::KillCause;
use hosts::Host;
pub(super) use hosts::{HostReport, Listed, Reconciled};
use uuid::Uuid;

use super::{
    Job,
    queue::{Circumstances, Queue, Task},
    request,
};
use crate::{
    frames::{Key, Resources},
    net::Address,
    units::epoch_millis,
};

#[derive(Clone, Debug)]
pub(super) struct Booking {
    pub(super) key: Key,
    pub(super) task: Task,
    pub(super) host: Address,
    /// As launched.
    pub(super) needs: Resources,
    job_id: String,
    /// Less what the frame has given back.
    holds: Resources,
    since: Instant,
    is_acknowledged: bool,
    killed_for: Option<KillCause>,
}

#[derive(Debug)]
pub(super) enum Action {
    Launch(Address, Key, Box<framewarden_proto::rqd::RunFrame>),
    Kill(Address, Key, KillCause),
    Reconcile(Address, v1::ReconcileRequest),
    /// For those who follow the job with this id.
    Tell(String, Box<v1::SubmitJobResponse>),
    /// For everyone.
    Announce(String),
}

pub(super) struct Board {
    epoch: u64,
    /// In order of submission, which is their priority.
    queues: Vec<Queue>,
    hosts: BTreeMap<Address, Host>,
    hosts_awaited: usize,
    bookings: BTreeMap<Key, Booking>,
    unbooked: Vec<Key>,
    last_tick: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Board {
    /// Books nothing until `hosts_awaited` hosts are ready.
    pub(super) fn new(epoch: u64, hosts_awaited: usize) -> Self {
        Self {
            epoch,
            queues: Vec::new(),
            hosts: BTreeMap::new(),
            hosts_awaited,
            bookings: BTreeMap::new(),
            unbooked: Vec::new(),
            last_tick: None,
            actions: VecDeque::new(),
        }
    }

    pub(super) fn queue(&self, job_id: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.job.id == job_id)
    }

    pub(super) fn job_ids(&self) -> Vec<String> {
        self.queues.iter().map(|queue| queue.job.id.clone()).collect()
    }

    /// The bookings that have ended since the last call.
    pub(super) fn drain_unbooked(&mut self) -> impl Iterator<Item = Key> {
        self.unbooked.drain(..)
    }

    pub(super) fn poll_action(&mut self, now: Instant) -> Option<Action> {
        if self.actions.is_empty() {
            (0..self.queues.len()).any(|queue| self.book(queue, now));
            for queue in self.queues.extract_if(.., |queue| queue.is_over()) {
                self.actions.push_back(tell(&queue, Some(News::JobEnded(v1::JobEnded {}))));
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
        self.kill(KillCause::UserRequest, |_, booking| booking.job_id == job_id);
    }

    pub(super) fn handle_launched(&mut self, key: &Key) {
        if let Some(booking) = self.bookings.get_mut(key) {
            booking.is_acknowledged = true;
        }
    }

    /// Nothing was started, nor will be. The host rests until its next report.
    pub(super) fn handle_not_started(&mut self, key: &Key) {
        let Some(booking) = self.unbook(key) else { return };
        self.hosts.entry(booking.host).and_modify(Host::rest);
        if let Some(queue) = self.queues.iter_mut().find(|queue| queue.job.id == booking.job_id) {
            queue.put_back(booking.task);
        }
    }

    /// A late or repeated completion finds no booking, and changes nothing.
    pub(super) fn handle_completion(&mut self, key: &Key, mut end: v1::AttemptEnded) {
        let Some(booking) = self.unbook(key) else { return };
        let Some(queue) = self.queues.iter_mut().find(|queue| queue.job.id == booking.job_id)
        else {
            return;
        };
        let able =
            self.hosts.iter().filter(|(_, host)| queue.needs.without_memory().fits_in(host.total));
        let seen = Circumstances {
            host: &booking.host,
            memory: booking.needs.memory,
            has_timed_out: booking.killed_for.is_some(),
            hosts: able
                .map(|(address, host)| (address, host.total.memory, host.is_open()))
                .collect(),
        };
        end.log_path = request::log_path(&queue.job, booking.task.number).to_string_lossy().into();
        queue.judge(booking.task, &mut end, &seen);
        self.actions.push_back(tell(queue, Some(News::AttemptEnded(end))));
    }

    /// Books one frame of a job, or gives the job up. Returns whether it did either.
    fn book(&mut self, queue: usize, now: Instant) -> bool {
        let Some(queue) = self.queues.get_mut(queue).filter(|queue| queue.has_waiting()) else {
            return false;
        };
        if self.hosts_awaited > 0 || self.hosts.is_empty() {
            return false;
        }
        let needs = queue.needs;
        let able: Vec<_> = self
            .hosts
            .iter()
            .filter(|(_, host)| needs.fits_in(host.total))
            .map(|(at, _)| at)
            .collect();
        if able.is_empty() {
            let largest = self
                .hosts
                .values()
                .map(|host| host.total)
                .max_by_key(|total| (total.memory, total.cores));
            let reason = format!(
                "a frame of {needs} does not fit on any host; the largest has {}",
                largest.unwrap_or_default()
            );
            let given_up = v1::FramesGivenUp { count: queue.give_up(), reason };
            self.actions.push_back(tell(queue, Some(News::FramesGivenUp(given_up))));
            return true;
        }

        let mut open: Vec<_> = self.hosts.iter().filter(|(_, host)| host.has_room(needs)).collect();
        // The least busy first, which spreads a small job over the hosts.
        open.sort_by_key(|(_, host)| host.booked.cores);
        let able: Vec<_> =
            able.into_iter().filter(|at| self.hosts.get(at).is_some_and(Host::is_open)).collect();
        let Some((task, host)) =
            open.into_iter().find_map(|(host, _)| Some((queue.take(host, &able)?, host.clone())))
        else {
            return false;
        };
        let key = Key {
            resource_id: Uuid::new_v4().to_string(),
            frame_id: task.frame_id.clone(),
            start_time: epoch_millis(SystemTime::now()),
        };
        let job_id = queue.job.id.clone();
        let booking = Booking {
            key,
            task,
            host,
            needs,
            job_id,
            holds: needs,
            since: now,
            is_acknowledged: false,
            killed_for: None,
        };
        let frame = request::run_frame(&queue.job, &booking).into();
        self.actions.extend([
            Action::Launch(booking.host.clone(), booking.key.clone(), frame),
            tell(queue, None),
        ]);
        if let Some(host) = self.hosts.get_mut(&booking.host) {
            host.booked = host.booked + needs;
        }
        self.bookings.insert(booking.key.clone(), booking);
        true
    }

    fn kill(&mut self, cause: KillCause, is_due: impl Fn(&Job, &Booking) -> bool) {
        for booking in self.bookings.values_mut().filter(|booking| booking.killed_for.is_none()) {
            if self
                .queues
                .iter()
                .any(|queue| queue.job.id == booking.job_id && is_due(&queue.job, booking))
            {
                booking.killed_for = Some(cause);
                self.actions.push_back(Action::Kill(
                    booking.host.clone(),
                    booking.key.clone(),
                    cause,
                ));
            }
        }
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

fn tell(queue: &Queue, event: Option<News>) -> Action {
    Action::Tell(
        queue.job.id.clone(),
        v1::SubmitJobResponse { tally: Some(queue.tally), event }.into(),
    )
}
