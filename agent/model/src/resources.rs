//! Cores, GPUs and memory, as one amount.

use std::{fmt, ops};

use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};

use crate::{text, units::Cores};

/// What can be reserved. Arithmetic saturates in each part by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub cores: Cores,
    pub gpus: u32,
    pub memory: Bytes,
}

impl Resources {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn fits_in(self, room: Self) -> bool {
        (self - room).is_empty()
    }

    pub fn without_memory(self) -> Self {
        Self { memory: Bytes::ZERO, ..self }
    }
}

impl ops::Add for Resources {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let gpus = self.gpus.saturating_add(other.gpus);
        Self { cores: self.cores + other.cores, gpus, memory: self.memory + other.memory }
    }
}

impl ops::Sub for Resources {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        let gpus = self.gpus.saturating_sub(other.gpus);
        Self { cores: self.cores - other.cores, gpus, memory: self.memory - other.memory }
    }
}

#[cfg(test)]
impl std::iter::Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), ops::Add::add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.cores > Cores::ZERO).then(|| text::cores(self.cores)),
            (self.gpus > 0).then(|| text::count(self.gpus as usize, "GPU")),
            (self.memory > Bytes::ZERO).then(|| self.memory.to_string()),
        ];
        match &parts.into_iter().flatten().collect::<Vec<_>>()[..] {
            [] => f.write_str("nothing"),
            [only] => f.write_str(only),
            [first @ .., last] => write!(f, "{} and {last}", first.join(", ")),
        }
    }
}
