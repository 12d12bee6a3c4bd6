//! Which cores and GPUs are a frame's own, where the ledger only counts them.

use std::collections::BTreeSet;

use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    /// NVML's, which `nvidia-smi` shows.
    pub index: u32,
    pub uuid: String,
    /// The number in the name of its `/dev/nvidiaN`, which only Linux has.
    pub minor: Option<u32>,
    pub name: String,
    pub total_memory: Bytes,
    pub free_memory: Bytes,
    /// Why it is withdrawn, while it is.
    pub fault: Option<&'static str>,
}

/// A release gives back from the end of each list. It is stored in the state directory, so a field
/// is never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    /// The logical CPUs of each physical core. Empty if the frame is not pinned.
    pub cores: Vec<Vec<u32>>,
    /// Otherwise those of its processor group, on a Windows that keeps a process to one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub group: Vec<u32>,
    /// By index. One appears twice only where more GPUs are on offer than there are.
    pub gpus: Vec<u32>,
}

impl Assignment {
    /// In ascending order.
    pub fn cpus(&self) -> Vec<u32> {
        let mut cpus = self.cores.concat();
        cpus.sort_unstable();
        cpus
    }

    /// Each GPU once, in order. CUDA sees nothing at all if a device is named twice.
    pub fn distinct_gpus(&self) -> Vec<u32> {
        let mut seen = BTreeSet::new();
        self.gpus.iter().copied().filter(|index| seen.insert(*index)).collect()
    }
}

/// What a frame can ask to be told of its assignment, in a variable of its scheduler's choosing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Assigned {
    Threads,
    HasSmt,
    GpuIndices,
}

impl Assigned {
    pub const ALL: [Self; 3] = [Self::Threads, Self::HasSmt, Self::GpuIndices];

    /// `None` where there is nothing to say. `requested` is the variable's value so far.
    pub fn value(
        self,
        assignment: &Assignment,
        requested: Option<&str>,
        has_smt: bool,
    ) -> Option<String> {
        let cpus = assignment.cpus().len();
        match self {
            Self::Threads => {
                let requested = requested.and_then(|threads| threads.parse().ok()).unwrap_or(0);
                (cpus > 0).then(|| cpus.max(requested).to_string())
            }
            Self::HasSmt => (cpus > 0).then(|| if has_smt { "True" } else { "False" }.into()),
            Self::GpuIndices => {
                // The frame is shown only its own GPUs, and CUDA numbers those from 0.
                let count = assignment.distinct_gpus().len();
                let gpus: Vec<_> = (0..count).map(|number| number.to_string()).collect();
                (!gpus.is_empty()).then(|| gpus.join(","))
            }
        }
    }
}
