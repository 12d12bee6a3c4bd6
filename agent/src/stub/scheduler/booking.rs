//! Giving frames to hosts: by their cores and GPUs, and by the memory that they ask for or will hold.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use framewarden_proto::v1::FramesGivenUp;
use framewarden_supervisor::Bytes;
use uuid::Uuid;

use super::{Action, Entry, News, Scheduler, candidates, host::Host, tell};
use crate::{
    model::{
        Key, Resources,
        memory::forecast::{Estimate, Footprint},
    },
    net::Address,
    stub::{
        queue::{Queue, size},
        range::describe,
        record::Record,
        task::Task,
    },
};

#[derive(Clone, Debug)]
pub(in crate::stub) struct Booking {
    pub(in crate::stub) key: Key,
    pub(in crate::stub) task: Task,
    pub(in crate::stub) host: Address,
    /// What the frame was launched with.
    pub(in crate::stub) needs: Resources,
    /// Those of its frames whose files an earlier attempt may have cut short.
    pub(in crate::stub) doubtful: Vec<i32>,
    pub(super) job_id: String,
    /// `needs`, less what the frame has given back.
    pub(super) holds: Resources,
    pub(super) footprint: Footprint,
    /// When its agent first listed it.
    pub(super) listed: Option<Instant>,
    pub(super) is_acknowledged: bool,
    pub(super) is_being_killed: bool,
    /// Its end is known, and its completion is on the way.
    pub(super) has_ended: bool,
}

impl Booking {
    pub(super) fn new(
        key: String,
        task: Task,
        host: Address,
        needs: Resources,
        queue: &Queue,
    ) -> Self {
        let is_retry = task.memory > Bytes::ZERO;
        Self {
            key: Key { resource_id: key, frame_id: task.frame_id.clone(), start_time: 0 },
            doubtful: task.chunk.iter().copied().filter(|n| queue.doubtful.contains(*n)).collect(),
            task,
            host,
            needs,
            job_id: queue.job.id.clone(),
            holds: needs,
            footprint: Footprint { reserved: needs.memory, is_retry, ..Footprint::default() },
            listed: None,
            is_acknowledged: false,
            is_being_killed: false,
            has_ended: false,
        }
    }
}

/// How one job's frames fit on hosts just now.
pub(super) struct Demand<'a> {
    /// `None` for a job that names its memory.
    estimate: Option<Estimate>,
    on_trial: &'a BTreeSet<Address>,
    /// The memory of the largest host that could take one.
    most: Bytes,
}

impl<'a> Demand<'a> {
    pub(super) fn new<'h>(
        queue: &Queue,
        estimate: Estimate,
        on_trial: &'a BTreeSet<Address>,
        hosts: impl Iterator<Item = &'h Host>,
    ) -> Self {
        let able = hosts.filter(|host| host.is_available() && queue.needs().fits_in(host.total));
        let most = able.map(|host| host.total.memory).max().unwrap_or_default();
        Self { estimate: queue.job.is_forecast().then_some(estimate), on_trial, most }
    }

    /// What to launch a frame with that `needs` so much by its job and its own history.
    fn reservation(&self, needs: Resources) -> Resources {
        let forecast = self.estimate.map_or(Bytes::ZERO, Estimate::reservation).min(self.most);
        Resources { memory: needs.memory.max(forecast), ..needs }
    }

    fn will_hold(&self, needs: Resources) -> Bytes {
        needs.memory.max(self.estimate.and_then(Estimate::size).unwrap_or_default())
    }

    pub(super) fn fits(&self, at: &Address, host: &Host, needs: Resources) -> bool {
        let has_memory = match self.estimate {
            None => host.expected + needs.memory <= host.total.memory,
            // A host with nothing to lose always tries, so that a job cannot wait for ever.
            Some(_) if host.booked.is_empty() => true,
            Some(Estimate::Unknown) if self.on_trial.contains(at) => false,
            Some(_) => host.expected + self.will_hold(needs) < host.room,
        };
        has_memory && host.has_room(self.reservation(needs))
    }
}

