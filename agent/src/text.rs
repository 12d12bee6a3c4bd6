//! Wording for people.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Local};

use crate::units::{Cores, epoch_millis};

/// Text from a frame or a caller, on one line and unable to drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// At most `limit` bytes of `text`, marked if that is not all.
pub(crate) fn excerpt(text: &str, limit: usize) -> String {
    match text.split_at(text.floor_char_boundary(limit)) {
        (whole, "") => whole.into(),
        (start, _) => format!("{start}…"),
    }
}

/// `0.4s`, `59.0s`, `1m05s`, `7h30m`.
pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// [`duration`] for a number from the wire.
pub(crate) fn seconds(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub(crate) fn local_time(time: SystemTime, format: &str) -> String {
    let time = DateTime::from_timestamp_millis(epoch_millis(time));
    time.unwrap_or_default().with_timezone(&Local).format(format).to_string()
}

/// `1 frame`, `2 frames`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `1 core`, `0.5 cores`.
pub(crate) fn cores(cores: Cores) -> String {
    format!("{cores} core{}", if cores == Cores::whole(1) { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}"), r"é\u{1b}[2J\n\u{9b}");
    }

    #[test]
    fn an_excerpt_cuts_between_characters() {
        assert_eq!([excerpt("aéb", 2), excerpt("aéb", 4)], ["a…", "aéb"]);
    }

    #[test]
    fn durations_keep_two_units() {
        let shown = [0.42, 65.0, 27_000.0, f64::NAN].map(seconds);
        assert_eq!(shown, ["0.4s", "1m05s", "7h30m", "0.0s"]);
    }
}
