//! OpenCue's frame ranges: `7`, `1-10`, `1-10x3`, `1-10y3`, `1-10:5`, and lists of those.

use std::{collections::HashSet, str::FromStr, sync::Arc};

pub const MAX_FRAMES: i64 = 10_000_000;

/// Frame numbers in the order given, each once.
#[derive(Clone, Debug)]
pub struct FrameRange {
    pub text: String,
    pub numbers: Arc<[i32]>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidRange {
    #[error("in {part:?}, {why}")]
    Part { part: String, why: InvalidPart },
    #[error("the range has no frames in it")]
    Empty,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidPart {
    #[error("expected 32-bit frame numbers, as in 7, 1-24, 1-24x2 or 1,5,9")]
    Number,
    #[error("a step of {step} never gets from {first} to {last}")]
    Step { step: i64, first: i64, last: i64 },
    #[error(
        "a step needs a first and a last frame before it; for all from one to another, write 1-24"
    )]
    NoSpan,
    #[error("there are more than {MAX_FRAMES} frames")]
    TooLong,
}

impl FromStr for FrameRange {
    type Err = InvalidRange;

    fn from_str(text: &str) -> Result<Self, InvalidRange> {
        let mut numbers = Vec::new();
        for part in text.split(',').map(str::trim) {
            expand(part, &mut numbers)
                .map_err(|why| InvalidRange::Part { part: part.into(), why })?;
        }
        if text.contains([',', ':']) {
            let mut seen = HashSet::new();
            numbers.retain(|number| seen.insert(*number));
        }
        if numbers.is_empty() {
            return Err(InvalidRange::Empty);
        }
        Ok(Self { text: text.trim().into(), numbers: numbers.into() })
    }
}

/// The range that gives these numbers in this order.
pub fn describe(mut numbers: &[i32]) -> String {
    let gap = |pair: &[i32]| if let [a, b] = *pair { i64::from(b) - i64::from(a) } else { 0 };
    let mut parts = Vec::new();
    while let Some(first) = numbers.first() {
        let step = numbers.get(..2).map_or(0, gap);
        let steps = numbers.windows(2).take_while(|pair| gap(pair) == step).count();
        // Two frames with a gap between them read better as a list.
        let steps = if step.abs() != 1 && steps < 2 { 0 } else { steps };
        let (run, rest) = numbers.split_at(steps + 1);
        parts.push(match run {
            [_, .., last] if step.abs() == 1 => format!("{first}-{last}"),
            [_, .., last] => format!("{first}-{last}x{step}"),
            _ => first.to_string(),
        });
        numbers = rest;
    }
    parts.join(",")
}

/// Whether `range` has this frame. It lists none, so a range of millions costs no more than any.
pub(crate) fn contains(range: &str, number: i32) -> bool {
    let has = |Span { first, last, step, kind }| {
        let is_on_step = (i64::from(number) - first) % step == 0;
        (first.min(last)..=first.max(last)).contains(&number.into())
            && (kind == Some(':') || is_on_step != (kind == Some('y')))
    };
    range.split(',').filter_map(|part| span(part.trim()).ok()).any(has)
}

/// What stands between two commas.
struct Span {
    first: i64,
    last: i64,
    /// Never zero.
    step: i64,
    /// The sign before the step.
    kind: Option<char>,
}

fn span(part: &str) -> Result<Span, InvalidPart> {
    let number = |text: &str| {
        let parsed = text.trim().parse::<i32>().map(i64::from);
        parsed.map_err(|_| InvalidPart::Number)
    };
    let part = part.to_lowercase();
    let kind = part.chars().find(|c| "xy:".contains(*c));
    let (span, step) = kind.and_then(|kind| part.split_once(kind)).unwrap_or((&part, ""));
    // A leading minus is a sign.
    let dash = span.match_indices('-').map(|(at, _)| at).find(|at| *at > 0);
    let (first, last) = match dash.map(|at| span.split_at(at)) {
        Some((first, last)) => (number(first)?, number(last.get(1..).unwrap_or_default())?),
        None if kind.is_some() => return Err(number(span).err().unwrap_or(InvalidPart::NoSpan)),
        None => (number(span)?, number(span)?),
    };
    let direction = if last < first { -1 } else { 1 };
    let step = if kind.is_some() { number(step)? } else { direction };
    if step.signum() != direction {
        return Err(InvalidPart::Step { step, first, last });
    }
    Ok(Span { first, last, step, kind })
}

