//! The INI of Python's `configparser`, which has bare keys and values that go on over indented
//! lines. Quotes around a value and a comment after it are dropped, as their writer meant.

use anyhow::Result;

use super::translation::Entry;
use crate::{config::file::File, text::printable};

/// A bare key has no values.
pub(super) fn read(file: &File<'_>) -> Result<Vec<Entry>> {
    let mut entries = Vec::<Entry>::new();
    let mut section = None;
    // The indent of the key whose value the next line may continue.
    let mut open_indent = None;
    for (number, whole) in (1..).zip(file.text.lines()) {
        let line = without_comment(whole).trim();
        let indent = whole.len() - whole.trim_start().len();
        if line.is_empty() {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            let name = header.strip_suffix(']').map(str::trim);
            section = Some(name.ok_or_else(|| file.mistake(number, "expected [section]"))?);
            open_indent = None;
            continue;
        }
        // An indented line that sets a key of its own is a stray indent, not a continuation.
        if open_indent.is_some_and(|open| indent > open)
            && !line.contains('=')
            && !line.contains(": ")
            && let Some(value) = entries.last_mut().and_then(|entry| entry.values.last_mut())
        {
            value.extend([" ", line]);
            continue;
        }
        let (name, value) = match line.split_once(['=', ':']) {
            Some((name, value)) => (name.trim_end(), Some(unquoted(value.trim_start()))),
            None => (line, None),
        };
        if name.is_empty() || name.contains(char::is_whitespace) {
            return Err(file.mistake(number, "expected KEY = value"));
        }
        let section = section.ok_or_else(|| file.mistake(number, "expected [Override] first"))?;
        open_indent = value.map(|_| indent);
        entries.push(Entry {
            key: format!("{section}.{name}"),
            values: value.into_iter().map(String::from).collect(),
            origin: format!("{}: {}", file.place(number), printable(name)),
        });
    }
    Ok(entries)
}

fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices(['#', ';']).map(|(at, _)| line.split_at(at).0);
    starts.find(|start| start.is_empty() || start.ends_with(char::is_whitespace)).unwrap_or(line)
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Result<Vec<String>> {
        let pair = |entry: Entry| [vec![entry.key], entry.values].concat().join("=");
        Ok(read(&File::of("a.conf", text))?.into_iter().map(pair).collect())
    }

    #[test]
    fn every_form_of_line_is_read() {
        let text =
            "; note\n[A] # note\nx: C:\\tmp#1\ny = one ; note\n  two:1\n\n  z='q'\n[B]\nP\n Q";
        assert_eq!(pairs(text).unwrap(), [r"A.x=C:\tmp#1", "A.y=one two:1", "A.z=q", "B.P", "B.Q"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn spacing_changes_nothing(
            lines in prop::collection::vec(("[A-Z_]{1,5}", r"[a-z:\\/=]{0,6}", "[ \t]{0,2}"), 0..5),
        ) {
            let text = lines.iter().map(|(key, value, gap)| format!("{gap}{key}{gap}={gap}{value}{gap}\n"));
            let expected: Vec<_> = lines.iter().map(|(key, value, _)| format!("S.{key}={value}")).collect();
            prop_assert_eq!(pairs(&format!("[S]\n{}", text.collect::<String>())).unwrap(), expected);
        }
    }
}
