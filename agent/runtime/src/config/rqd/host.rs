//! What RQD's defaults and overrides depend on.

use std::{collections::BTreeSet, fs};

use sysinfo::{CpuRefreshKind, RefreshKind, System};

pub(super) struct Host {
    pub(super) is_windows: bool,
    pub(super) is_root: bool,
    pub(super) kernel_release: Option<String>,
    /// RQD counts the whole machine's CPUs, whatever cpuset it is in.
    pub(super) sockets: usize,
    pub(super) cores: usize,
    pub(super) threads: usize,
}

impl Host {
    pub(super) fn survey(is_root: bool) -> Self {
        let cpus = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let threads = System::new_with_specifics(cpus).map_or(1, |system| system.cpus().len());
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let sockets: BTreeSet<_> =
            cpuinfo.lines().filter(|line| line.starts_with("physical id")).collect();
        Self {
            is_windows: cfg!(windows),
            is_root,
            kernel_release: System::kernel_version().ok(),
            sockets: sockets.len().max(1),
            cores: System::physical_core_count().unwrap_or(threads).max(1),
            threads,
        }
    }

    pub(super) fn threads_per_core(&self) -> usize {
        (self.threads / self.cores).max(1)
    }
}
