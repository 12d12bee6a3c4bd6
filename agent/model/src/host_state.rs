//! What a restart must not forget about the host.

use std::collections::VecDeque;

use framewarden_supervisor::AttemptId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Attempt, Key, Launch, Reporting};

/// How many kills that overtook their launches are remembered, and for how long at the least.
const MAX_CANCELLATIONS: usize = 1024;
const CANCELLATION_MINUTES: u64 = 10;
const MAX_DRAINS: usize = 8;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{MAX_CANCELLATIONS} attempts were killed before their launches in the last \
     {CANCELLATION_MINUTES} minutes, which is the most, so this one's launch would still be taken; \
     repeat the kill later"
)]
pub struct TooManyCancellations;

/// It is stored in the state directory, so a field is never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostState {
    pub(crate) drains: Vec<String>,
    /// Attempts that were killed before they were launched, oldest first.
    cancelled: VecDeque<Key>,
    /// When the latest of those were killed, in seconds since the epoch.
    cancelled_at: VecDeque<u64>,
    /// Finished attempts that a small `history` has pushed out, oldest first.
    remembered: VecDeque<Remembered>,
    pub scheduler_epoch: u64,
    /// A caller switched NIMBY on, whatever the setting says.
    pub is_nimby_requested: bool,
}

/// What it takes to know a launch for a repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Remembered {
    id: AttemptId,
    digest: u64,
    start_time: i64,
}

/// Of all that names an attempt but its start time. It must be the same in every release.
fn digest(Launch { key, reporting, .. }: &Launch) -> u64 {
    let request = match reporting {
        Reporting::Pushed => "",
        Reporting::Watched { request_digest } => request_digest,
    };
    let text = [&key.resource_id, &key.frame_id, request].join("\0");
    let (high, low) = Uuid::new_v5(&Uuid::nil(), text.as_bytes()).as_u64_pair();
    high ^ low
}

impl HostState {
    pub fn drain(&mut self, reason: String) {
        if !self.drains.contains(&reason) && self.drains.len() < MAX_DRAINS {
            self.drains.push(reason);
        }
    }

    pub fn undrain(&mut self) {
        self.drains.clear();
    }

    /// `now` is in seconds since the epoch.
    pub fn cancel(&mut self, key: Key, now: u64) -> Result<(), TooManyCancellations> {
        if self.is_cancelled(&key) {
            return Ok(());
        }
        let oldest = self.cancelled_at.iter().rev().nth(MAX_CANCELLATIONS - 1);
        if oldest.is_some_and(|at| at.abs_diff(now) < CANCELLATION_MINUTES * 60) {
            return Err(TooManyCancellations);
        }
        push_within(&mut self.cancelled, key, MAX_CANCELLATIONS);
        push_within(&mut self.cancelled_at, now, MAX_CANCELLATIONS);
        Ok(())
    }

    /// Keeps at most `limit` attempts.
    pub(crate) fn remember(&mut self, frame: &Attempt, limit: usize) {
        let (id, start_time) = (frame.id, frame.last_start_time());
        push_within(
            &mut self.remembered,
            Remembered { id, digest: digest(&frame.launch), start_time },
            limit,
        );
    }

    /// The remembered attempt that `launch` repeats.
    pub(crate) fn recall(&self, launch: &Launch) -> Option<AttemptId> {
        let digest = digest(launch);
        let is_repeated = |known: &&Remembered| {
            known.digest == digest && known.start_time >= launch.key.start_time
        };
        self.remembered.iter().find(is_repeated).map(|known| known.id)
    }

    pub(crate) fn is_cancelled(&self, key: &Key) -> bool {
        self.cancelled.contains(key)
    }
}

fn push_within<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    queue.push_back(item);
    queue.drain(..queue.len().saturating_sub(limit));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_kill_is_refused_rather_than_a_recent_one_forgotten() {
        let key = |start_time| Key { start_time, ..Key::default() };
        let mut host = HostState::default();
        (0..1024).for_each(|number| host.cancel(key(number), 1000).unwrap());
        let mut host: HostState = serde_json::from_value(serde_json::json!(host)).unwrap();
        assert_eq!(host.cancel(key(-1), 1599), Err(TooManyCancellations));
        assert_eq!(host.cancel(key(0), 1599), Ok(()));
        assert!(host.is_cancelled(&key(0)) && !host.is_cancelled(&key(-1)));

        host.cancel(key(-1), 1600).unwrap();
        assert_eq!([-1, 0, 1].map(|number| host.is_cancelled(&key(number))), [true, false, true]);
    }
}
