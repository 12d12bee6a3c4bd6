//! Reading how far a frame has come from its log.

use std::str::FromStr;

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::exit_rule::compile;

/// A regular expression. One group is a percentage. Two are a count and its total, and each further
/// pair counts within one unit of the pair before, as samples do within a tile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgressPattern(String);

impl ProgressPattern {
    /// Alfred's convention, which RenderMan, Houdini and Katana follow; Arnold; Blender's Cycles
    /// with tiles and without; Eevee; and POV-Ray.
    pub const DEFAULTS: [&str; 6] = [
        r"ALF_PROGRESS +([0-9.]+) *%",
        r"([0-9]+)% done - ",
        r"Rendered ([0-9]+)/([0-9]+) Tiles, Sample ([0-9]+)/([0-9]+)",
        r"Sample ([0-9]+)/([0-9]+)",
        r"Rendering ([0-9]+) / ([0-9]+) samples",
        r"Rendered ([0-9]+) of ([0-9]+) pixels",
    ];

    /// Gives what the last telling line says. Within a line the first pattern wins.
    pub fn reader(patterns: &[Self]) -> impl Fn(&[u8]) -> Option<f64> + use<> {
        let patterns = patterns.iter().filter(|pattern| !pattern.0.is_empty());
        let regexes: Vec<_> = patterns.flat_map(|pattern| compile(&pattern.0)).collect();
        move |lines| {
            let last_match = |regex: &Regex| Some(regex.find_iter(lines).last()?.start());
            let (before, after) = lines.split_at(regexes.iter().filter_map(last_match).max()?);
            let start = before.iter().rposition(is_line_end).map_or(0, |end| end + 1);
            let length = after.iter().position(is_line_end).unwrap_or(after.len());
            let line = &lines[start..before.len() + length];
            regexes.iter().find_map(|regex| share(&regex.captures_iter(line).last()?))
        }
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn share(found: &Captures<'_>) -> Option<f64> {
    let groups = found.iter().skip(1).flatten();
    let numbers = groups.map(|group| str::from_utf8(group.as_bytes()).ok()?.parse::<f64>().ok());
    let share = match &numbers.collect::<Option<Vec<_>>>()?[..] {
        [] => return None,
        [percent] => percent / 100.0,
        counts => {
            let pairs = counts.as_chunks().0.iter();
            pairs.rfold(0.0, |within, [count, total]| (count + within) / total)
        }
    };
    share.is_finite().then_some(share)
}

impl FromStr for ProgressPattern {
    type Err = String;

    /// `off` is a pattern that reads nothing.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(String::new()));
        }
        match compile(text).map_err(|error| error.to_string())?.captures_len() - 1 {
            groups if groups == 1 || groups > 0 && groups % 2 == 0 => Ok(Self(text.into())),
            _ => Err(r"put a percentage in a group, as in (\d+)%, or a count and its total in two"
                .into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_read_what_renderers_print() {
        let read = ProgressPattern::reader(&ProgressPattern::DEFAULTS.map(|p| p.parse().unwrap()));
        for (output, done) in [
            ("ALF_PROGRESS 5%\nALF_PROGRESS 12.5%\nsaving\n", Some(0.125)),
            ("00:00:09  1290MB         |    45% done - 31 rays/pixel\n", Some(0.45)),
            ("Fra:1 Mem:9M | Scene, ViewLayer | Sample 32/128\n", Some(0.25)),
            ("Fra:1 | Scene, ViewLayer | Rendered 1/4 Tiles, Sample 64/128\r\n", Some(0.375)),
            ("Fra:1 Mem:44M | Time:00:00.51 | Rendering 16 / 64 samples\n", Some(0.25)),
            (
                "\rRendered 1024 of 4096 pixels (25%)\rRendered 2048 of 4096 pixels (50%)\r",
                Some(0.5),
            ),
            ("Rendered 1/4 Tiles, Sample 1/1\nALF_PROGRESS 10%\n", Some(0.1)),
            ("Sample 0/0\n", None),
            ("the disk is 93% full\n", None),
        ] {
            assert_eq!(read(output.as_bytes()), done, "{output:?}");
        }
    }

    #[test]
    fn a_pattern_needs_groups_that_make_a_share() {
        for text in ["done", r"(\d+)/(\d+)/(\d+)", "("] {
            assert!(text.parse::<ProgressPattern>().is_err(), "{text}");
        }
        assert_eq!(ProgressPattern::reader(&["off".parse().unwrap()])(b"Sample 1/2\n"), None);
    }
}
