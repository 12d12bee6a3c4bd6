//! The lines that Loki has yet to take. When they are too many the oldest go, since the end of a
//! log says most about a failure.

use std::{collections::VecDeque, mem, time::Duration};

const CAPACITY: usize = 8 << 20;
/// Well within the 4 MiB that Loki takes at once.
const BATCH: usize = 512 << 10;
/// A longer one is split. Loki refuses a line of 256 KiB, and a stray byte becomes three.
const MAX_LINE: usize = 64 << 10;

pub(super) struct Line {
    /// Since 1970.
    pub(super) at: Duration,
    pub(super) text: String,
}

impl Line {
    fn weight(&self) -> usize {
        self.text.len() + 64
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    lines: VecDeque<Line>,
    weight: usize,
    unfinished: Vec<u8>,
    latest: Duration,
    dropped: usize,
    /// Those dropped that the log does not mention yet, and the time of the last.
    gap: Option<(usize, Duration)>,
}

impl Backlog {
    /// Every line is later than `start` and the one before, whatever the clock does: Loki sorts by
    /// time, and takes two lines with one time and text for one.
    pub(super) fn after(start: Duration) -> Self {
        Self { latest: start, ..Self::default() }
    }

    pub(super) fn push(&mut self, output: &[u8], now: Duration) {
        for piece in output.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            while self.unfinished.len() > MAX_LINE {
                let is_mid_character =
                    |at: &usize| self.unfinished.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
                let cut = (MAX_LINE - 3..=MAX_LINE).rev().find(|at| !is_mid_character(at));
                let rest = self.unfinished.split_off(cut.unwrap_or(MAX_LINE));
                self.end_line(now);
                self.unfinished = rest;
            }
            if piece.ends_with(b"\n") {
                self.end_line(now);
            }
        }
    }

    pub(super) fn end_line(&mut self, now: Duration) {
        if self.unfinished.is_empty() {
            return;
        }
        let text = String::from_utf8_lossy(&mem::take(&mut self.unfinished))
            .trim_end_matches(['\r', '\n'])
            .into();
        self.latest = now.max(self.latest + Duration::from_nanos(1));
        self.weight += self.lines.push_back_mut(Line { at: self.latest, text }).weight();
        while self.weight > CAPACITY
            && let Some(oldest) = self.pop()
        {
            self.dropped += 1;
            self.gap = Some((self.gap.map_or(0, |(count, _)| count) + 1, oldest.at));
        }
    }

    pub(super) fn take_batch(&mut self) -> Vec<Line> {
        let gap = self.gap.take().map(|(count, at)| Line {
            at,
            text: format!("[framewarden dropped {count} lines here, since Loki did not keep up]"),
        });
        let (mut batch, until) = (Vec::from_iter(gap), self.weight.saturating_sub(BATCH));
        while self.weight > until
            && let Some(line) = self.pop()
        {
            batch.push(line);
        }
        batch
    }

    pub(super) fn len(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn has_full_batch(&self) -> bool {
        self.weight >= BATCH
    }

    pub(super) fn dropped(&self) -> usize {
        self.dropped
    }

    fn pop(&mut self) -> Option<Line> {
        self.lines.pop_front().inspect(|line| self.weight -= line.weight())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn drain(backlog: &mut Backlog) -> Vec<Line> {
        backlog.end_line(Duration::ZERO);
        std::iter::from_fn(|| Some(backlog.take_batch()).filter(|batch| !batch.is_empty()))
            .flatten()
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lines_come_whole_and_in_order_whatever_the_cuts_and_the_clock(
            text in "[aé\n]{0,40}",
            size in 1..5_usize,
            clock in vec(0..9_u64, 1..5),
        ) {
            let mut backlog = Backlog::after(Duration::from_secs(3));
            for (chunk, now) in text.as_bytes().chunks(size).zip(clock.iter().cycle()) {
                backlog.push(chunk, Duration::from_secs(*now));
            }
            let lines = drain(&mut backlog);
            prop_assert!(lines.iter().map(|line| &*line.text).eq(text.lines()));
            prop_assert!(lines.is_sorted_by(|a, b| a.at < b.at) && lines.iter().all(|line| line.at.as_secs() >= 3));
        }
    }

    #[test]
    fn a_long_line_is_split_between_characters() {
        let (mut backlog, text) = (Backlog::default(), "€".repeat(MAX_LINE));
        backlog.push(text.as_bytes(), Duration::ZERO);
        let lines = drain(&mut backlog);
        assert!(lines.iter().all(|line| line.text.len() <= MAX_LINE));
        assert_eq!(lines.iter().map(|line| &*line.text).collect::<String>(), text);
    }
}
