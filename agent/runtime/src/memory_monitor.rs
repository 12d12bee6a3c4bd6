//! The memory guard's last reading. Everybody else sees this, so looking changes no decision.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use framewarden_supervisor::{
    AttemptId,
    host::Memory,
    pressure::{MemorySnapshot, Neighbour, Reading},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use crate::{model::Attempt, shared_table::SharedTable};

/// A kernel OOM kill is heard of after the memory is back, so the worst reading is kept this long.
const WORST_READING_LIFETIME: Duration = Duration::from_secs(2);
const REFRESH_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_NEIGHBOURS: usize = 8;

pub struct MemoryMonitor {
    table: Arc<SharedTable>,
    latest: watch::Sender<Latest>,
    /// Cuts the guard's interval short.
    pub(crate) wake: Notify,
}

#[derive(Default)]
struct Latest {
    memory: Memory,
    reading: Reading,
    worst: Option<(Instant, Reading)>,
}

impl MemoryMonitor {
    pub(crate) fn new(table: Arc<SharedTable>) -> Self {
        Self { table, latest: <_>::default(), wake: Notify::new() }
    }

    /// The bound that is nearest to its headroom.
    pub fn reading(&self) -> Reading {
        self.latest.borrow().reading
    }

    /// The machine's memory, within the limits of the cgroups above the frames.
    pub(crate) fn memory(&self) -> Memory {
        self.latest.borrow().memory
    }

    /// What could not be read stays as it was.
    pub(crate) fn publish(&self, memory: Option<Memory>, reading: Option<Reading>) {
        self.latest.send_modify(|latest| {
            latest.memory = memory.unwrap_or(latest.memory);
            let Some(reading) = reading else { return };
            latest.reading = reading;
            let still_worst = latest.worst.filter(|(at, worst)| {
                worst.available < reading.available && at.elapsed() <= WORST_READING_LIFETIME
            });
            latest.worst = still_worst.or(Some((Instant::now(), reading)));
        });
    }

    /// Has the guard read the host now, because a frame has ended.
    pub(crate) async fn refresh(&self) {
        let mut latest = self.latest.subscribe();
        self.wake.notify_one();
        let _ = timeout(REFRESH_TIMEOUT, latest.changed()).await;
    }

    /// For a memory kill that a keeper, a caller or the kernel decided on.
    pub(crate) fn snapshot_around(&self, victim: AttemptId) -> MemorySnapshot {
        let worst = self.latest.borrow().worst;
        self.snapshot_with(victim, worst.map(|(_, reading)| reading).unwrap_or_default())
    }

    /// The given reading, and the largest frames other than the victim.
    pub(crate) fn snapshot_with(&self, victim: AttemptId, host: Reading) -> MemorySnapshot {
        let table = self.table.read();
        let mut others: Vec<_> = table.live().filter(|frame| frame.id != victim).collect();
        others.sort_by_key(|frame| Reverse(frame.used_memory()));
        let mut snapshot = MemorySnapshot::default();
        snapshot.host = host;
        snapshot.neighbours = others.into_iter().take(MAX_NEIGHBOURS).map(neighbour).collect();
        snapshot
    }
}

fn neighbour(frame: &Attempt) -> Neighbour {
    let mut neighbour = Neighbour::default();
    neighbour.name = frame.launch.title();
    neighbour.used = frame.used_memory();
    neighbour.reserved = frame.reserved_memory();
    neighbour
}
