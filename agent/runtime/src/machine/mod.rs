//! What the agent knows of the machine that it runs on.

mod nvml;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::{
    Bytes, Lane,
    host::{DiskSpace, MemoryGauge, checked, topology::Topology},
};
pub use nvml::{Driver, GpuReading};
use sysinfo::System;
use tokio::sync::watch;

use crate::{config::Settings, platform, units::Cores};

static SCRATCH: Lane = Lane::new(2);
/// How long the start waits for the scratch directory.
const SCRATCH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Machine {
    /// What is on offer, which may be more or less than there is.
    pub cores: Cores,
    pub boot_time: u64,
    pub scratch_dir: PathBuf,
    pub topology: Topology,
    /// How many processes and threads the host may have, if there is a limit.
    pub task_limit: Option<u32>,
    /// What the kernel's OOM killer measures processes against.
    pub oom_total: Bytes,
    /// What all frames together may have: the host's memory, within the `memory` setting.
    pub memory: Bytes,
    pub gauge: Arc<MemoryGauge>,
    scratch_space: Arc<watch::Sender<DiskSpace>>,
}

/// A folder below `/tmp` is gone after a boot. Like that, it is open to every user.
fn create_if_missing(dir: &Path) -> io::Result<()> {
    if dir.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(dir)?;
    #[cfg(unix)]
    fs::set_permissions(dir, std::os::unix::fs::PermissionsExt::from_mode(0o1777))?;
    tracing::info!("created {}, for frames to work in", dir.display());
    Ok(())
}

fn prepare_scratch(dir: &Path) -> Result<DiskSpace> {
    let unusable = || format!("cannot use {} (choose another scratch-dir)", dir.display());
    create_if_missing(dir).with_context(unusable)?;
    let space = DiskSpace::at(dir).with_context(unusable)?;
    ensure!(dir.is_dir(), "{}: it is not a directory", unusable());
    Ok(space)
}

impl Machine {
    pub async fn survey(
        settings: &Settings,
        anchor: Option<u32>,
        gauge: MemoryGauge,
    ) -> Result<Self> {
        let (topology, task_limit) =
            checked(|| (Topology::read(anchor), platform::task_limit(anchor)))?;
        let memory = gauge.read(Bytes::ZERO)?.memory.total;

        // If it hangs, frames are better off elsewhere.
        let has_mcp = SCRATCH.within(SCRATCH_TIMEOUT, || cfg!(unix) && Path::new("/mcp").is_dir());
        let usual = if settings.frames.scratch_dir.is_none() && has_mcp.await.unwrap_or(false) {
            "/mcp".into()
        } else {
            std::env::temp_dir()
        };
        let scratch_dir =
            std::path::absolute(settings.frames.scratch_dir.as_ref().unwrap_or(&usual))?;
        let dir = scratch_dir.clone();
        let space = SCRATCH.within(SCRATCH_TIMEOUT, move || prepare_scratch(&dir)).await;
        let space = space.unwrap_or_else(|_| {
            let dir = scratch_dir.display();
            tracing::warn!("{dir} does not answer; reporting no scratch space until it does");
            Ok(DiskSpace::default())
        })?;

        let scratch_space = Arc::new(watch::Sender::new(space));
        let (dir, reading) = (scratch_dir.clone(), Arc::downgrade(&scratch_space));
        thread::Builder::new().spawn(move || probe_space(&dir, &reading))?;

        Ok(Self {
            cores: settings.cores.unwrap_or(Cores::whole(topology.capacity())),
            boot_time: System::boot_time().unwrap_or(0),
            scratch_dir,
            topology,
            task_limit,
            oom_total: gauge.oom_total()?,
            memory: settings.memory.map_or(memory, |budget| budget.min(memory)),
            gauge: gauge.into(),
            scratch_space,
        })
    }

    /// The one-minute load, in physical cores.
    pub fn load(&self) -> Cores {
        let load = platform::load_average();
        Cores::from_f64(load / self.topology.threads_per_core()).unwrap_or_default()
    }

    /// The last reading. A thread of its own takes them, because the directory's mount may hang.
    pub fn scratch_space(&self) -> DiskSpace {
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
