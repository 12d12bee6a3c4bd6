//! Readers of single values. Each error says what would have been right.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use framewarden_supervisor::{Bytes, Rlimit};

use crate::model::memory::Headroom;
pub use crate::text::word;

/// `512M`, `16 GiB`, `1.5g`. Every unit is a power of 1024, as memory always is.
pub fn size(text: &str) -> Result<Bytes, &'static str> {
    let size = Some(any_size(text)?).filter(|size| *size >= Bytes::from_mib(1));
    size.ok_or("nothing runs in less than 1M")
}

fn any_size(text: &str) -> Result<Bytes, &'static str> {
    let text = text.trim();
    let has_unit = text.ends_with(char::is_alphabetic);
    match parse_size::Config::new().with_binary().parse_size(text).map(Bytes) {
        Ok(_) if !has_unit => Err("a size needs a unit, as in 512M or 16G"),
        Ok(size) if size <= Bytes(1 << 50) => Ok(size),
        Ok(_) | Err(parse_size::Error::PosOverflow) => Err("no host has more than 1024T"),
        Err(_) => Err("expected a size such as 512M or 16G"),
    }
}

/// A size, or `off`.
pub fn limit(text: &str) -> Result<Option<Bytes>, &'static str> {
    if ["off", "0"].contains(&&*text.trim().to_lowercase()) {
        Ok(None)
    } else {
        any_size(text).map(|size| Some(size).filter(|size| size.0 > 0))
    }
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(name, value)| (name.trim(), value));
    let parts = parts.filter(|(name, _)| !name.is_empty() && !text.contains('\0'));
    parts.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

/// `0`, `500ms`, `5s`, `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    // In lower case, "5M" is the five minutes that was meant, and not five months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(time) if time > YEAR => Err("that is more than a year"),
        Ok(time) => Ok(time),
        Err(_) => Err("expected a time with its unit, such as 500ms, 5s or 2h"),
    }
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|time| time.as_millis() >= 10).ok_or("the least is 10ms")
}

pub fn percent(text: &str) -> Result<u8, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number| (1..=100).contains(number))
        .ok_or("expected a whole percentage from 1% to 100%")
}

pub fn headroom(text: &str) -> Result<Headroom, &'static str> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("auto") => Ok(Headroom::Auto),
        text if text.ends_with('%') => percent(text).map(Headroom::Percent),
        text => size(text).map(Headroom::Fixed),
    }
}

pub fn umask(text: &str) -> Result<u32, &'static str> {
    let mask = u32::from_str_radix(text.trim(), 8).ok().filter(|mask| *mask <= 0o077);
    mask.ok_or("expected an octal mask from 000 to 077, such as 022")
}

/// `nofile=500000`, `stack=64M`, `core=unlimited`. The names are those of `limits.conf`.
pub fn ulimit(text: &str) -> Result<(Rlimit, u64), &'static str> {
    let text = text.to_lowercase();
    let (name, value) = text.split_once('=').ok_or("expected NAME=LIMIT, such as stack=64M")?;
    let limit = match name.trim() {
        "core" => Rlimit::Core,
        "fsize" => Rlimit::FileSize,
        "memlock" => Rlimit::LockedMemory,
        "nofile" => Rlimit::OpenFiles,
        "nproc" => Rlimit::Tasks,
        "stack" => Rlimit::Stack,
        _ => return Err("the limits are core, fsize, memlock, nofile, nproc and stack"),
    };
    let value = match (limit, value.trim()) {
        (_, "unlimited") => u64::MAX,
        (_, "0") => 0,
        (Rlimit::OpenFiles | Rlimit::Tasks, count) => {
            count.parse().map_err(|_| "expected a whole number, or unlimited")?
        }
        (_, size) => any_size(size)?.0,
    };
    Ok((limit, value))
}

pub fn tenant(text: &str) -> Result<String, &'static str> {
    let name = Some(word(text)?).filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()));
    name.ok_or("a tenant's name has only ASCII letters, digits and signs")
}

