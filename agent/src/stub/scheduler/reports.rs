//! Keeping the stub's picture of each host in line with the agent's own.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    Action, Reconcile, Scheduler,
    host::{Host, HostReport, ListedFrame, Ownership, Reconciled},
};
use crate::{model::Resources, net::Address, stub::completion::Completion, text::count};

/// As in Cuebot: a host that has not reported for this long has lost its frames.
pub(super) const HOST_TIMEOUT: Duration = Duration::from_secs(300);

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
            hold,
            is_held_briefly,
            is_reconnected,
            fence,
            frames,
        } = report;
        if !self.hosts.contains_key(address) {
            self.actions.push_back(Action::Announce(format!("Agent {address} offers {total}.")));
        }
        let host = self.hosts.entry(address.clone()).or_insert_with(|| Host::new(now));
        host.last_report = now;
        if std::mem::take(&mut host.is_backing_off) && hold.is_none() && frames.is_empty() {
            host.unexplained_reports.iter_mut().for_each(|reports| *reports += 1);
        }

        // A restart may be what mended the reason for a refusal.
        if is_reconnected && host.ownership == Ownership::Refused {
            host.ownership = Ownership::New;
        }
        if hold.is_some() != host.hold.is_some() {
            let change = hold
                .as_ref()
                .map_or("takes frames again".into(), |why| format!("takes no frames: {why}"));
            self.actions.push_back(Action::Announce(format!("Agent {address} {change}.")));
        }
        host.total = total;
        host.in_housekeeping = in_housekeeping;
        host.hold = hold;
        host.is_held_briefly = is_held_briefly;

        let is_new = host.ownership == Ownership::New;
        if !self.compare(address, &frames) || is_new {
            self.reconcile(address, fence);
        }
    }

    pub(in crate::stub) fn handle_reconciled(&mut self, address: &Address, answer: Reconciled) {
        let Some(host) = self.hosts.get_mut(address) else { return };
        let acknowledged = host.reconciling.take().unwrap_or_default();
        let (unknown, released) = match answer {
            Reconciled::Accepted { unknown, released } => (unknown, released),
            Reconciled::Refused(why) => {
                host.ownership = Ownership::Refused;
                return self.actions.push_back(Action::Announce(format!(
                    "Agent {address} is not ours to use: {why}"
                )));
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
            if self.handle_ended(&key) {
                self.handle_completion(&key, Completion::lost("its agent has no record of it"));
            }
        }
    }

    /// Gives up on the hosts that have gone silent.
    pub(in crate::stub) fn handle_tick(&mut self, now: Instant) {
        // While this process was stopped, it was we who were not listening.
        let gap = self.last_tick.map_or(Duration::ZERO, |last| now - last);
        self.last_tick = Some(now);
        if gap > HOST_TIMEOUT / 10 {
            self.hosts.values_mut().for_each(|host| host.last_report = now);
        }
        if self.hosts.values().all(|host| now - host.last_report < HOST_TIMEOUT) {
            return;
        }
        let is_silent = |address: &Address| {
            self.hosts.get(address).is_some_and(|host| now - host.last_report >= HOST_TIMEOUT)
        };
        let orphans: Vec<_> =
            self.bookings.values().filter(|b| is_silent(&b.host)).map(|b| b.key.clone()).collect();
        for key in orphans {
            self.handle_completion(&key, Completion::lost("its agent stopped reporting"));
        }
        self.hosts.retain(|_, host| now - host.last_report < HOST_TIMEOUT);
    }

    /// Takes in the frames that a host lists, and says whether they are the ones that we booked.
    fn compare(&mut self, address: &Address, listed: &[ListedFrame]) -> bool {
        let listed: BTreeMap<_, _> = listed.iter().map(|frame| (&frame.key, frame)).collect();

        let mut is_any_missing = false;
        let mut booked = Resources::default();
        for booking in self.bookings.values_mut().filter(|booking| booking.host == *address) {
            match listed.get(&booking.key) {
                Some(frame) => booking.holds = frame.holds,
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
        let Some(host) =
            host.filter(|host| host.reconciling.is_none() && host.ownership != Ownership::Refused)
        else {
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
