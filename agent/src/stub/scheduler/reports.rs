//! Keeping the stub's picture of each host in line with the agent's own.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    Action, Reconcile, Scheduler,
    host::{Host, HostReport, ListedFrame, Ownership, Reconciled},
};
use crate::{
    model::{Key, Resources, memory::forecast::Footprint},
    net::Address,
    text::{self, count},
};

/// As in Cuebot: a host that has not reported for this long has lost its frames.
pub(super) const HOST_TIMEOUT: Duration = Duration::from_secs(300);
/// While there is a job, a host is asked for a report when its last is this old.
const MAX_REPORT_AGE: Duration = Duration::from_secs(3);
/// A host that leaves that unanswered for so long is named, and gets no frames.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// While frames wait for a forecast, a host is asked so many times in its oldest frame's life so far.
const REPORTS_PER_LIFE: u32 = 8;
/// A frame that has not been measured by then, as on a hung share, keeps no other waiting.
const MAX_UNMEASURED: Duration = Duration::from_secs(2);

impl Scheduler {
    pub(in crate::stub) fn handle_report(
        &mut self,
        address: &Address,
        report: HostReport,
        now: Instant,
    ) {
        let HostReport {
            total,
            in_housekeeping,
            room,
            hold,
            is_held_briefly,
            is_reconnected,
            fence,
            frames,
        } = report;
        let was_unreachable = self.unreachable.remove(address).is_some();
        if was_unreachable || !self.hosts.contains_key(address) {
            self.actions.push_back(Action::Announce(format!("Agent {address} offers {total}.")));
        }
        let host = self.hosts.entry(address.clone()).or_insert_with(|| Host::new(now));
        (host.last_report, host.asked, host.is_unreachable) = (now, None, false);
        if std::mem::take(&mut host.is_backing_off) && hold.is_none() && frames.is_empty() {
            host.unexplained_reports.iter_mut().for_each(|reports| *reports += 1);
        }

        // A restart may be what mended the reason for a refusal.
        if is_reconnected && matches!(host.ownership, Ownership::Refused(_)) {
            host.ownership = Ownership::New;
        }
        // A hold for memory comes and goes with each kill, and is told only if a job waits for it.
        let lasting = hold.as_ref().filter(|_| !is_held_briefly);
        if lasting.is_some() != (host.hold.is_some() && !host.is_held_briefly) {
            let change = lasting
                .map_or("takes frames again".into(), |why| format!("takes no frames: {why}"));
            self.actions.push_back(Action::Announce(format!("Agent {address} {change}.")));
        }
        host.total = total;
        host.room = room;
        host.oldest = frames.iter().map(|frame| frame.footprint.age).max().unwrap_or_default();
        host.in_housekeeping = in_housekeeping;
        host.hold = hold;
        host.is_held_briefly = is_held_briefly;

        let is_new = host.ownership == Ownership::New;
        if !self.compare(address, &frames, now) || is_new {
            self.reconcile(address, fence);
        }
    }

    pub(in crate::stub) fn handle_reconciled(&mut self, address: &Address, answer: Reconciled) {
        let Some(host) = self.hosts.get_mut(address) else { return };
        let acknowledged = host.reconciling.take().unwrap_or_default();
        let (unknown, released) = match answer {
            Reconciled::Accepted { unknown, released } => (unknown, released),
            Reconciled::Refused(why) => {
                let note = format!("Agent {address} is not ours to use: {why}");
                host.ownership = Ownership::Refused(why);
                return self.actions.push_back(Action::Announce(note));
            }
        };
        host.ownership = Ownership::Ours;
        if self.hosts.values().filter(|host| host.ownership == Ownership::Ours).count()
            >= self.hosts_awaited
        {
            self.hosts_awaited = 0;
        }
        if released > 0 {
            let frames = count(released, "frame");
            self.actions.push_back(Action::Announce(format!(
                "Agent {address} is killing {frames} that we did not book."
            )));
        }
        // A launch that had not been acknowledged may only have been on its way.
        for key in acknowledged.into_iter().filter(|key| unknown.contains(key)) {
            self.lose(key, "its agent has no record of it");
        }
    }

    pub(in crate::stub) fn handle_unreachable(
        &mut self,
        address: &Address,
        why: String,
        now: Instant,
    ) {
        self.hosts.entry(address.clone()).and_modify(|host| host.is_unreachable = true);
        let mut note = format!("Agent {address} does not answer: {why}.");
        if self.unreachable.insert(address.clone(), (why, now)).is_some() {
            return;
        }
        if self.bookings.values().any(|booking| booking.host == *address) {
            let limit = text::duration(HOST_TIMEOUT);
            note += &format!(
                " Its frames may still be running, so they go to others only after {limit}."
            );
        }
        self.actions.push_back(Action::Announce(note));
    }

