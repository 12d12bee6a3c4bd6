//! Making other people's text safe for a terminal, by spelling out whatever could drive one.

use std::mem;

/// Every escape sequence starts with a C0 or C1 control. The rest break or reorder a line.
fn is_hazard(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}')
}

fn spell(c: char, shown: &mut String) {
    if is_hazard(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
}

/// Text from a frame or a caller, on one line and unable to drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| spell(c, &mut shown));
    shown
}

/// The same value, with the hazards escaped that JSON allows in a string.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        match is_hazard(c) && c != '\n' {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

/// [`printable`] for a log: it keeps lines and tabs, and takes any bytes, cut anywhere.
#[derive(Default)]
pub struct PrintableLog {
    /// What the next piece may turn into a character.
    undecided: Vec<u8>,
    is_after_return: bool,
}

impl PrintableLog {
    pub fn whole(bytes: &[u8]) -> String {
        let mut log = Self::default();
        log.push(bytes) + &log.finish()
    }

    pub fn push(&mut self, piece: &[u8]) -> String {
        let bytes = [&mem::take(&mut self.undecided), piece].concat();
        let mut shown = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            if !self.undecided.is_empty() {
                shown += &mem::take(self).finish();
            }
            self.push_text(chunk.valid(), &mut shown);
            self.undecided = chunk.invalid().into();
        }
        shown
    }

    fn push_text(&mut self, mut text: &str, shown: &mut String) {
        while let Some(c) = text.chars().next() {
            // Nearly all of a log is such runs.
            let plain = text.bytes().take_while(|byte| matches!(byte, b' '..=b'~')).count();
            let (first, rest) = text.split_at(plain.max(c.len_utf8()));
            match (c, self.is_after_return) {
                (' '..='~' | '\t', _) => shown.push_str(first),
                ('\n', true) => {}
                // A progress meter gets a line for each step, and so overwrites nothing.
                ('\n' | '\r', _) => shown.push('\n'),
                _ => spell(c, shown),
            }
            (text, self.is_after_return) = (rest, c == '\r');
        }
    }

    pub fn finish(self) -> String {
        self.undecided.escape_ascii().to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::*;

    fn hostile_pieces() -> impl Strategy<Value = Vec<u8>> {
        let piece = prop_oneof![
            hostile_text().prop_map(String::into_bytes),
            prop::collection::vec(any::<u8>(), 0..4),
        ];
        prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat())
    }

    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn a_log_keeps_its_lines_and_shows_its_stray_bytes() {
        let shown = PrintableLog::whole(b"a\tb\r\n1%\r2%\ncaf\xc3\xa9 \x9b\r\xff\n\xe2\x80");
        assert_eq!(shown, "a\tb\n1%\n2%\ncafé \\x9b\n\\xff\n\\xe2\\x80");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 512, ..seeded() })]

        #[test]
        fn no_text_survives_as_an_escape(text in hostile_text()) {
            prop_assert!(is_harmless(&printable(&text), ""));
        }

        #[test]
        fn json_is_harmless_and_means_the_same(text in hostile_text()) {
            let value = serde_json::json!({ "name": text });
            let shown = printable_json(&format!("{value:#}"));
            prop_assert!(is_harmless(&shown, "\n"));
            prop_assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
        }

        #[test]
        fn a_log_is_harmless_however_it_is_cut(bytes in hostile_pieces(), size in 1..5_usize) {
            let mut log = PrintableLog::default();
            let shown = bytes.chunks(size).map(|piece| log.push(piece)).collect::<String>();
            let shown = shown + &log.finish();
            prop_assert!(is_harmless(&shown, "\n\t"));
            prop_assert_eq!(shown, PrintableLog::whole(&bytes));
        }
    }
}