/// Names with commas between. Cuebot compares each exactly, so spaces around one are dropped.
pub fn names(text: &str) -> Result<String, &'static str> {
    let names: Vec<_> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    let names =
        Some(names.join(",")).filter(|all| !all.is_empty() && !all.contains(char::is_control));
    names.ok_or("expected names with commas between, such as rocky9,rhel9")
}

pub fn log_level(text: &str) -> Result<tracing::Level, &'static str> {
    text.trim().parse().map_err(|_| "expected error, warn, info or debug")
}

/// A path with its leading `~` filled in. A variable in its place would become a folder's name.
pub fn in_home(path: &Path) -> anyhow::Result<PathBuf> {
    let shown = path.display();
    if let Ok(rest) = path.strip_prefix("~") {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home =
            home.with_context(|| format!("there is no home for {shown}; write it in full"))?;
        return Ok(home.iter().chain(rest).collect());
    }
    let has_variable = path.iter().any(|part| of_variable(&part.to_string_lossy()).is_some());
    anyhow::ensure!(
        !has_variable && !path.to_string_lossy().starts_with(['~', '$', '%']),
        "only ~/ is filled in, and so {shown} would be a folder's name; write the path in full"
    );
    Ok(path.into())
}

/// What a shell would put for `$NAME` or `${NAME}`, if that is set.
pub fn of_variable(word: &str) -> Option<String> {
    std::env::var(word.strip_prefix('$')?.trim_matches(['{', '}'])).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["16G", "16g", " 16 GiB ", "16GB", "16384M", "0.015625T"] {
            assert_eq!(size(text), Ok(Bytes(16 << 30)), "{text}");
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for text in ["", "512", "0G", "-1G", "16Q", "G", "1,5G", "10K", "99999999999T", "2P"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_need_a_unit_unless_zero() {
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert_eq!(duration("5M"), Ok(Duration::from_secs(300)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(duration("5").is_err() && duration("-5s").is_err() && interval("0s").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_size_is_the_same_in_any_spelling(mib in 1..1_u64 << 30, unit in " ?[mM]([iI]?[bB])? ?") {
            prop_assert_eq!(size(&format!("{mib}{unit}")), Ok(Bytes::from_mib(mib)));
            prop_assert_eq!(limit(&format!("{}B", mib << 20)), Ok(Some(Bytes::from_mib(mib))));
        }

        #[test]
        fn a_time_reads_back(millis in 0..30_000_000_000_u64) {
            let time = Duration::from_millis(millis);
            prop_assert_eq!(duration(&humantime::format_duration(time).to_string()), Ok(time));
        }

        #[test]
        fn any_text_gives_a_value_in_range_or_an_error(
            text in "[ +-]?([0-9]{1,3}|[0-9]{18,22})?([.,e=][0-9]{0,20})?(%|[kKGTsdy]|ms|é| ?GiB|\0)?",
        ) {
            prop_assert!(size(&text).ok().is_none_or(|size| (1 << 20..=1 << 50).contains(&size.0)));
            prop_assert_ne!(limit(&text), Ok(Some(Bytes::ZERO)));
            prop_assert!(interval(&text).ok().is_none_or(|time| time.as_millis() >= 10));
            prop_assert!(percent(&text).ok().is_none_or(|share| (1..=100).contains(&share)));
            prop_assert_eq!(headroom(&text).is_ok(), size(&text).is_ok() || text.ends_with('%') && percent(&text).is_ok());
            prop_assert!(umask(&text).ok().is_none_or(|mask| mask <= 0o77));
            prop_assert!(assignment(&text).ok().is_none_or(|(name, _)| !name.is_empty()));
            for read in [word, names] {
                prop_assert!(read(&text).ok().is_none_or(|once| read(&once) == Ok(once.clone())));
            }
        }
    }
}
