//! Keeping the stub's picture of each host in line with the agent's own.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use framewarden_proto::v1;
use framewarden_supervisor::KillCause;

use super::{Action, Board};
use crate::{
    cause,
    frames::{Key, Resources},
    net::Address,
    opencue::ExitReport,
    text::count,
};

/// As in Cuebot: a host that has not reported for this long has lost its frames.
pub(super) const HOST_SILENCE: Duration = Duration::from_secs(300);

/// What any report says of its host.
#[derive(Clone, Debug, Default)]
pub(in crate::stub) struct HostReport {
    pub(in crate::stub) total: Resources,
    pub(in crate::stub) in_housekeeping: Resources,
    /// Why it takes no frames.
    pub(in crate::stub) hold: Option<String>,
    /// The agent's run, and a number that rises within it.
    pub(in crate::stub) revision: (u32, u64),
    /// `None` from an agent that cannot reconcile.
    pub(in crate::stub) fence: Option<u64>,
    /// Only a host report lists them.
    pub(in crate::stub) frames: Option<Vec<Listed>>,
}

#[derive(Clone, Debug)]
pub(in crate::stub) struct Listed {
    pub(in crate::stub) key: Key,
    /// Where that is less than it was launched with.
    pub(in crate::stub) holds: Option<Resources>,
    /// How long its command has run, if the agent says.
    pub(in crate::stub) running_for: Option<Duration>,
    pub(in crate::stub) silent_for: Option<Duration>,
}

/// The agent's answer, or why it refused.
pub(in crate::stub) type Reconciled = Result<v1::ReconcileResponse, String>;

pub(super) struct Host {
    pub(super) total: Resources,
    /// What our bookings on it hold.
    pub(super) booked: Resources,
    in_housekeeping: Resources,
    hold: Option<String>,
    revision: (u32, u64),
    heard: Instant,
    standing: Standing,
    is_resting: bool,
    /// The acknowledged bookings in the reconcile call that is under way.
    asking_about: Option<Vec<Key>>,
}

#[derive(PartialEq)]
enum Standing {
    /// It may still run frames of an earlier scheduler.
    New,
    Ours,
    Refused,
}

impl Host {
    pub(super) fn is_open(&self) -> bool {
        self.standing == Standing::Ours && self.hold.is_none()
    }

    pub(super) fn has_room(&self, wanted: Resources) -> bool {
        self.is_open()
            && !self.is_resting
            && (wanted + self.booked + self.in_housekeeping).fits_in(self.total)
    }

    pub(super) fn rest(&mut self) {
        self.is_resting = true;
    }
}

impl Board {
    pub(in crate::stub) fn handle_report(
        &mut self,
        address: &Address,
        report: HostReport,
        now: Instant,
    ) {
        let HostReport { total, in_housekeeping, hold, revision, fence, frames } = report;
        let host = self.hosts.entry(address.clone()).or_insert_with(|| {
            self.actions.push_back(Action::Announce(format!("Agent {address} offers {total}.")));
            let standing = Standing::New;
            Host {
                total,
                booked: Resources::default(),
                in_housekeeping,
                hold: None,
                revision,
                heard: now,
                standing,
                is_resting: false,
                asking_about: None,
            }
        });
        (host.heard, host.is_resting) = (now, false);
        // Completions and host reports travel separately, and can overtake each other.
        if revision.0 == host.revision.0 && revision.1 < host.revision.1 {
            return;
        }
        // A restart may be what mended the reason for a refusal.
        if revision.0 != host.revision.0 && host.standing == Standing::Refused {
            host.standing = Standing::New;
        }
        if hold.is_some() != host.hold.is_some() {
            let news = hold
                .as_ref()
                .map_or("takes frames again".into(), |why| format!("takes no frames: {why}"));
            self.actions.push_back(Action::Announce(format!("Agent {address} {news}.")));
        }
        (host.total, host.in_housekeeping, host.hold, host.revision) =
            (total, in_housekeeping, hold, revision);

        let is_new = host.standing == Standing::New;
        let agrees = frames.is_none_or(|frames| self.compare(address, &frames, now));
        match fence {
            Some(fence) if is_new || !agrees => self.reconcile(address, fence),
            None if is_new => self.handle_reconciled(address, Ok(v1::ReconcileResponse::default())),
            _ => {}
        }
    }

