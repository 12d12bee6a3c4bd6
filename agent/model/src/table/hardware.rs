//! Which cores and GPUs are free, and what frames use of the GPUs.
//!
//! This is worked out from the frames when it is needed, so it cannot disagree with them.

use std::collections::{HashMap, HashSet};

use framewarden_supervisor::{AttemptId, Bytes};

use super::Table;
use crate::{Assignment, Attempt, Gpu, Phase};

impl Table {
    /// Housekeeping is not pinned, so it keeps no particular core from a frame.
    pub fn pinned_cpus(&self) -> HashSet<u32> {
        self.live().flat_map(Attempt::held_cpus).collect()
    }

    /// Where the frames' cores are, each as a logical CPU and so many cores in its processor group.
    pub fn placed_cores(&self) -> Vec<(u32, f64)> {
        let place = |frame: &Attempt| {
            let Assignment { cores, group, .. } = &frame.launch.assignment;
            let booked = frame.reservation().cores.as_f64();
            let cpus: Vec<_> = cores.iter().chain([group]).filter_map(|it| it.first()).collect();
            cpus.iter().map(|cpu| (**cpu, booked / cpus.len() as f64)).collect::<Vec<_>>()
        };
        self.live().flat_map(place).collect()
    }

    /// Gives `count` GPUs whenever the ledger can promise that many. Those that housekeeping still
    /// holds come last, since the frame will have to wait for them.
    pub fn choose_gpus(&self, count: u32) -> Vec<u32> {
        if count == 0 {
            return Vec::new();
        }
        let of_frames: Vec<_> = self.live().flat_map(Attempt::held_gpus).collect();
        let of_housekeeping = self.gpus_in_housekeeping();
        let unclaimed = || without(self.gpus_on_offer(), of_frames.clone());
        let mut chosen: Vec<_> =
            without(unclaimed(), of_housekeeping).take(count as usize).collect();
        chosen.extend(without(unclaimed(), chosen.clone()).take(count as usize - chosen.len()));
        chosen
    }

    /// Offers `count` GPUs, which go round `gpus`, less the turns of those that have a fault.
    pub fn offer_gpus(&mut self, count: u32, gpus: Vec<Gpu>) {
        let turns = gpus.iter().cycle().take(count as usize);
        let withdrawn: u32 = turns.map(|gpu| u32::from(gpu.fault.is_some())).sum();
        self.ledger.offer_gpus(count - withdrawn);
        self.most_gpus = Some(count);
        self.gpus = gpus;
    }

    /// Takes the memory that each process has on the GPUs, and returns the frames with a new peak.
    pub fn update_gpu_memory(&mut self, by_pid: &HashMap<u32, Bytes>) -> Vec<AttemptId> {
        let changed = self.live().filter_map(|frame| {
            let processes = frame.usage().processes.iter();
            let used = processes.filter_map(|process| by_pid.get(&process.pid)).copied().sum();
            (used != frame.gpu_memory).then_some((frame.id, used))
        });
        let mut peaked = Vec::new();
        for (id, used) in changed.collect::<Vec<_>>() {
            self.change(id, |frame| {
                frame.gpu_memory = used;
                if used > frame.note.peak_gpu_memory {
                    frame.note.peak_gpu_memory = used;
                    peaked.push(id);
                }
            });
        }
        peaked
    }

    pub(super) fn gpus_in_housekeeping(&self) -> Vec<u32> {
        if self.ledger.in_housekeeping().gpus == 0 {
            return Vec::new();
        }
        let cleaning = self.frames().filter(|frame| matches!(frame.phase, Phase::Housekeeping(_)));
        cleaning.flat_map(Attempt::held_gpus).collect()
    }

    /// An index for each GPU that the ledger counts. Without a driver they are simply numbered,
    /// and a count above the driver's goes round the real ones again.
    fn gpus_on_offer(&self) -> impl Iterator<Item = u32> {
        let mut real = self.gpus.iter().filter(|gpu| gpu.fault.is_none()).cycle();
        (0..self.ledger.total().gpus).map(move |place| real.next().map_or(place, |gpu| gpu.index))
    }
}

/// Each of `taken` cancels one of `all`.
fn without(all: impl Iterator<Item = u32>, mut taken: Vec<u32>) -> impl Iterator<Item = u32> {
    all.filter(move |index| {
        taken.iter().position(|other| other == index).map(|at| taken.swap_remove(at)).is_none()
    })
}
