//! NVIDIA's driver, through a library that is loaded at run time. Any call here may hang.

use std::collections::HashMap;

use framewarden_supervisor::Bytes;
use nvml_wrapper::{Device, Nvml, enums::device::UsedGpuMemory, error::NvmlError};

use crate::frames::Gpu;

pub(crate) struct Driver {
    nvml: Nvml,
    /// As found at the start. One that fails later stays, with no memory free.
    gpus: Vec<Gpu>,
    can_list_processes: bool,
}

#[derive(Default)]
pub(crate) struct GpuReading {
    pub(crate) gpus: Vec<Gpu>,
    /// By pid, over all of the GPUs.
    pub(crate) used: HashMap<u32, Bytes>,
}

impl Driver {
    /// Finds the first `most` GPUs. `None` if there are none.
    pub(crate) fn load(most: u32) -> Option<Self> {
        let (count, nvml) = match Nvml::init().and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
            Ok(loaded) => loaded,
            Err(error @ (NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded)) => {
                tracing::debug!("no NVIDIA driver: {error}");
                return None;
            }
            Err(error) => {
                tracing::warn!(
                    "NVML shows no GPUs: {error}; restart the agent once `nvidia-smi` works"
                );
                return None;
            }
        };
        let usable = (0..count).filter_map(|index| {
            let found = identify(&nvml, index);
            found.inspect_err(|error| tracing::warn!("leaving out GPU {index}: {error}")).ok()
        });
        let gpus: Vec<_> = usable.take(most as usize).collect();
        let can_list_processes = !nvml.sys_driver_version().is_ok_and(|it| overruns_lists(&it));
        (!gpus.is_empty()).then_some(Self { nvml, gpus, can_list_processes })
    }

    pub(crate) fn read(&self) -> GpuReading {
        let mut reading = GpuReading { gpus: self.gpus.clone(), ..GpuReading::default() };
        for gpu in &mut reading.gpus {
            let Ok(device) = self.nvml.device_by_index(gpu.index) else { continue };
            gpu.free_memory = Bytes(device.memory_info().map_or(0, |memory| memory.free));
            if !self.can_list_processes {
                continue;
            }
            for (pid, used) in users(&device) {
                let sum = reading.used.entry(pid).or_default();
                *sum = *sum + used;
            }
        }
        reading
    }
}

fn identify(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let device = nvml.device_by_index(index)?;
    Ok(Gpu {
        index,
        uuid: device.uuid()?,
        name: device.name().unwrap_or_default(),
        total_memory: Bytes(device.memory_info().map_or(0, |memory| memory.total)),
        free_memory: Bytes::ZERO,
    })
}

/// These drivers write larger entries than the function's version promises, past the end of a long
/// list: <https://github.com/XuehaiPan/nvitop/pull/89>.
fn overruns_lists(version: &str) -> bool {
    let minor = version.strip_prefix("535.").and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.is_some_and(|minor: u32| minor < 98)
}

/// A process that both computes and draws is in both lists, with all of its memory in each.
fn users(device: &Device<'_>) -> HashMap<u32, Bytes> {
    let lists = [device.running_graphics_processes(), device.running_compute_processes()];
    let processes = lists.into_iter().flatten().flatten();
    processes
        .filter_map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some((process.pid, Bytes(bytes))),
            UsedGpuMemory::Unavailable => None,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_early_535_drivers_are_not_asked_for_processes() {
        assert_eq!(["535.43.02", "535.86.05"].map(overruns_lists), [true; 2]);
        assert_eq!(
            ["530.41.03", "535.98", "535.154.05", "535.", ""].map(overruns_lists),
            [false; 5]
        );
    }
}
