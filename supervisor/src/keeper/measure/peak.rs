//! A tree's peak memory, spikes between samples included.
//!
//! The kernel keeps two high-water marks, and neither is the answer: a process's includes mapped
//! files, and a cgroup's includes page cache. Each is corrected by what the samples saw of those.
//! Something has to escape the samples in a different way to inflate each, so the lower is taken.

use crate::{Bytes, memory::MemoryCharge, process::ProcessMemory};

#[derive(Default)]
pub(super) struct Peak {
    estimate: Bytes,
    /// The highest mark of any one process, and the most that any had mapped.
    process_mark: Bytes,
    mapped_files: Bytes,
    /// The cgroup's mark less its page cache, at its highest.
    ceiling: Option<Bytes>,
    page_cache: Bytes,
}

impl Peak {
    pub(super) fn observe(
        &mut self,
        rss: Bytes,
        charged: Option<MemoryCharge>,
        processes: impl IntoIterator<Item = ProcessMemory>,
        largest_reaped: Bytes,
    ) {
        self.process_mark = self.process_mark.max(largest_reaped);
        for process in processes {
            self.process_mark = self.process_mark.max(process.high_water);
            self.mapped_files = self.mapped_files.max(process.mapped_files);
        }
        if let Some(MemoryCharge { peak_charge: Some(charge), page_cache, .. }) = charged {
            self.ceiling = self.ceiling.max(Some(charge - page_cache.max(self.page_cache)));
            self.page_cache = page_cache;
        }
        let spike = match self.process_mark {
            // The command was too brief for a sample, and too small to leave a mark.
            Bytes::ZERO => self.ceiling.unwrap_or_default(),
            mark => mark - self.mapped_files,
        };
        self.estimate = self.estimate.max(rss).max(spike.min(self.ceiling.unwrap_or(spike)));
    }

    pub(super) fn estimate(&self) -> Bytes {
        self.estimate
    }

    pub(super) fn process_mark(&self) -> Bytes {
        self.process_mark
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// MiB of: memory, page cache, the cgroup's mark, mapped files, the largest process's mark.
    fn estimate(has_cgroup: bool, samples: &[[u64; 5]]) -> u64 {
        let mut peak = Peak::default();
        for sample in samples {
            let [rss, page_cache, charge, mapped_files, mark] = sample.map(Bytes::from_mib);
            let charged =
                MemoryCharge { rss, page_cache, peak_charge: Some(charge), ..<_>::default() };
            let process = ProcessMemory { mapped_files, ..<_>::default() };
            peak.observe(rss, has_cgroup.then_some(charged), [process], mark);
        }
        peak.estimate().kib() / 1024
    }

    #[test]
    fn a_spike_between_samples_counts() {
        let samples = [[1, 0, 1, 2, 3], [1, 0, 301, 2, 303]];
        assert_eq!([estimate(true, &samples), estimate(false, &samples)], [301, 301]);
    }

    #[test]
    fn a_command_that_left_no_mark_has_its_cgroups() {
        assert_eq!(estimate(true, &[[0, 2, 5, 0, 0]]), 3);
    }

    #[test]
    fn later_file_reads_do_not_erase_a_spike() {
        assert_eq!(estimate(true, &[[1, 0, 300, 0, 300], [1, 2000, 2001, 0, 300]]), 300);
    }

    #[test]
    fn a_mapped_file_does_not_count() {
        assert_eq!(estimate(false, &[[5, 0, 0, 400, 405], [0, 0, 0, 0, 405]]), 5);
    }

    #[test]
    fn a_cgroup_discounts_a_mapping_that_no_sample_saw() {
        let [was_cached, was_read] = [[0, 0, 5, 0, 405], [0, 400, 405, 0, 405]];
        assert_eq!([estimate(true, &[was_cached]), estimate(true, &[was_read])], [5, 5]);
    }

    #[test]
    fn a_scratch_file_that_no_sample_saw_does_not_count() {
        assert_eq!(estimate(true, &[[1, 0, 1, 0, 2], [1, 0, 900, 0, 2]]), 2);
    }
}
