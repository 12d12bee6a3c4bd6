//! Finding a command's progress in its output, and telling of it no more often than is of use.

use std::time::{Duration, Instant};

use super::shared::LogEvent;
use crate::ProgressReader;

const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// Making a reader costs as much as a small command does. So output is held for this long, up to so much.
const DELAY: Duration = Duration::from_millis(100);
const MAX_HELD: usize = 16 << 10;
/// Of a longer line, only the end is read.
const MAX_LINE: usize = 4096;

pub(super) struct ProgressFinder<'a> {
    /// Until it has been called.
    new_reader: Option<&'a dyn Fn() -> Option<ProgressReader>>,
    reader: Option<ProgressReader>,
    /// What is held, or else the line that has not ended yet.
    unread: Vec<u8>,
    found: Option<f64>,
    told: Option<f64>,
    next_news: Instant,
}

impl<'a> ProgressFinder<'a> {
    pub(super) fn new(new_reader: &'a dyn Fn() -> Option<ProgressReader>, now: Instant) -> Self {
        let (new_reader, next_news) = (Some(new_reader), now + DELAY);
        Self { new_reader, reader: None, unread: Vec::new(), found: None, told: None, next_news }
    }

    /// `chunk` may start and end anywhere. A carriage return ends a line too.
    pub(super) fn push(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
        if self.new_reader.is_none() || self.unread.len() > MAX_HELD {
            self.read();
        }
    }

    /// When to call [`take_news`](Self::take_news), if there may be any.
    pub(super) fn next_news(&self) -> Option<Instant> {
        (self.found != self.told || self.is_holding()).then_some(self.next_news)
    }

    pub(super) fn take_news(&mut self, now: Instant) -> Option<LogEvent> {
        self.next_news().filter(|at| *at <= now)?;
        if self.is_holding() {
            self.read();
        }
        (self.found != self.told).then(|| {
            self.next_news = now + MIN_INTERVAL;
            self.told = self.found;
            LogEvent::Progress(self.told)
        })
    }

    fn is_holding(&self) -> bool {
        self.new_reader.is_some() && !self.unread.is_empty()
    }

    fn read(&mut self) {
        if let Some(new_reader) = self.new_reader.take() {
            self.reader = new_reader();
        }
        let whole = memchr::memrchr2(b'\n', b'\r', &self.unread).map_or(0, |end| end + 1);
        let found = self.reader.as_mut().and_then(|read| read(&self.unread[..whole]));
        self.found = found.filter(|done| !done.is_nan()).map(|done| done.clamp(0.0, 1.0));
        self.unread.drain(..whole.max(self.unread.len().saturating_sub(MAX_LINE)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_word() -> Option<ProgressReader> {
        let mut latest = None;
        Some(Box::new(move |lines| {
            let last_word = str::from_utf8(lines).ok()?.split_whitespace().last();
            latest = last_word.map_or(latest, |word| word.parse().ok());
            latest
        }))
    }

    #[test]
    fn a_brief_command_needs_no_reader_unless_it_prints_much() {
        let (began, is_made) = (Instant::now(), std::cell::Cell::new(false));
        let new_reader = || {
            is_made.set(true);
            last_word()
        };
        let mut finder = ProgressFinder::new(&new_reader, began);
        finder.push(b"0.5\n");
        assert!(finder.take_news(began).is_none() && !is_made.get());
        assert_eq!(finder.next_news(), Some(began + DELAY));
        finder.push(&[b'\n'; MAX_HELD]);
        assert!(is_made.get());
        assert!(matches!(finder.take_news(began + DELAY), Some(LogEvent::Progress(Some(0.5)))));
    }

    #[test]
    fn only_whole_lines_count_and_the_latest_is_told_after_an_interval() {
        let began = Instant::now();
        let (mut finder, now) = (ProgressFinder::new(&last_word, began), began + DELAY);
        let news = |finder: &mut ProgressFinder<'_>, intervals| match finder
            .take_news(now + MIN_INTERVAL * intervals)?
        {
            LogEvent::Progress(done) => Some(done),
            _ => None,
        };

        finder.push(b"0.1\r0.2");
        assert_eq!(news(&mut finder, 0), Some(Some(0.1)));
        finder.push(b"5\n");
        assert_eq!(news(&mut finder, 0), None);
        assert_eq!(news(&mut finder, 1), Some(Some(0.25)));
        finder.push(b"NaN\n");
        assert_eq!(news(&mut finder, 2), Some(None));
        finder.push(b"7\n");
        assert_eq!(news(&mut finder, 3), Some(Some(1.0)));
        assert_eq!(finder.next_news(), None);
    }
}