    pub(in crate::stub) fn handle_reconciled(&mut self, address: &Address, answer: Reconciled) {
        let Some(host) = self.hosts.get_mut(address) else { return };
        let acknowledged = host.asking_about.take().unwrap_or_default();
        let answer = match answer {
            Ok(answer) => answer,
            Err(why) => {
                host.standing = Standing::Refused;
                return self.actions.push_back(Action::Announce(format!(
                    "Agent {address} is not ours to use: {why}"
                )));
            }
        };
        host.standing = Standing::Ours;
        if self.hosts.values().filter(|host| host.standing == Standing::Ours).count()
            >= self.hosts_awaited
        {
            self.hosts_awaited = 0;
        }
        if !answer.released.is_empty() {
            let frames = count(answer.released.len(), "frame");
            self.actions.push_back(Action::Announce(format!(
                "Agent {address} is killing {frames} that we did not book."
            )));
        }
        let unknown: BTreeSet<Key> = answer.unknown.into_iter().flat_map(Key::try_from).collect();
        // One that had not been acknowledged may only have been on its way.
        for key in acknowledged.into_iter().filter(|key| unknown.contains(key)) {
            self.handle_lost(&key, "its agent has no record of it");
        }
    }

    /// Gives up on the hosts that have gone silent.
    pub(in crate::stub) fn handle_tick(&mut self, now: Instant) {
        // While this process was stopped, it was we who were not listening.
        let gap = self.last_tick.replace(now).map_or(Duration::ZERO, |last| now - last);
        if gap > HOST_SILENCE / 10 {
            self.hosts.values_mut().for_each(|host| host.heard = now);
        }
        if self.hosts.values().all(|host| now - host.heard < HOST_SILENCE) {
            return;
        }
        let is_silent = |address: &Address| {
            self.hosts.get(address).is_some_and(|host| now - host.heard >= HOST_SILENCE)
        };
        let orphans: Vec<_> =
            self.bookings.values().filter(|b| is_silent(&b.host)).map(|b| b.key.clone()).collect();
        for key in orphans {
            self.handle_lost(&key, "its agent stopped reporting");
        }
        self.hosts.retain(|_, host| now - host.heard < HOST_SILENCE);
    }

    /// Takes in the frames that a host lists, and says whether they are the ones that we booked.
    fn compare(&mut self, address: &Address, listed: &[Listed], now: Instant) -> bool {
        let listed: BTreeMap<_, _> = listed.iter().map(|frame| (&frame.key, frame)).collect();
        let find = |key: &Key| listed.get(key).copied();
        self.kill(KillCause::FrameTimedOut, |job, booking| {
            let running_for =
                find(&booking.key).map(|frame| frame.running_for.unwrap_or(now - booking.since));
            job.timeout.is_some() && running_for > job.timeout
        });
        self.kill(KillCause::FrameLluTimedOut, |job, booking| {
            job.llu_timeout.is_some()
                && find(&booking.key).and_then(|frame| frame.silent_for) > job.llu_timeout
        });
        let (mut is_any_missing, mut booked) = (false, Resources::default());
        for booking in self.bookings.values_mut().filter(|booking| booking.host == *address) {
            match find(&booking.key) {
                Some(frame) => booking.holds = frame.holds.unwrap_or(booking.holds),
                None => is_any_missing |= booking.is_acknowledged,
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
            host.filter(|host| host.asking_about.is_none() && host.standing != Standing::Refused)
        else {
            return;
        };
        let booked = self.bookings.values().filter(|booking| booking.host == *address);
        host.asking_about =
            Some(booked.clone().filter(|b| b.is_acknowledged).map(|b| b.key.clone()).collect());
        let keep = booked.map(|booking| booking.key.clone().into()).collect();
        self.actions.push_back(Action::Reconcile(
            address.clone(),
            v1::ReconcileRequest { scheduler_epoch: self.epoch, fence, keep },
        ));
    }

    fn handle_lost(&mut self, key: &Key, why: &str) {
        let (cause, evidence) = (cause::name(v1::KillCause::Lost), why.into());
        self.handle_completion(
            key,
            v1::AttemptEnded {
                exit_status: ExitReport::LOST.status,
                cause,
                evidence,
                ..<_>::default()
            },
        );
    }
}
