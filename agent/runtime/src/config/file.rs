//! A file of settings as text, however an editor saved it.

use std::path::Path;

use anyhow::{Result, anyhow, bail};

use crate::{
    platform::read_small_file,
    text::{excerpt, printable},
};

/// Lines end in `\n`, and there is no byte order mark.
pub(super) struct File<'a> {
    pub(super) path: &'a Path,
    pub(super) text: String,
}

impl<'a> File<'a> {
    pub(super) fn read(path: &'a Path) -> Result<Self> {
        let bytes = read_small_file(path)?;
        let text = decode(&bytes).map_err(|line| {
            anyhow!("{}: line {line} is not UTF-8; save the file as UTF-8", path.display())
        })?;
        Ok(Self { path, text })
    }

    /// How messages name a line.
    pub(super) fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.path.display())
    }

    /// The number of the line that has this byte.
    pub(super) fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    /// An error that quotes its line.
    pub(super) fn mistake(&self, line: usize, why: &str) -> anyhow::Error {
        let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim();
        let shown = printable(&excerpt(text, 200));
        let advice = match self.text.find('\u{a0}').map(|offset| self.line_at(offset)) {
            // It comes with text from web pages, and YAML stumbles only on the next line.
            Some(first) if (first..=first + 1).contains(&line) => {
                format!("; line {first} has a no-break space, so type its spaces again")
            }
            // In TOML and YAML alike, "C:\Users" is a bad escape.
            _ if text.contains('"') && text.contains('\\') => BACKSLASHES.into(),
            _ => String::new(),
        };
        anyhow!("{}: {why} in `{shown}`{advice}", self.place(line))
    }
}

pub(super) const BACKSLASHES: &str =
    r#"; between double quotes \ starts an escape, so write a Windows path as 'C:\dir'"#;

/// `"C:\temp"` is good TOML and good YAML, with a tab in it.
pub(super) fn refuse_mangled_path(text: &str) -> Result<()> {
    match text.as_bytes() {
        [b'A'..=b'Z' | b'a'..=b'z', b':', 0..0x20, ..] => bail!("found {text:?}{BACKSLASHES}"),
        _ => Ok(()),
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, as Notepad and PowerShell write it. The error
/// is the number of the first line that is neither.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // UTF-16 without a byte order mark is valid UTF-8 that is full of NULs.
    let is_damage = |c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER;
    let damaged = text.lines().position(|line| line.contains(is_damage));
    damaged.map_or(Ok(text), |index| Err(index + 1))
}

#[cfg(test)]
impl File<'static> {
    pub(super) fn of(name: &'static str, text: &str) -> Self {
        Self { path: Path::new(name), text: text.into() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_encodings_are_refused_with_their_line() {
        let cases: [(&[u8], _); 3] = [(b"\n# caf\xe9", 2), (b"a\0=\0", 1), (b"\xff\xfe\0\xd8", 1)];
        for (bytes, line) in cases {
            assert_eq!(decode(bytes), Err(line));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_way_of_saving_gives_the_same_text(text in "[ -~é漢🎬\n]{0,40}") {
            let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let wide = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect();
            for bytes in [saved.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
                prop_assert_eq!(decode(&bytes), Ok(text.clone()));
            }
        }

        #[test]
        fn any_bytes_give_text_or_a_line(mark in 0..3_usize, rest: Vec<u8>) {
            let bytes = [[&b""[..], b"\xff\xfe", b"\xfe\xff"][mark], &rest].concat();
            match decode(&bytes) {
                Ok(text) => prop_assert!(!text.contains(['\0', '\r'])),
                Err(line) => prop_assert!((1..=bytes.len()).contains(&line)),
            }
        }
    }
}
