//! The thread that measures a tree. Reading a process that is stuck in a page fault holds it up.

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use super::{
    meter::{Meter, Sample},
    pace::{self, Observed},
};
use crate::{Usage, host::checked, keeper::worker::spawn_thread, process::thread_cpu_time};

enum Request {
    /// A process has just been started, so sample often.
    Begin,
    Measure(u64),
}

pub(in crate::keeper) struct Sampler {
    requests: mpsc::Sender<Request>,
    meter: Arc<Mutex<Meter>>,
}

impl Sampler {
    /// It takes no sample until it is told to [`begin`](Self::begin) or is asked for one.
    pub(in crate::keeper) fn start(
        meter: Meter,
        on_sample: impl Fn(Sample) + Send + 'static,
    ) -> io::Result<Self> {
        let (requests, requested) = mpsc::channel();
        let meter = Arc::new(Mutex::new(meter));
        let shared = meter.clone();
        spawn_thread("fw-sampler", move || sample(&shared, &requested, on_sample))?;
        Ok(Self { requests, meter })
    }

    /// Call this when a process has been started.
    pub(in crate::keeper) fn begin(&self) {
        let _ = self.requests.send(Request::Begin);
    }

    /// Has a sample taken now, marked as the answer to `measurement`.
    pub(in crate::keeper) fn ask(&self, measurement: u64) {
        let _ = self.requests.send(Request::Measure(measurement));
    }

    /// The totals. The tree must be gone, so that measuring cannot block, and its enclosure not yet.
    pub(in crate::keeper) fn finish(self) -> Usage {
        lock(&self.meter).finish()
    }
}

fn lock(meter: &Mutex<Meter>) -> MutexGuard<'_, Meter> {
    meter.lock().unwrap_or_else(PoisonError::into_inner)
}

fn sample(meter: &Mutex<Meter>, requested: &mpsc::Receiver<Request>, on_sample: impl Fn(Sample)) {
    let mut interval = Duration::MAX;
    let mut measurement = 0;
    loop {
        let is_asked = match requested.recv_timeout(interval) {
            Ok(Request::Begin) => {
                interval = pace::first_interval(lock(meter).is_counted_by_kernel());
                continue;
            }
            Ok(Request::Measure(number)) => {
                measurement = number;
                true
            }
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let mut meter = lock(meter);
        meter.bring_back_strays_if_due();
        let began = thread_cpu_time();
        let before = meter.footprint();
        // A frame that could not be read has not shrunk, so its last figures stand.
        if let Ok(Some(sample)) = checked(|| meter.measure(is_asked)) {
            on_sample(Sample { measurement, ..sample });
        }
        let observed = Observed {
            before,
            after: meter.footprint(),
            is_counted_by_kernel: meter.is_counted_by_kernel(),
            headroom: meter.headroom(),
            cost: thread_cpu_time().saturating_sub(began),
        };
        interval = pace::next_interval(interval, observed);
    }
}