fn expand(part: &str, numbers: &mut Vec<i32>) -> Result<(), InvalidPart> {
    let Span { first, last, step, kind } = span(part)?;
    let direction = step.signum();
    let length = (last - first).abs() + 1;
    let stride = step.abs();
    let count = if kind == Some('x') { length / stride } else { length };
    if count.saturating_add_unsigned(numbers.len() as u64) > MAX_FRAMES {
        return Err(InvalidPart::TooLong);
    }
    let every = |stride: i64, from: i64| (from..length).step_by(stride.try_into().unwrap_or(1));
    let offsets: Box<dyn Iterator<Item = i64>> = match kind {
        Some('y') => Box::new(every(1, 0).filter(|offset| offset % stride != 0)),
        // Each pass starts one frame later, with half the step.
        Some(':') => {
            Box::new((0..=stride.ilog2()).flat_map(|pass| every(stride >> pass, pass.into())))
        }
        _ => Box::new(every(stride, 0)),
    };
    numbers.extend(offsets.filter_map(|offset| i32::try_from(first + offset * direction).ok()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn numbers(text: &str) -> Result<Vec<i32>, InvalidRange> {
        text.parse::<FrameRange>().map(|range| range.numbers.to_vec())
    }

    #[test]
    fn every_form_gives_the_frames_that_opencue_gives() {
        let cases: [(&str, &[i32]); 9] = [
            ("7", &[7]),
            ("1-4", &[1, 2, 3, 4]),
            ("3-1", &[3, 2, 1]),
            ("-2--1, 0", &[-2, -1, 0]),
            ("1-10x3", &[1, 4, 7, 10]),
            ("10-1x-4", &[10, 6, 2]),
            ("1-10y3", &[2, 3, 5, 6, 8, 9]),
            ("1-10:5", &[1, 6, 2, 4, 8, 10, 3, 5, 7, 9]),
            ("1-3,2-4", &[1, 2, 3, 4]),
        ];
        for (text, expected) in cases {
            assert_eq!(numbers(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn impossible_ranges_are_refused() {
        let texts = [
            "", "a", "1-", "1,,2", "1-5x0", "5-1x2", "1-5x-1", "1-5y1", "1.5", "1-5x2x2", "1:24",
            "1x5",
        ];
        for text in texts.into_iter().chain(["1-2000000000", "1-99999999999"]) {
            assert!(numbers(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_description_gives_the_same_frames(frames in proptest::collection::btree_set(-9..20, 1..20), is_reversed: bool) {
            let mut frames = Vec::from_iter(frames);
            if is_reversed {
                frames.reverse();
            }
            prop_assert_eq!(numbers(&describe(&frames)).unwrap(), frames);
        }

        #[test]
        fn a_range_contains_the_frames_that_it_lists(text in "(-?[0-9]--?[0-9]([xy:]-?[1-4])?,){0,2}[0-9]") {
            if let Ok(numbers) = numbers(&text) {
                prop_assert!((-10..=10).all(|number| contains(&text, number) == numbers.contains(&number)));
            }
        }

        #[test]
        fn interleaving_only_reorders(first in -50..50, length in 0..100, step in 1..200) {
            let mut interleaved = numbers(&format!("{first}-{}:{step}", first + length)).unwrap();
            interleaved.sort_unstable();
            prop_assert_eq!(interleaved, (first..=first + length).collect::<Vec<_>>());
        }

        #[test]
        fn any_text_gives_distinct_frames_or_an_error(text in "([-,xy: é]|[0-9]{1,2}[-,]|2147483648?){0,8}[0-9]") {
            if let Ok(numbers) = numbers(&text) {
                prop_assert_eq!(numbers.iter().collect::<HashSet<_>>().len(), numbers.len());
            }
        }
    }
}
