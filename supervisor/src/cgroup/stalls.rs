//! Pressure stall information, which every cgroup of the unified hierarchy has if it is switched on.

use std::{path::Path, time::Duration};

use crate::{Waits, kernel_file::KernelFile};

pub(crate) fn waits(dir: &Path) -> Option<Waits> {
    let total = |file| total(&KernelFile::read(dir.join(file))?);
    Some(Waits {
        cpu: total("cpu.pressure")?,
        io: total("io.pressure")?,
        memory: total("memory.pressure")?,
    })
}

/// For how long at least one task has waited. That is the first line, `some`.
pub(crate) fn total(counters: &KernelFile) -> Option<Duration> {
    let micros = counters.words().find_map(|word| word.strip_prefix("total="))?;
    micros.parse().ok().map(Duration::from_micros)
}
