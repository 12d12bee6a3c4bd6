//! What the agent knows of the machine that it runs on.

mod nvml;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::{
    Bytes,
    host::{DiskSpace, Memory, MemoryGauge, topology::Topology},
};
pub(crate) use nvml::{Driver, GpuReading};
use sysinfo::System;
use tokio::sync::watch;

use crate::{config::Settings, units::Cores};

pub(crate) struct Machine {
    /// What is on offer, which may be more or less than there is.
    pub(crate) cores: Cores,
    pub(crate) boot_time: u64,
    pub(crate) scratch_dir: PathBuf,
    pub(crate) topology: Topology,
    memory_budget: Option<Bytes>,
    gauge: MemoryGauge,
    scratch_space: Arc<watch::Sender<DiskSpace>>,
}

impl Machine {
    pub(crate) fn survey(
        settings: &Settings,
        anchor: Option<u32>,
        gauge: MemoryGauge,
    ) -> Result<Self> {
        let topology = Topology::read(anchor);

        let usual = if cfg!(unix) && Path::new("/mcp").is_dir() {
            "/mcp".into()
        } else {
            std::env::temp_dir()
        };
        let scratch_dir =
            std::path::absolute(settings.frames.scratch_dir.as_ref().unwrap_or(&usual))?;
        let unusable =
            || format!("cannot use {} (choose another scratch-dir)", scratch_dir.display());
        let space = DiskSpace::at(&scratch_dir).with_context(unusable)?;
        ensure!(scratch_dir.is_dir(), "{}: it is not a directory", unusable());

        let scratch_space = Arc::new(watch::Sender::new(space));
        let (dir, reading) = (scratch_dir.clone(), Arc::downgrade(&scratch_space));
        thread::Builder::new().spawn(move || probe_space(&dir, &reading))?;

        Ok(Self {
            cores: settings.cores.unwrap_or(Cores::whole(topology.capacity())),
            boot_time: System::boot_time().unwrap_or(0),
            scratch_dir,
            topology,
            memory_budget: settings.memory,
            gauge,
            scratch_space,
        })
    }

    /// The host's memory, of which frames may have no more than `--memory`.
    pub(crate) fn memory(&self, used_by_frames: Bytes) -> Memory {
        let mut memory = self.gauge.read();
        if let Some(budget) = self.memory_budget {
            memory.total = memory.total.min(budget);
            memory.available = memory.available.min(budget - used_by_frames);
        }
        memory
    }

    /// The one-minute load, in physical cores.
    pub(crate) fn load(&self) -> Cores {
        let load = System::load_average().map_or(0.0, |load| load.one);
        Cores::from_f64(load / self.topology.threads_per_core()).unwrap_or_default()
    }

    /// The last reading. A thread of its own takes them, because the directory's mount may hang.
    pub(crate) fn scratch_space(&self) -> DiskSpace {
        *self.scratch_space.borrow()
    }
}

fn probe_space(dir: &Path, reading: &Weak<watch::Sender<DiskSpace>>) {
    while let Some(reading) = reading.upgrade() {
        // No space at all is what makes Cuebot rest a host whose scratch disk has gone.
        reading.send_replace(DiskSpace::at(dir).unwrap_or_default());
        drop(reading);
        thread::sleep(Duration::from_secs(5));
    }
}

/// Raises the limit on open files as far as it goes, and returns it.
pub(crate) fn claim_descriptors() -> usize {
    #[cfg(unix)]
    if let Some(limit) = framewarden_supervisor::host::descriptors::raise_limit()
        .and_then(|limit| limit.try_into().ok())
    {
        return limit;
    }
    usize::MAX
}
