//! Choosing a failed frame's status by what its log ends with.

use std::str::FromStr;

use framewarden_supervisor::Diagnosis;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// It is stored in the state directory with each launch, so a field is never renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitRule {
    name: String,
    status: i16,
    pattern: String,
}

impl ExitRule {
    /// The verdict of the first rule that `tail` matches.
    pub fn diagnose(rules: &[Self], tail: &[u8]) -> Option<Diagnosis> {
        let matches = |rule: &&Self| compile(&rule.pattern).is_ok_and(|regex| regex.is_match(tail));
        let rule = rules.iter().find(matches)?;
        Some(Diagnosis { name: rule.name.clone(), status: rule.status.into() })
    }
}

/// `^` and `$` are the ends of any line.
pub(crate) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).multi_line(true).crlf(true).build()
}

impl FromStr for ExitRule {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parts =
            text.split_once('=').and_then(|(name, rest)| Some((name, rest.split_once(':')?)));
        let (name, (status, pattern)) =
            parts.ok_or("expected NAME=STATUS:REGEX, as in licence=330:no licen[cs]e")?;
        let status = status.trim().parse().map_err(|_| "a status is a number of up to 16 bits")?;
        compile(pattern).map_err(|error| error.to_string())?;
        Ok(Self { name: name.trim().into(), status, pattern: pattern.into() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_parses_reads_back_the_same(text in "[ a=:]{0,3}=[ -]?[0-9]{0,6}:[a=:(\\[\\\\*é]{0,5}") {
            if let Ok(rule) = text.parse::<ExitRule>() {
                let written = format!("{}={}:{}", rule.name, rule.status, rule.pattern);
                prop_assert_eq!(written.parse(), Ok(rule));
            }
        }
    }
}
