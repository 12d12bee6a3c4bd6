//! A share, and the drive letter that frames know it by.

use std::{fmt, str::FromStr};

const EXPECTED: &str = r"expected P:=\\server\share, or a share alone, in single quotes in a file";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Drive {
    /// As in `P:`. Without one, the share is only logged on to.
    pub letter: Option<String>,
    /// As in `\\server\share`.
    pub share: String,
}

impl FromStr for Drive {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().replace('/', r"\");
        let (letter, share) = match text.split_once('=').filter(|_| !text.starts_with('\\')) {
            Some((letter, share)) => (Some(letter_of(letter).ok_or(EXPECTED)?), share),
            None => (None, &*text),
        };
        let share = share.trim().trim_end_matches('\\');
        let parts = share.strip_prefix(r"\\").ok_or(EXPECTED)?.split('\\');
        let is_name = |part: &str| !part.is_empty() && !part.contains(char::is_control);
        if parts.clone().count() < 2 || !parts.clone().all(is_name) {
            return Err(EXPECTED);
        }
        Ok(Self { letter, share: share.into() })
    }
}

fn letter_of(text: &str) -> Option<String> {
    let letter: char = text.trim().trim_end_matches(['\\', ':']).parse().ok()?;
    letter.is_ascii_alphabetic().then(|| format!("{}:", letter.to_ascii_uppercase()))
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.letter {
            Some(letter) => write!(f, "{letter} ({})", self.share),
            None => f.write_str(&self.share),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, &'static str> {
        text.parse().map(|drive: Drive| drive.to_string())
    }

    #[test]
    fn a_drive_is_read_as_people_write_it() {
        for text in [r"P:=\\nas\a b", r" p = \\nas\a b\ ", r"P:\=//nas/a b"] {
            assert_eq!(read(text).unwrap(), r"P: (\\nas\a b)");
        }
        assert_eq!(read(r"\\nas\a=b").unwrap(), r"\\nas\a=b");
    }

    #[test]
    fn what_is_no_share_or_no_letter_is_refused() {
        // The last is what TOML makes of "P:=\\nas\temp".
        for text in ["", "P:", r"P:=D:\a", r"P:=\\nas", r"PQ:=\\a\b", r"é=\\a\b", "P:=\\nas\temp"]
        {
            assert_eq!(read(text), Err(EXPECTED), "{text}");
        }
    }
}