impl Scheduler {
    /// Works out each job's estimate, and from those what each host's frames will hold.
    pub(super) fn forecast(&mut self) {
        let mut by_job = HashMap::<&str, Vec<&Booking>>::new();
        self.bookings.values().for_each(|it| by_job.entry(&it.job_id).or_default().push(it));
        self.hosts.values_mut().for_each(|host| host.expected = Bytes::ZERO);
        for Entry { queue, estimate, on_trial, .. } in &mut self.jobs {
            let (forecast, own) =
                (&queue.learned.forecast, by_job.remove(&*queue.job.id).unwrap_or_default());
            *estimate = forecast.estimate(&own.iter().map(|it| it.footprint).collect::<Vec<_>>());
            let trials = own.iter().filter(|_| *estimate == Estimate::Unknown);
            *on_trial = trials.map(|booking| booking.host.clone()).collect();
            for booking in own {
                let will_hold = match queue.job.is_forecast() {
                    true => {
                        forecast.will_hold(&booking.footprint, estimate.size().unwrap_or_default())
                    }
                    false => booking.holds.memory,
                };
                if let Some(host) = self.hosts.get_mut(&booking.host) {
                    host.expected = host.expected + will_hold;
                }
            }
        }
    }

    /// Books one frame of a job, or gives frames up. Returns whether it did either.
    pub(super) fn book(&mut self, job: usize) -> bool {
        let Some(job) = self.jobs.get_mut(job).filter(|job| job.queue.has_waiting()) else {
            return false;
        };
        let Entry { queue, sequence, estimate, on_trial, .. } = job;
        if self.hosts_awaited > 0 || self.hosts.is_empty() || self.unread.contains(&queue.job.id) {
            return false;
        }
        let fits = |needs: Resources| self.hosts.values().any(|host| needs.fits_in(host.total));
        if let Some((frames, needs)) = queue.give_up(fits) {
            let totals = self.hosts.values().map(|host| host.total);
            let largest =
                totals.max_by_key(|total| (total.memory, total.cores)).unwrap_or_default();
            let reason =
                format!("a frame of {needs} does not fit on any host; the largest has {largest}");
            let told = FramesGivenUp { count: size(&frames), reason };
            *sequence += 1;
            let record = Record::GivenUp { sequence: *sequence, frames: describe(&frames), told };
            self.actions.push_back(tell(queue, News::Record(record)));
            return true;
        }

        let demand = Demand::new(queue, *estimate, on_trial, self.hosts.values());
        let mut open: Vec<_> =
            self.hosts.iter().filter(|(at, host)| demand.fits(at, host, queue.needs())).collect();
        // The least busy first, which spreads a small job over the hosts.
        open.sort_by_key(|(_, host)| host.booked.cores);
        let hosts = candidates(&self.hosts, queue);
        let Some((task, at)) = open.into_iter().find_map(|(at, host)| {
            Some((queue.take(at, |needs| demand.fits(at, host, needs), &hosts)?, at.clone()))
        }) else {
            return false;
        };
        let needs = queue.needs_of(&task);
        let (needs, will_hold) = (demand.reservation(needs), demand.will_hold(needs));
        let booking = Booking::new(Uuid::new_v4().into(), task, at.clone(), needs, queue);
        self.actions.push_back(Action::Launch(queue.job.clone(), booking.clone().into()));
        self.actions.push_back(tell(queue, News::Booked));
        on_trial.insert(at.clone());
        self.hosts.entry(at).and_modify(|host| host.expected = host.expected + will_hold);
        self.enter(booking);
        true
    }

    pub(super) fn enter(&mut self, booking: Booking) {
        if let Some(host) = self.hosts.get_mut(&booking.host) {
            host.booked = host.booked + booking.holds;
        }
        self.bookings.insert(booking.key.clone(), booking);
    }

    pub(super) fn unbook(&mut self, key: &Key) -> Option<Booking> {
        let (key, booking) = self.bookings.remove_entry(key)?;
        if let Some(host) = self.hosts.get_mut(&booking.host) {
            host.booked = host.booked - booking.holds;
        }
        self.unbooked.push(key);
        self.is_forecast_stale = true;
        Some(booking)
    }
}