    pub(in crate::stub) fn handle_tick(&mut self, now: Instant) {
        let gap = self.last_tick.replace(now).map_or(Duration::ZERO, |last| now - last);
        // While this process was stopped, it was we who were not listening.
        if gap > MAX_REPORT_AGE {
            self.hosts.values_mut().for_each(|host| (host.last_report, host.asked) = (now, None));
        }
        self.survey(now);
        self.give_up_on_silent_hosts(now);
        self.tell_of_waits(gap);
    }

    fn survey(&mut self, now: Instant) {
        let waiting = self.jobs.iter().map(|job| &job.queue).filter(|queue| queue.has_waiting());
        let forecast = waiting.filter(|queue| queue.job.is_forecast());
        let least = forecast.map(|queue| queue.needs()).min_by_key(|needs| needs.cores);
        let mut silent = Vec::new();
        for (address, host) in self.hosts.iter_mut().filter(|_| !self.jobs.is_empty()) {
            let is_wanted =
                !host.booked.is_empty() && least.is_some_and(|needs| host.has_room(needs));
            let is_due = match host.asked {
                Some((_, last)) => now - last >= MAX_REPORT_AGE,
                None if is_wanted => {
                    now - host.last_report >= (host.oldest / REPORTS_PER_LIFE).min(MAX_REPORT_AGE)
                }
                None => now - host.last_report >= MAX_REPORT_AGE,
            };
            if is_due {
                host.asked = Some((host.asked.map_or(now, |(first, _)| first), now));
                self.actions.push_back(Action::Survey(address.clone()));
            }
            if !host.is_unreachable && host.asked.is_some_and(|(at, _)| now - at >= ANSWER_TIMEOUT)
            {
                silent.push(address.clone());
            }
        }
        for address in silent {
            self.handle_unreachable(&address, "it has gone silent".into(), now);
        }
    }

    fn give_up_on_silent_hosts(&mut self, now: Instant) {
        self.unreachable.retain(|_, (_, at)| now - *at < HOST_TIMEOUT);
        let silent = self.hosts.extract_if(.., |_, host| now - host.last_report >= HOST_TIMEOUT);
        for (address, _) in silent.collect::<Vec<_>>() {
            let orphans = self.bookings.values().filter(|booking| booking.host == address);
            for key in orphans.map(|booking| booking.key.clone()).collect::<Vec<_>>() {
                self.lose(key, "its agent stopped reporting");
            }
        }
    }

    fn lose(&mut self, key: Key, why: &'static str) {
        if self.handle_ended(&key) {
            self.actions.push_back(Action::Lost(key, why));
        }
    }

    /// Takes in the frames that a host lists, and says whether they are the ones that we booked.
    fn compare(&mut self, address: &Address, listed: &[ListedFrame], now: Instant) -> bool {
        self.is_forecast_stale = true;
        let listed: BTreeMap<_, _> = listed.iter().map(|frame| (&frame.key, frame)).collect();

        let mut is_any_missing = false;
        let mut booked = Resources::default();
        for booking in self.bookings.values_mut().filter(|booking| booking.host == *address) {
            match listed.get(&booking.key) {
                Some(ListedFrame { holds, footprint, .. }) => {
                    let waited = now - *booking.listed.get_or_insert(now);
                    let age = footprint.age.max(waited.saturating_sub(MAX_UNMEASURED));
                    let is_retry = booking.footprint.is_retry;
                    booking.footprint =
                        Footprint { reserved: holds.memory, age, is_retry, ..*footprint };
                    booking.holds = *holds;
                }
                None => is_any_missing |= booking.is_acknowledged && !booking.has_ended,
            }
            booked = booked + booking.holds;
        }
        if let Some(host) = self.hosts.get_mut(address) {
            host.booked = booked;
        }
        !is_any_missing && listed.keys().all(|key| self.bookings.contains_key(key))
    }

    /// The fence came with a report, so it is older than this list, as it must be.
    fn reconcile(&mut self, address: &Address, fence: u64) {
        let host = self.hosts.get_mut(address);
        let Some(host) = host.filter(|host| {
            host.reconciling.is_none() && !matches!(host.ownership, Ownership::Refused(_))
        }) else {
            return;
        };
        let booked = self.bookings.values().filter(|booking| booking.host == *address);
        host.reconciling =
            Some(booked.clone().filter(|b| b.is_acknowledged).map(|b| b.key.clone()).collect());
        let keep = booked.map(|booking| booking.key.clone()).collect();
        let request = Reconcile { epoch: self.epoch, fence, keep };
        self.actions.push_back(Action::Reconcile(address.clone(), request));
    }
}
