//! NVIDIA's driver, through a library that is loaded at run time. Any call here may hang.

use std::collections::HashMap;

use framewarden_supervisor::Bytes;
use nvml_wrapper::{Device, Nvml, enums::device::UsedGpuMemory, error::NvmlError};

use crate::model::Gpu;

pub struct Driver {
    /// `None` while the devices are let go.
    nvml: Option<Nvml>,
    /// As found at the start. One that fails later stays, with no memory free.
    gpus: Vec<Gpu>,
    can_list_processes: bool,
}

#[derive(Default)]
pub struct GpuReading {
    pub gpus: Vec<Gpu>,
    /// By pid, over all of the GPUs.
    pub used: HashMap<u32, Bytes>,
}

impl Driver {
    /// Finds the first `most` GPUs. `None` if there are none.
    pub fn load(most: u32) -> Option<Self> {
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
            let found = identify(&nvml, index).or_else(|error| match fault(&error) {
                Some(_) => Ok(Gpu { index, ..Gpu::default() }),
                None => Err(error),
            });
            found.inspect_err(|error| tracing::warn!("leaving out GPU {index}: {error}")).ok()
        });
        let gpus: Vec<_> = usable.take(most as usize).collect();
        let can_list_processes = !nvml.sys_driver_version().is_ok_and(|it| overruns_lists(&it));
        (!gpus.is_empty()).then_some(Self { nvml: Some(nvml), gpus, can_list_processes })
    }

    /// Closes the devices until the next [`read`](Self::read). While NVML has them open, no GPU can
    /// be reset and no driver upgraded.
    pub fn release(&mut self) -> GpuReading {
        self.nvml = None;
        GpuReading { gpus: self.gpus.clone(), ..GpuReading::default() }
    }

    pub fn read(&mut self) -> GpuReading {
        if self.nvml.is_none() {
            self.nvml = Nvml::init().ok();
            // They may be other GPUs by now, or have other numbers.
            self.gpus.iter_mut().for_each(|gpu| gpu.uuid.clear());
        }
        let Some(nvml) = &self.nvml else {
            self.gpus.iter_mut().for_each(|gpu| gpu.fault = Some("NVML does not start"));
            return self.release();
        };
        let mut reading = GpuReading::default();
        for gpu in &mut self.gpus {
            let device = match refresh(nvml, gpu) {
                Ok(device) => device,
                Err(error) => {
                    gpu.free_memory = Bytes::ZERO;
                    gpu.fault = fault(&error).or(gpu.fault);
                    continue;
                }
            };
            if !self.can_list_processes {
                continue;
            }
            for (pid, used) in users(&device) {
                let sum = reading.used.entry(pid).or_default();
                *sum = *sum + used;
            }
        }
        // The driver has figures only for a GPU that Windows does not manage, as in TCC mode.
        #[cfg(windows)]
        for (pid, used) in framewarden_supervisor::host::gpu_memory_by_process().unwrap_or_default()
        {
            let most = reading.used.entry(pid).or_default();
            *most = used.max(*most);
        }
        GpuReading { gpus: self.gpus.clone(), ..reading }
    }
}

/// The errors that mean that no frame can use the GPU.
fn fault(error: &NvmlError) -> Option<&'static str> {
    match error {
        NvmlError::GpuLost => Some("NVML calls it lost"),
        NvmlError::ResetRequired => Some("NVML says that it needs a reset"),
        _ => None,
    }
}

fn refresh<'a>(nvml: &'a Nvml, gpu: &mut Gpu) -> Result<Device<'a>, NvmlError> {
    // It has been lost since NVML was started.
    if gpu.uuid.is_empty() {
        gpu.fault.get_or_insert("NVML cannot identify it");
        *gpu = identify(nvml, gpu.index)?;
    }
    let device = nvml.device_by_index(gpu.index)?;
    gpu.free_memory = match device.memory_info() {
        Err(error) if fault(&error).is_some() => return Err(error),
        memory => Bytes(memory.map_or(0, |memory| memory.free)),
    };
    gpu.fault = None;
    Ok(device)
}

fn identify(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let device = nvml.device_by_index(index)?;
    Ok(Gpu {
        index,
        uuid: device.uuid()?,
        minor: minor_number(&device),
        name: device.name().unwrap_or_default(),
        total_memory: Bytes(device.memory_info().map_or(0, |memory| memory.total)),
        free_memory: Bytes::ZERO,
        fault: None,
    })
}

#[cfg(unix)]
fn minor_number(device: &Device<'_>) -> Option<u32> {
    device.minor_number().ok()
}

#[cfg(windows)]
fn minor_number(_: &Device<'_>) -> Option<u32> {
    None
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
