//! The service's warnings and errors in Windows' Event Log, where a site's monitoring looks.

use std::{
    io::{self, Write},
    sync::mpsc::{self, SyncSender},
    thread,
};

use framewarden_supervisor::host;
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::{Layer, filter::LevelFilter, fmt::MakeWriter, registry::LookupSpan};

use super::NAME;
use crate::platform::is_service;

const MAX_QUEUED: usize = 256;

/// Waits until Windows has the event. There is nowhere to tell of a failure.
pub(super) fn report(level: Level, text: &str) {
    let _ = host::report_event(NAME, level, text);
}

/// `None` outside the service. Events go through a queue, and are dropped when it is full: a hung
/// log must not hold up a kill.
pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> Option<impl Layer<S>> {
    if !is_service() {
        return None;
    }
    let (queue, queued) = mpsc::sync_channel::<(Level, String)>(MAX_QUEUED);
    let forward = move || queued.iter().for_each(|(level, text)| report(level, &text));
    thread::Builder::new().spawn(forward).ok()?;
    // An event has a time and a level of its own.
    let lines =
        tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
    Some(lines.with_writer(Queue(queue)).with_filter(LevelFilter::WARN))
}

struct Queue(SyncSender<(Level, String)>);

/// Takes one event, which comes in one write.
struct Entry<'a> {
    queue: &'a Queue,
    level: Level,
}

impl<'a> MakeWriter<'a> for Queue {
    type Writer = Entry<'a>;

    fn make_writer(&'a self) -> Entry<'a> {
        Entry { queue: self, level: Level::WARN }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Entry<'a> {
        Entry { queue: self, level: *event.level() }
    }
}

impl Write for Entry<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.queue.0.try_send((self.level, String::from_utf8_lossy(line).trim().into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
