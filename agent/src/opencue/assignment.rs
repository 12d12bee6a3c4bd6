//! Telling a frame which CPUs and GPUs are its own.

use std::collections::BTreeSet;

use framewarden_supervisor::{Spec, host::topology::Topology};

use crate::frames::{Assignment, Gpu};

const THREADS: &str = "CUE_THREADS";

pub(crate) fn is_threadable(spec: &Spec) -> bool {
    spec.env.get("CUE_THREADABLE").is_some_and(|value| value == "1")
}

/// Overrides what the request said, since only this host knows.
pub(crate) fn apply(spec: &mut Spec, assignment: &Assignment, topology: &Topology, gpus: &[Gpu]) {
    spec.cpus = assignment.cpus();
    let asked = spec.env.get(THREADS).and_then(|threads| threads.parse().ok()).unwrap_or(0);
    let mut set = |name: &str, value: String| spec.env.insert(name.into(), value);
    if !spec.cpus.is_empty() {
        set(THREADS, spec.cpus.len().max(asked).to_string());
        set("CUE_HT", if topology.threads_per_core() > 1.0 { "True" } else { "False" }.into());
    }

    // CUDA sees nothing at all if a device is named twice.
    let mut named = BTreeSet::new();
    let own: Vec<_> = assignment.gpus.iter().filter(|index| named.insert(**index)).collect();
    if own.is_empty() {
        return;
    }
    let indices = own.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let uuid = |index: &u32| Some(&*gpus.iter().find(|gpu| gpu.index == *index)?.uuid);
    // CUDA numbers the fastest device first, so its indices are not NVML's.
    match own.into_iter().map(uuid).collect::<Option<Vec<_>>>() {
        Some(uuids) => set("CUDA_VISIBLE_DEVICES", uuids.join(",")),
        None => {
            set("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into());
            set("CUDA_VISIBLE_DEVICES", indices.clone())
        }
    };
    set("CUE_GPU_CORES", indices);
}
