//! Choosing a failed frame's status by what its log ends with.

use std::{fmt, str::FromStr};

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExitRule {
    pub(crate) name: String,
    pub(crate) status: i16,
    pattern: String,
}

impl FromStr for ExitRule {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parts =
            text.split_once('=').and_then(|(name, rest)| Some((name, rest.split_once(':')?)));
        let (name, (status, pattern)) =
            parts.ok_or("expected NAME=STATUS:REGEX, as in licence=330:no licen[cs]e")?;
        let status = status.trim().parse().map_err(|_| "a status is a number of up to 16 bits")?;
        Regex::new(pattern).map_err(|error| error.to_string())?;
        Ok(Self { name: name.trim().into(), status, pattern: pattern.into() })
    }
}

impl fmt::Display for ExitRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.name, self.status, self.pattern)
    }
}
