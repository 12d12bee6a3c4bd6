//! The agent's own log.

use std::{
    io::{self, Write},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::{filter::Targets, prelude::*};

use super::spool::Spool;
#[cfg(unix)]
use crate::service::journal;

const DAYS_KEPT: usize = 14;
const FLUSH_WAIT: Duration = Duration::from_secs(1);

/// Lines are dropped when the spool is full: a hung log must not hold up a kill.
#[derive(Clone)]
struct Lines {
    spool: Spool<Box<dyn Write + Send>>,
    /// How many were dropped or could not be written since the log last said so.
    lost: Arc<AtomicUsize>,
}

/// Dropping it waits a moment for the lines that are queued.
pub(super) struct LogGuard(Lines);

/// Logs to standard error.
pub(super) fn start_logging(level: Level) -> Result<LogGuard> {
    start(level, io::stderr(), true)
}

/// Logs to a file for each day, by UTC.
pub(super) fn start_logging_in(directory: &Path, level: Level) -> Result<LogGuard> {
    let files = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(DAYS_KEPT);
    let files = std::fs::create_dir_all(directory).map_err(anyhow::Error::from).and_then(|()| {
        Ok(files.filename_prefix("framewarden").filename_suffix("log").build(directory)?)
    });
    let files = files.with_context(|| {
        format!("cannot log in {} (set another `agent-log-dir`)", directory.display())
    })?;
    start(level, files, false)
}

fn start(
    level: Level,
    to: impl Write + Send + 'static,
    is_standard_error: bool,
) -> Result<LogGuard> {
    let writer = Lines { spool: Spool::start("log", Box::new(to) as _)?, lost: Arc::default() };
    let guard = LogGuard(writer.clone());
    // Our libraries' debug messages are about HTTP/2 frames, not render frames.
    let wanted =
        Targets::new().with_target("framewarden", level).with_default(level.min(Level::INFO));
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).with_writer(move || writer.clone());
    let lines = match is_standard_error {
        #[cfg(unix)]
        true if journal::has_standard_error() => lines.event_format(journal::Format).boxed(),
        _ => lines.boxed(),
    };
    #[cfg(windows)]
    let lines = lines.and_then(crate::service::event_log::layer());
    tracing_subscriber::registry().with(lines).with(wanted).init();
    Ok(guard)
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.spool.is_full() {
            self.lost.fetch_add(1, Relaxed);
            return Ok(line.len());
        }
        let (text, lost) = (line.to_vec(), self.lost.clone());
        self.spool.push(move |to| {
            let count = lost.swap(0, Relaxed);
            let gap =
                || format!("{count} lines of this log were lost while it could not be written\n");
            if count > 0 && to.write_all(gap().as_bytes()).is_err() {
                lost.fetch_add(count, Relaxed);
            }
            if to.write_all(&text).is_err() {
                lost.fetch_add(1, Relaxed);
            }
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LogGuard {
    fn drop(&mut self) {
        self.0.spool.finish(FLUSH_WAIT, |_| ());
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, thread};

    use super::*;

    #[test]
    fn a_log_that_was_not_read_says_how_many_lines_it_lost() {
        let (mut reader, writer) = io::pipe().unwrap();
        let spool = Spool::start("log", Box::new(writer) as _).unwrap();
        let mut lines = Lines { spool, lost: Arc::default() };
        let line = format!("{}\n", "x".repeat(200));
        (0..10_000).for_each(|_| lines.write_all(line.as_bytes()).unwrap());
        let read = thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text)
        });
        drop(lines);
        let text = read.join().unwrap().unwrap();
        let gaps = text.lines().filter_map(|gap| gap.split_once(" lines of this log were lost"));
        let lost: usize = gaps.map(|(count, _)| count.parse::<usize>().unwrap()).sum();
        assert!(lost > 0);
        assert_eq!(text.matches(&line).count() + lost, 10_000);
    }
}
