//! Finding a command's progress in its output, and telling of it no more often than is of use.

use std::time::{Duration, Instant};

use super::shared::LogEvent;
use crate::ProgressReader;

pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// Of a longer line, only the end is read.
const MAX_LINE: usize = 4096;

pub(super) struct ProgressFinder {
    read: ProgressReader,
    /// The line that has not ended yet.
    line: Vec<u8>,
    found: Option<f64>,
    told: Option<f64>,
    next_news: Instant,
}

impl ProgressFinder {
    pub(super) fn new(read: ProgressReader) -> Self {
        Self { read, line: Vec::new(), found: None, told: None, next_news: Instant::now() }
    }

    /// `chunk` may start and end anywhere. A carriage return ends a line too.
    pub(super) fn push(&mut self, chunk: &[u8]) {
        self.line.extend_from_slice(chunk);
        let whole = memchr::memrchr2(b'\n', b'\r', &self.line).map_or(0, |end| end + 1);
        let found = (self.read)(&self.line[..whole]).filter(|done| !done.is_nan());
        self.found = found.map(|done| done.clamp(0.0, 1.0));
        self.line.drain(..whole.max(self.line.len().saturating_sub(MAX_LINE)));
    }

    pub(super) fn has_news(&self) -> bool {
        self.found != self.told
    }

    pub(super) fn take_news(&mut self, now: Instant) -> Option<LogEvent> {
        if !self.has_news() || now < self.next_news {
            return None;
        }
        self.next_news = now + MIN_INTERVAL;
        self.told = self.found;
        Some(LogEvent::Progress(self.told))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_count_and_the_latest_is_told_after_an_interval() {
        let mut latest = None;
        let mut finder = ProgressFinder::new(Box::new(move |lines| {
            let last_word = str::from_utf8(lines).ok()?.split_whitespace().last();
            latest = last_word.map_or(latest, |word| word.parse().ok());
            latest
        }));
        let now = Instant::now();
        let news = |finder: &mut ProgressFinder, intervals| match finder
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
        assert!(!finder.has_news());
    }
}
