//! Putting the time before each line, and changing no byte of it.

use std::time::SystemTime;

use chrono::{DateTime, Local, Timelike};

pub(super) struct Stamper {
    is_on: bool,
    is_mid_line: bool,
    stamped: Vec<u8>,
}

impl Stamper {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on, is_mid_line: false, stamped: Vec::new() }
    }

    pub(super) fn is_mid_line(&self) -> bool {
        self.is_mid_line
    }

    /// `chunk` may start and end anywhere in a line.
    pub(super) fn stamp<'a>(&'a mut self, chunk: &'a [u8], now: SystemTime) -> &'a [u8] {
        let Some(last) = chunk.last() else { return chunk };
        let mut continues_a_line = std::mem::replace(&mut self.is_mid_line, *last != b'\n');
        if !self.is_on {
            return chunk;
        }
        let time = DateTime::<Local>::from(now);
        let stamp = format!("[{:02}:{:02}:{:02}] ", time.hour(), time.minute(), time.second());

        self.stamped.clear();
        let mut rest = chunk;
        while !rest.is_empty() {
            let line;
            (line, rest) =
                rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1));
            if !std::mem::take(&mut continues_a_line) {
                self.stamped.extend_from_slice(stamp.as_bytes());
            }
            self.stamped.extend_from_slice(line);
        }
        &self.stamped
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn each_line_gets_one_stamp_however_it_is_cut(
            chunks in vec(vec(prop_oneof![Just(b'\n'), any::<u8>()], 0..20), 0..20),
        ) {
            let mut stamper = Stamper::new(true);
            let now = SystemTime::now();
            let log: Vec<u8> = chunks.iter().flat_map(|c| stamper.stamp(c, now).to_vec()).collect();

            let stamp = DateTime::<Local>::from(now).format("[%H:%M:%S] ").to_string();
            let lines = log.split_inclusive(|byte| *byte == b'\n');
            let bare: Option<Vec<_>> = lines.map(|l| l.strip_prefix(stamp.as_bytes())).collect();
            prop_assert_eq!(bare.map(|lines| lines.concat()), Some(chunks.concat()));
        }
    }
}
