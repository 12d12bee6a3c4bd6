//! The thread that starts the command and then measures it, as often as its memory warrants.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{
    inbox::{Event, Mailbox},
    meter::Meter,
    spawn::Launch,
};
use crate::{Bytes, Usage, containment::Container};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const PAUSE_WHILE_CHANGING: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// For a tree whose account has not moved by a page. The kernel keeps its peak and its limit, and a
/// supervisor asks for a measurement when the host's memory moves.
const PAUSE_WHILE_STILL: Duration = Duration::from_secs(10);
/// Measuring may take one part in this many of a core.
const THRIFT: u32 = 20;
/// About what one core can touch in a second.
const FASTEST_GROWTH: Bytes = Bytes::from_mib(2048);

enum Request {
    Spawn(Box<Launch>),
    Measure(u64),
}

pub(super) struct Sampler {
    requests: mpsc::Sender<Request>,
    meter: Arc<Mutex<Meter>>,
}

impl Sampler {
    pub(super) fn start(
        container: Arc<dyn Container>,
        limit: Option<Bytes>,
        mailbox: Mailbox,
    ) -> io::Result<Self> {
        let (requests, asked) = mpsc::channel();
        let meter = Arc::new(Mutex::new(Meter::new(container)));
        let shared = meter.clone();
        thread::Builder::new().spawn(move || sample(&shared, limit, &asked, &mailbox))?;
        Ok(Self { requests, meter })
    }

    /// Posts [`Event::Spawned`].
    pub(super) fn spawn(&self, launch: Launch) {
        let _ = self.requests.send(Request::Spawn(launch.into()));
    }

    /// Has a sample taken now, marked as the answer to `number`.
    pub(super) fn ask(&self, number: u64) {
        let _ = self.requests.send(Request::Measure(number));
    }

    /// The totals. The tree must be gone, so that measuring cannot block, and its container not yet.
    pub(super) fn finish(self) -> Usage {
        lock(&self.meter).finish()
    }
}

fn lock(meter: &Mutex<Meter>) -> MutexGuard<'_, Meter> {
    meter.lock().unwrap_or_else(PoisonError::into_inner)
}

fn sample(
    meter: &Mutex<Meter>,
    limit: Option<Bytes>,
    asked: &mpsc::Receiver<Request>,
    mailbox: &Mailbox,
) {
    let (mut pause, mut answers) = (FIRST_PAUSE, 0);
    #[cfg(unix)]
    let start_up = std::sync::Once::new();
    loop {
        let request = match asked.recv_timeout(pause) {
            Ok(Request::Spawn(launch)) => {
                mailbox.post(Event::Spawned(launch.spawn(mailbox)));
                pause = FIRST_PAUSE;
                continue;
            }
            Ok(Request::Measure(number)) => Some(number),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        };
        answers = request.unwrap_or(answers);
        let mut meter = lock(meter);
        let (began, before) = (Instant::now(), meter.footprint());
        let sample = meter.measure(request.is_some());
        let is_still = meter.has_kernel_account() && meter.footprint() == before;
        if let Some(mut sample) = sample {
            sample.answers = answers;
            mailbox.post(Event::Sampled(sample.into()));
        }
        let headroom =
            limit.filter(|_| !meter.has_kernel_account()).map(|limit| limit - meter.used());
        #[cfg(unix)]
        if pause == LONGEST_PAUSE {
            start_up.call_once(crate::pressure::shed_unused);
            if is_still {
                crate::pressure::return_free_memory();
            }
        }
        pause = match is_still && pause >= LONGEST_PAUSE {
            true => PAUSE_WHILE_STILL,
            false => next_pause(pause, (before, meter.footprint()), headroom, began.elapsed()),
        };
    }
}

/// `headroom` is what is left of a limit that only these samples enforce.
fn next_pause(
    last: Duration,
    (before, now): (Bytes, Bytes),
    headroom: Option<Bytes>,
    cost: Duration,
) -> Duration {
    let change = (now - before).max(before - now);
    let is_changing = change > Bytes::from_mib(1).max(before / 200);
    let mut pause = (last * 2).min(if is_changing { PAUSE_WHILE_CHANGING } else { LONGEST_PAUSE });
    if let Some(headroom) = headroom {
        let time_to_limit = Duration::from_millis((headroom * 1000 / FASTEST_GROWTH.0).0);
        pause = pause.min(time_to_limit.max(PAUSE_WHILE_CHANGING));
    }
    // A slow sample was probably only waiting for a CPU, which should not blind us for long.
    pause.max((cost * THRIFT).min(LONGEST_PAUSE.max(cost * 2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEADY: (Bytes, Bytes) = (Bytes::from_mib(500), Bytes::from_mib(500));
    const FREE: Duration = Duration::ZERO;

    #[test]
    fn a_steady_tree_is_measured_less_and_less() {
        assert_eq!(next_pause(FIRST_PAUSE, STEADY, None, FREE), FIRST_PAUSE * 2);
        assert_eq!(next_pause(LONGEST_PAUSE, STEADY, None, FREE), LONGEST_PAUSE);
    }

    #[test]
    fn growth_or_a_near_limit_brings_the_pace_back() {
        let growing = (Bytes::from_mib(500), Bytes::from_mib(520));
        assert_eq!(next_pause(LONGEST_PAUSE, growing, None, FREE), PAUSE_WHILE_CHANGING);
        let pause = next_pause(LONGEST_PAUSE, STEADY, Some(Bytes::from_mib(512)), FREE);
        assert_eq!(pause, Duration::from_millis(250));
    }

    #[test]
    fn a_costly_tree_is_measured_seldom() {
        let pause = next_pause(FIRST_PAUSE, STEADY, Some(Bytes::ZERO), Duration::from_millis(10));
        assert_eq!(pause, Duration::from_millis(200));
    }
}
