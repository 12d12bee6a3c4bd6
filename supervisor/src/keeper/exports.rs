//! The variables that a prolog hands to the command.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Seek},
    os::unix::ffi::OsStrExt,
};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::spawn::inherited_path;

const VARIABLE: &str = "FRAMEWARDEN_EXPORTS";
const MOST_BYTES: u64 = 1 << 20;

/// A file in memory that the prolog inherits.
pub(super) struct Exports(File);

impl Exports {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(memfd_create("exports", MFdFlags::empty())?.into()))
    }

    /// Tells the prolog where to write.
    pub(super) fn variable(&self) -> (OsString, OsString) {
        (VARIABLE.into(), inherited_path(&self.0).into())
    }

    pub(super) fn read(mut self) -> Result<Vec<(OsString, OsString)>, String> {
        let mut text = Vec::new();
        let read =
            self.0.rewind().and_then(|()| self.0.take(MOST_BYTES + 1).read_to_end(&mut text));
        match read {
            Ok(length) if length as u64 > MOST_BYTES => Err(format!("{VARIABLE} holds over 1 MiB")),
            Ok(_) => parse(&text),
            Err(cause) => Err(format!("cannot read {VARIABLE}: {cause}")),
        }
    }
}

/// The error quotes nothing: status is public, and the line may hold a secret.
fn parse(text: &[u8]) -> Result<Vec<(OsString, OsString)>, String> {
    let lines = (1..).zip(text.split(|byte| *byte == b'\n')).filter(|(_, line)| !line.is_empty());
    let variables = lines.map(|(number, line)| {
        let parts = memchr::memchr(b'=', line).map(|at| line.split_at(at));
        match parts {
            Some((name, [_, value @ ..]))
                if !name.is_empty() && !name.contains(&b' ') && !line.contains(&0) =>
            {
                Ok((OsStr::from_bytes(name).into(), OsStr::from_bytes(value).into()))
            }
            _ => Err(format!("line {number} of {VARIABLE} is not NAME=value")),
        }
    });
    variables.collect()
}

#[cfg(test)]
mod tests {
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
            assert!(parse(text.as_bytes()).unwrap_err().starts_with("line 2 "), "{text}");
        }
    }
}
