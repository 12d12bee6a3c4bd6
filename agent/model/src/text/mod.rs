//! Wording for people.

mod escapes;

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Local};
pub use escapes::{PrintableLog, printable, printable_json};

use crate::units::{Cores, epoch_millis};

/// At most `limit` bytes of `text`, marked if that is not all.
pub fn excerpt(text: &str, limit: usize) -> String {
    match text.split_at(text.floor_char_boundary(limit)) {
        (whole, "") => whole.into(),
        (start, _) => format!("{start}…"),
    }
}

/// Parses a value that must be one word, and trims it.
pub fn word(text: &str) -> Result<String, &'static str> {
    let word = text.trim();
    let is_word = !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || c.is_control());
    is_word.then(|| word.into()).ok_or("expected one word")
}

/// `0.4s`, `59.0s`, `1m05s`, `7h30m`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// [`duration`] for a number from the wire.
pub fn seconds(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn local_time(time: SystemTime, format: &str) -> String {
    let time = DateTime::from_timestamp_millis(epoch_millis(time));
    time.unwrap_or_default().with_timezone(&Local).format(format).to_string()
}

/// `1 frame`, `2 frames`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `1 core`, `0.5 cores`.
pub fn cores(cores: Cores) -> String {
    format!("{cores} core{}", if cores == Cores::whole(1) { "" } else { "s" })
}

/// `0-3,8`, as the kernel lists CPUs.
pub fn ranges(numbers: &[u32]) -> String {
    let mut numbers = numbers.to_vec();
    numbers.sort_unstable();
    let runs = numbers.chunk_by(|a, b| b - a <= 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Words as they would be typed into a shell.
pub fn command_line(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// `3%`, and `<1%` for a share that is not quite nothing.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_cuts_between_characters() {
        assert_eq!([excerpt("aéb", 2), excerpt("aéb", 4)], ["a…", "aéb"]);
    }

    #[test]
    fn neighbouring_numbers_make_a_range() {
        assert_eq!([ranges(&[8, 0, 1, 2, 11, 10]), ranges(&[])], ["0-2,8,10-11", ""]);
    }

    #[test]
    fn durations_keep_two_units() {
        let shown = [0.42, 65.0, 27_000.0, f64::NAN].map(seconds);
        assert_eq!(shown, ["0.4s", "1m05s", "7h30m", "0.0s"]);
    }
}
