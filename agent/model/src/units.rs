//! Units, and the conversions that the wire formats need.

use std::{
    fmt, ops,
    str::FromStr,
    time::{Duration, SystemTime},
};

use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};

/// A share of the host's CPUs, kept in hundredths of a core. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cores(u32);

impl Cores {
    pub const ZERO: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);
    /// The largest number that is read.
    pub const MAX: f64 = 1e6;

    pub fn whole(cores: usize) -> Self {
        Self(u32::try_from(cores).unwrap_or(u32::MAX).saturating_mul(100))
    }

    /// `None` for a negative number.
    pub fn from_hundredths(hundredths: i32) -> Option<Self> {
        hundredths.try_into().ok().map(Self)
    }

    pub fn hundredths(self) -> i32 {
        self.0.try_into().unwrap_or(i32::MAX)
    }

    /// `None` for a share that has a fraction.
    pub fn as_whole(self) -> Option<usize> {
        self.0.is_multiple_of(100).then_some((self.0 / 100) as usize)
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / 100.0
    }

    /// To the nearest hundredth. `None` for what is no possible number of cores.
    pub fn from_f64(cores: f64) -> Option<Self> {
        #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "range checked")]
        (0.0..=Self::MAX).contains(&cores).then(|| Self((cores * 100.0).round() as u32))
    }
}

impl FromStr for Cores {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cores = text.trim().parse().ok().and_then(Self::from_f64);
        let cores = cores.filter(|cores| *cores > Self::ZERO);
        cores.ok_or("expected a number of cores from 0.01 to 1000000, such as 8 or 0.5")
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

impl ops::Add for Cores {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Cores {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// Memory as OpenCue counts it.
pub fn signed_kib(bytes: Bytes) -> i64 {
    bytes.kib().cast_signed()
}

/// Zero or less means none.
pub fn positive_kib(kib: i64) -> Option<Bytes> {
    (kib > 0).then(|| Bytes::from_kib(kib.unsigned_abs()))
}

/// Zero for none.
pub fn millis(time: Option<Duration>) -> u64 {
    time.map_or(0, |time| time.as_millis().try_into().unwrap_or(u64::MAX))
}

/// Zero for no time at all.
pub fn epoch_millis(time: impl Into<Option<SystemTime>>) -> i64 {
    let since = time.into().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}

pub fn from_epoch_millis(millis: i64) -> Option<SystemTime> {
    let since = Duration::from_millis(millis.try_into().ok().filter(|millis| *millis > 0)?);
    SystemTime::UNIX_EPOCH.checked_add(since)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn cores_are_read_to_the_hundredth() {
        let read = |text: &str| text.parse::<Cores>().ok().map(Cores::hundredths);
        assert_eq!(["8", " 0.5", "0.29"].map(read), [Some(800), Some(50), Some(29)]);
        assert_eq!(["0", "-1", "0.001", "NaN", "inf", "1e9", "two"].map(read), [None; 7]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn cores_read_back_or_are_refused(text in "[ +-]?[0-9]{0,8}(\\.[0-9]{0,4})?(e-?[0-9]{1,3}|é)?") {
            if let Ok(cores) = text.parse::<Cores>() {
                prop_assert!((1..=100_000_000).contains(&cores.hundredths()));
                prop_assert_eq!(cores.to_string().parse(), Ok(cores));
            }
        }
    }
}
