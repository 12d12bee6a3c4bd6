//! How far a whole command has come, from counts that may each be of one frame or one pass.

use std::{collections::BTreeMap, ops::RangeInclusive};

use regex::bytes::Regex;

use crate::{
    ProgressPattern,
    exit_rule::compile,
    progress_pattern::{numbers, share},
};

/// Lines that say which frame the counts are of: Blender's number for it, the range that Blender 5
/// announces, and the frame's place among all, as POV-Ray gives it.
const MARK: &str =
    r"(?:Fra: ?|animation \(frames |Rendering frame )(-?[0-9]+)(?:\.\.(-?[0-9]+)| of ([0-9]+))?";

/// Keeps one command's figure as its output comes in.
#[derive(Debug)]
pub struct ProgressReader {
    patterns: Vec<Regex>,
    mark: Option<Regex>,
    /// How many frames the scheduler gave the command.
    chunk: i64,
    blender: BlenderFrames,
    /// From `Rendering frame 2 of 5`.
    announced: Option<Place>,
    /// The latest count's frame and share.
    latest: Option<(Place, f64)>,
    /// A count began again within a frame, so it is of one pass among an unknown number.
    has_passes: bool,
    /// Frames began again, or there are more than were expected.
    is_lost: bool,
    done: Option<f64>,
}

/// A frame among the command's.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Place {
    before: i64,
    total: i64,
}

impl ProgressReader {
    pub fn new(
        patterns: &[ProgressPattern],
        command: &str,
        variables: &BTreeMap<String, String>,
    ) -> Self {
        Self {
            patterns: patterns.iter().filter_map(ProgressPattern::compiled).collect(),
            mark: compile(MARK).ok(),
            chunk: chunk_size(variables).unwrap_or(1),
            blender: BlenderFrames::of(command),
            announced: None,
            latest: None,
            has_passes: false,
            is_lost: false,
            done: None,
        }
    }

    /// Takes whole lines, and gives the share of the command that is done, if that is known.
    pub fn read(&mut self, lines: &[u8]) -> Option<f64> {
        // Most output tells nothing, and is faster to search in one piece.
        if self.patterns.iter().chain(&self.mark).any(|regex| regex.is_match(lines)) {
            lines.split(|byte| matches!(byte, b'\n' | b'\r')).for_each(|line| self.read_line(line));
        }
        self.done
    }

    /// Within a line the first pattern wins.
    fn read_line(&mut self, line: &[u8]) {
        let mut blender_frame = None;
        if let Some(found) = self.mark.as_ref().and_then(|mark| mark.captures(line)) {
            let marked = numbers::<i32>(&found).unwrap_or_default();
            match marked.iter().copied().map(i64::from).collect::<Vec<_>>()[..] {
                [frame] if found[0].starts_with(b"Fra") => blender_frame = Some(frame),
                [first, last] if found.get(2).is_some() => {
                    self.blender.announce(first..=last, self.chunk);
                }
                [frame, total] => self.announced = Some(Place { before: frame - 1, total }),
                _ => {}
            }
        }
        let found = self.patterns.iter().find_map(|regex| regex.captures_iter(line).last());
        let Some(share) = found.as_ref().and_then(share) else { return };
        let place = match blender_frame {
            Some(frame) => self.blender.place(frame, self.chunk),
            // Unless frames are named, nothing tells a chunk's next frame from a frame's next pass.
            None => Some(self.announced.unwrap_or(Place { before: 0, total: 1 }))
                .filter(|place| place.total >= self.chunk),
        };
        self.done = place.and_then(|place| self.whole(place, share.clamp(0.0, 1.0)));
    }

    fn whole(&mut self, place: Place, share: f64) -> Option<f64> {
        if let Some((earlier, earlier_share)) = self.latest.replace((place, share)) {
            // A small step back is only a revised estimate.
            self.has_passes |= place == earlier && share < earlier_share / 2.0;
            self.is_lost |= place.before < earlier.before;
        }
        self.is_lost |= !(0..place.total).contains(&place.before);
        let within = if self.has_passes { 0.0 } else { share };
        let is_known = !self.is_lost && (place.total > 1 || !self.has_passes);
        is_known.then(|| (place.before as f64 + within) / place.total as f64)
    }
}

/// Cuebot gives the layer's size also for the last chunk, which the end of a plain range cuts short.
fn chunk_size(variables: &BTreeMap<String, String>) -> Option<i64> {
    let number = |text: &str| text.parse::<i32>().ok().map(i64::from);
    let left = || {
        let (first, last) = variables.get("CUE_RANGE")?.split_once('-')?;
        let (own, last) = (number(variables.get("CUE_IFRAME")?)?, number(last)?);
        (number(first)?..=last).contains(&own).then_some(last - own + 1)
    };
    Some(number(variables.get("CUE_CHUNK")?)?.min(left().unwrap_or(i64::MAX)).max(1))
}

/// Which frames Blender renders. Before version 5 only its arguments say so.
#[derive(Debug)]
struct BlenderFrames {
    range: Option<RangeInclusive<i64>>,
    is_animation: bool,
    /// The latest frame, and how many came before it.
    seen: Option<(i64, i64)>,
}

impl BlenderFrames {
    fn of(command: &str) -> Self {
        let words: Vec<_> =
            command.split_whitespace().map(|word| word.trim_matches(['\'', '"', ';'])).collect();
        let after = |flags: [&'static str; 2]| {
            words.windows(2).filter(move |pair| flags.contains(&pair[0])).map(|pair| pair[1])
        };
        let number = |flags| after(flags).find_map(|word| word.parse::<i32>().ok()).map(i64::from);
        let ends = number(["-s", "--frame-start"]).zip(number(["-e", "--frame-end"]));
        let is_list = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_digit()) && word.contains([',', '.'])
        };
        let renders_range = words.iter().any(|word| matches!(*word, "-a" | "--render-anim"));
        Self {
            range: ends.filter(|_| renders_range).map(|(first, last)| first..=last),
            is_animation: renders_range || after(["-f", "--render-frame"]).any(is_list),
            seen: None,
        }
    }

    /// A script may start Blender for each part of its chunk.
    fn announce(&mut self, range: RangeInclusive<i64>, chunk: i64) {
        if self.range.is_none() && range.end() - range.start() + 1 >= chunk {
            self.range = Some(range);
        }
    }

    fn place(&mut self, frame: i64, chunk: i64) -> Option<Place> {
        if let Some(range) = &self.range {
            let total = range.end() - range.start() + 1;
            return Some(Place { before: frame - range.start(), total });
        }
        let before = self.seen.map_or(0, |(latest, before)| before + i64::from(frame != latest));
        self.seen = Some((frame, before));
        (chunk > 1 || !self.is_animation).then_some(Place { before, total: chunk })
    }
}

#[cfg(test)]
mod tests;
