//! What a line of progress looks like, and what share it gives.

use std::str::FromStr;

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};

use crate::exit_rule::compile;

/// A regular expression. One group is a percentage. Two are a count and its total, and each further
/// pair counts within one unit of the pair before, as samples do within a tile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgressPattern(String);

impl ProgressPattern {
    /// Alfred's convention, which Houdini follows; RenderMan; Arnold; Blender's Cycles with tiles and
    /// without; Eevee; and POV-Ray.
    pub const DEFAULTS: [&str; 6] = [
        r"(?:ALF_PROGRESS|R90000) +([0-9.]+) *%",
        r"([0-9]+)% done - ",
        r"Rendered ([0-9]+)/([0-9]+) Tiles, Sample ([0-9]+)/([0-9]+)",
        r"Sample ([0-9]+)/([0-9]+)",
        r"Rendering ([0-9]+) / ([0-9]+) samples",
        r"Rendered ([0-9]+) of ([0-9]+) pixels",
    ];

    /// `None` for `off`.
    pub(crate) fn compiled(&self) -> Option<Regex> {
        compile(&self.0).ok().filter(|_| !self.0.is_empty())
    }
}

/// Those of the groups that matched.
pub(crate) fn numbers<T: FromStr>(found: &Captures<'_>) -> Option<Vec<T>> {
    let groups = found.iter().skip(1).flatten();
    groups.map(|group| str::from_utf8(group.as_bytes()).ok()?.parse().ok()).collect()
}

pub(crate) fn share(found: &Captures<'_>) -> Option<f64> {
    let share = match &numbers::<f64>(found)?[..] {
        [] => return None,
        [percent] => percent / 100.0,
        // Between tiles, Cycles pairs one tile's number with another's count of samples.
        [_, _, .., count, total] if *count == 0.0 || count >= total => return None,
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
    fn a_pattern_needs_groups_that_make_a_share() {
        for text in ["done", r"(\d+)/(\d+)/(\d+)", "("] {
            assert!(text.parse::<ProgressPattern>().is_err(), "{text}");
        }
    }
}
