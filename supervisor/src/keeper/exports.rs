//! The variables that a prolog hands to the command.

use std::{
    ffi::OsString,
    io::{self, Read},
};

use super::spawn::PassedFile;
use crate::store::AttemptDir;

const VARIABLE: &str = "FRAMEWARDEN_EXPORTS";
const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Exports(PassedFile);

impl Exports {
    pub(super) fn new(dir: &AttemptDir) -> io::Result<Self> {
        PassedFile::new(dir.path(), "exports", "").map(Self)
    }

    /// Tells the prolog where to write.
    pub(super) fn variable(&self) -> (OsString, OsString) {
        (VARIABLE.into(), self.0.path().into())
    }

    pub(super) fn read(self) -> Result<Vec<(OsString, OsString)>, BadExports> {
        let mut text = Vec::new();
        self.0.into_file()?.take(MAX_BYTES + 1).read_to_end(&mut text)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(BadExports::TooLarge);
        }
        parse(&text)
    }
}

/// It quotes nothing: status is public, and a line may hold a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadExports {
    #[error("cannot read {VARIABLE}: {0}")]
    Unreadable(#[from] io::Error),
    #[error("{VARIABLE} holds over 1 MiB")]
    TooLarge,
    #[error("line {0} of {VARIABLE} is not NAME=value")]
    Line(usize),
}

fn parse(text: &[u8]) -> Result<Vec<(OsString, OsString)>, BadExports> {
    let lines = (1..).zip(text.split(|byte| *byte == b'\n'));
    let lines = lines.filter(|(_, line)| !matches!(line, [] | [b'\r']));
    lines.map(|(number, line)| parse_line(line).ok_or(BadExports::Line(number))).collect()
}

fn parse_line(line: &[u8]) -> Option<(OsString, OsString)> {
    let mut parts = line.splitn(2, |byte| *byte == b'=');
    let name = parts.next()?;
    let value = parts.next()?;
    let is_valid = !name.is_empty() && !name.contains(&b' ') && !line.contains(&0);
    is_valid.then(|| (os_string(name), os_string(value)))
}

#[cfg(unix)]
fn os_string(bytes: &[u8]) -> OsString {
    std::os::unix::ffi::OsStringExt::from_vec(bytes.into())
}

/// Lines end with CR LF here.
#[cfg(windows)]
fn os_string(bytes: &[u8]) -> OsString {
    String::from_utf8_lossy(bytes).trim_end_matches('\r').into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_value_is_the_rest_of_its_line() {
        let expected =
            [("A", "b = 'c'"), ("EMPTY", "")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!(parse(b"A=b = 'c'\n\nEMPTY=").unwrap(), expected);
    }

    #[test]
    fn anything_else_is_an_error_with_its_line() {
        for text in ["A=b\nwords", "A=b\n=c", "A=b\nexport B=c", "A=b\nB=\0"] {
            assert!(
                parse(text.as_bytes()).unwrap_err().to_string().starts_with("line 2 "),
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_give_usable_variables_or_an_error(text in prop::string::bytes_regex(r"(?-u)([Ab\xff]{0,2}=?[= \x00\rb]?\n?){0,4}").unwrap()) {
            for (name, value) in parse(&text).unwrap_or_default() {
                let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
                prop_assert!(!name.is_empty() && !name.contains(['=', ' ', '\n', '\0']));
                prop_assert!(!value.contains(['\n', '\0']));
            }
        }
    }
}
