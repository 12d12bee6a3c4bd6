//! Hours of the week, as in `Mon-Fri 08:00-19:00`.

use std::str::FromStr;

use chrono::{Datelike, NaiveDateTime, Timelike, Weekday};

const MINUTES_A_DAY: u32 = 24 * 60;

/// Periods with commas between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Hours(Vec<Period>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Period {
    /// The first and the last.
    days: (Weekday, Weekday),
    /// In minutes. An end that is not after its start is on the next day.
    start: u32,
    end: u32,
}

impl Hours {
    pub fn contains(&self, time: NaiveDateTime) -> bool {
        self.0.iter().any(|period| period.contains(time))
    }
}

impl Period {
    fn contains(self, time: NaiveDateTime) -> bool {
        let Self { days: (first, last), start, end } = self;
        let has = |day: Weekday| day.days_since(first) <= last.days_since(first);
        let (today, minute) = (time.weekday(), time.hour() * 60 + time.minute());
        if start < end {
            has(today) && (start..end).contains(&minute)
        } else {
            has(today) && minute >= start || has(today.pred()) && minute < end
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let times_at = text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len());
        let (days, times) = text.split_at(times_at);
        let day = |day: &str| day.trim().parse().ok();
        let days = match days.split_once('-') {
            Some((first, last)) => (day(first)?, day(last)?),
            None if days.trim().is_empty() && !times.is_empty() => (Weekday::Mon, Weekday::Sun),
            None => (day(days)?, day(days)?),
        };
        let (start, end) = if times.is_empty() { ("0", "24") } else { times.split_once('-')? };
        Some(Self {
            days,
            start: minutes(start).filter(|at| *at < MINUTES_A_DAY)?,
            end: minutes(end)?,
        })
    }
}

fn minutes(time: &str) -> Option<u32> {
    let (hour, minute) = time.split_once(':').unwrap_or((time, "0"));
    let [hour, minute] = [hour, minute].map(|part| part.trim().parse::<u8>().ok().map(u32::from));
    Some(hour? * 60 + minute.filter(|minute| *minute < 60)?).filter(|at| *at <= MINUTES_A_DAY)
}

impl FromStr for Hours {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = text.split(',').collect();
        let has_times = |part: &str| part.contains(|c: char| c.is_ascii_digit());
        let has_days = |part: &str| part.contains(char::is_alphabetic);
        // In `Mon,Wed 08:00-19:00` and `Mon 08:00-12:00,13:00-19:00`, is the first meant to carry over?
        let is_unclear = |[first, second]: &[&str; 2]| {
            has_days(first) && has_times(second) && has_times(first) != has_days(second)
        };
        if parts.array_windows().any(is_unclear) {
            return Err("a comma begins a new period, so give each its own days and hours, as in \
                        Mon 08:00-19:00,Wed 08:00-19:00 or Sat 00:00-24:00,Mon-Fri 08:00-19:00");
        }
        let periods = parts.into_iter().map(Period::parse).collect::<Option<_>>();
        periods
            .map(Self)
            .ok_or("expected days, hours or both, as in Sat, 22:00-06:00 or Mon-Fri 08:00-19:00")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_may_wrap_around_midnight_and_the_week() {
        // 2027-01-01 is a Friday.
        for (hours, inside, outside) in [
            ("Mon-Fri 08:00-19:00", ["01T08:00", "04T18:59"], ["01T19:00", "02T12:00"]),
            ("friday 22 - 6", ["01T22:00", "02T05:59"], ["01T05:00", "02T22:00"]),
            (" Sat-Mon", ["02T00:00", "04T23:59"], ["01T23:59", "05T00:00"]),
            ("Sat,Mon", ["02T00:00", "04T23:59"], ["03T12:00", "05T00:00"]),
            ("Fri 8-9, Sun 8-9", ["01T08:00", "03T08:00"], ["01T09:00", "02T08:00"]),
            ("9:30-24:00", ["03T09:30", "05T23:59"], ["03T09:29", "05T00:00"]),
        ] {
            let has = |time| {
                hours
                    .parse::<Hours>()
                    .unwrap()
                    .contains(format!("2027-01-{time}:00").parse().unwrap())
            };
            assert_eq!([inside.map(has), outside.map(has)], [[true; 2], [false; 2]], "{hours}");
        }
        for text in ["Mon,Wed 08:00-19:00", "Mon 8-12, 13-19"] {
            assert!(text.parse::<Hours>().unwrap_err().contains("a comma"), "{text}");
        }
        for text in ["", "Mon-", "8", "8-25", "8:60-9", "9am-5pm", "weekdays 8-9"] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
