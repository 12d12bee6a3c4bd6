//! A frame's log in Loki, as OpenCue's viewers look for it. This runs in the keeper.

mod backlog;
mod push;
mod spill;

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, SystemTime},
};

use backlog::Backlog;
use backon::{BackoffBuilder, ExponentialBuilder};
use framewarden_supervisor::LogSink;
pub use push::check;
use push::{Client, Failure};
use spill::Spill;

use crate::model::Launch;

/// Lines wait this long for others, so that a chatty frame makes few requests.
const GATHER: Duration = Duration::from_millis(500);
/// How long a report waits for a Loki that has not failed yet.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the keeper goes on trying after the report.
const LINGER: Duration = Duration::from_secs(60);

pub struct Loki(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    backlog: Backlog,
    /// The lines that are being sent.
    in_flight: usize,
    /// Why the last try failed, if it did.
    outage: Option<String>,
    /// The first batch that Loki would not take.
    refusal: Option<String>,
    is_closing: bool,
    has_given_up: bool,
}

impl Loki {
    pub fn open(url: &str, launch: &Launch) -> io::Result<Self> {
        // The microsecond of its admission, so each keeper of an attempt gives the same.
        let session = Duration::from_micros(launch.sequence);
        let state = State {
            backlog: Backlog::after(session),
            in_flight: 0,
            outage: None,
            refusal: None,
            is_closing: false,
            has_given_up: false,
        };
        let shared = Arc::new(Shared { state: state.into(), changed: Condvar::new() });
        let (sender, client) = (shared.clone(), Client::new(url, launch, session.as_secs()));
        let spill = Spill::new(launch);
        thread::Builder::new().spawn(move || sender.deliver(&client, spill))?;
        Ok(Self(shared))
    }
}

impl LogSink for Loki {
    fn write(&mut self, output: &[u8]) {
        self.0.change(|state| state.backlog.push(output, now()));
    }

    fn flush(&mut self) -> Result<(), String> {
        self.0.change(|state| {
            state.backlog.end_line(now());
            state.is_closing = true;
        });
        let state =
            self.0.wait(FLUSH_TIMEOUT, |state| state.undelivered() == 0 || state.outage.is_some());
        match (state.undelivered(), state.backlog.dropped(), &state.refusal) {
            (0, 0, None) => Ok(()),
            (0, 0, Some(why)) => Err(format!("Loki refused some lines: {why}")),
            (0, dropped, _) => Err(format!("Loki fell behind, and {dropped} lines were dropped")),
            (lines, ..) => {
                let why = state.outage.as_deref().unwrap_or("it is slow");
                Err(format!("Loki has yet to take {lines} lines: {why}"))
            }
        }
    }
}

impl Drop for Loki {
    fn drop(&mut self) {
        drop(self.0.wait(LINGER, |state| state.undelivered() == 0));
        self.0.give_up();
    }
}

impl State {
    fn undelivered(&self) -> usize {
        self.backlog.len() + self.in_flight
    }
}

impl Shared {
    /// Runs for as long as the keeper does.
    fn deliver(&self, client: &Client, mut spill: Spill) {
        loop {
            drop(self.wait(Duration::MAX, |state| state.backlog.len() > 0));
            drop(self.wait(GATHER, |state| state.is_closing || state.backlog.has_full_batch()));
            let batch = self.change(|state| {
                let batch = state.backlog.take_batch();
                state.in_flight = batch.len();
                batch
            });
            let pauses = ExponentialBuilder::new()
                .with_min_delay(GATHER / 2)
                .with_max_delay(Duration::from_secs(5));
            let (body, mut refusal) = (client.encode(&batch), None);
            // Loki ignores a line that it already has, so trying again is safe.
            for pause in pauses.with_jitter().without_max_times().build() {
                if self.change(|state| state.has_given_up) {
                    spill.keep(&batch);
                    break;
                }
                match client.push(&body) {
                    Err(Failure::Passing(why)) => self.change(|state| state.outage = Some(why)),
                    Err(Failure::Refused(why)) => {
                        refusal = Some(format!("{why}; {}", spill.keep(&batch)));
                        break;
                    }
                    Ok(()) => break,
                }
                drop(self.wait(pause, |state| state.has_given_up));
            }
            self.change(|state| {
                (state.in_flight, state.outage, state.refusal) =
                    (0, None, state.refusal.take().or(refusal))
            });
        }
    }

    /// Has what is left written to the file.
    fn give_up(&self) {
        self.change(|state| state.has_given_up = true);
        drop(self.wait(LINGER, |state| state.undelivered() == 0));
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
        result
    }

    fn wait(&self, timeout: Duration, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(state, timeout, |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::{fs, net::TcpListener};

    use super::*;

    #[test]
    fn lines_that_loki_never_took_end_up_in_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let launch = Launch { log_path: dir.path().join("a.rqlog"), ..Launch::default() };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || listener.incoming().for_each(drop));

        let mut loki = Loki::open(&url, &launch).unwrap();
        loki.write(b"one\ntwo");
        assert!(loki.flush().unwrap_err().contains("yet to take 2 lines"));
        loki.0.give_up();
        assert_eq!(fs::read_to_string(&launch.log_path).unwrap(), "one\ntwo\n");
    }
}
