//! The memory limit that a tree needs. A cgroup's limit bounds page cache too, so that is its peak
//! together with the files that it uses repeatedly, whoever is charged for them today.

use super::reads::Reads;
use crate::{
    Bytes, Io, Thrashing,
    memory::MemoryCharge,
    process::{Process, ProcessMemory},
};

/// The smallest reservation, or the margin on a larger one, has room for this much program code.
const MIN_FILES: Bytes = Bytes::from_mib(16);
/// Reading one large file twice is normal under any limit that is smaller than the file.
const MIN_REREAD_OVER_LIMIT: u64 = 4;

/// What one sample shows.
pub(super) struct Observed<'a> {
    pub(super) members: &'a [Process],
    /// The process that has the most of files mapped.
    pub(super) mapper: Option<(&'a Process, ProcessMemory)>,
    pub(super) charged: MemoryCharge,
    pub(super) rss: Bytes,
    pub(super) peak: Bytes,
    /// The most that any one process has had resident, mapped files included.
    pub(super) process_mark: Bytes,
    pub(super) io: Io,
    /// The tree's limit, once it has had to give up memory to stay within that.
    pub(super) reached_limit: Option<Bytes>,
}

#[derive(Default)]
pub(super) struct Need {
    reads: Reads,
    /// Each of these at its highest.
    with_files: Bytes,
    bytes_read: Bytes,
    mapped_length: Bytes,
}

impl Need {
    /// Returns the need, unless the peak says it well enough, and what too low a limit has cost.
    pub(super) fn observe(&mut self, seen: &Observed<'_>) -> (Option<Bytes>, Option<Thrashing>) {
        // A job object's limit leaves files out.
        if cfg!(windows) {
            return (None, None);
        }
        self.observe_files(seen);
        let peak = seen.peak;
        let (needed, thrashing) = match seen.reached_limit {
            None => (self.with_files, None),
            Some(limit) => {
                let (reread, files) = self.rereading(seen, limit - peak);
                under_limit(limit, self.with_files, peak + files.min(reread), reread)
            }
        };
        (Some(needed).filter(|needed| *needed > peak + MIN_FILES), thrashing)
    }

    fn observe_files(&mut self, seen: &Observed<'_>) {
        let mut bytes_read = self.reads.observe(seen.members);
        let active = seen.charged.active_files;
        if active > MIN_FILES {
            // The kernel adds the processes that have ended to the keeper's own count.
            let keeper = Process::read(std::process::id());
            bytes_read = bytes_read + keeper.as_ref().map_or(Bytes::ZERO, Process::bytes_read);
        }
        self.bytes_read = self.bytes_read.max(bytes_read);
        // Another tree's reads make pages active too.
        let is_own_doing = self.bytes_read - seen.io.read >= active + active / 2;
        let active = if is_own_doing { active } else { Bytes::ZERO };

        // The processes of a tree mostly map the same files, so their figures do not add up.
        let mapped = seen.mapper.map(|(_, memory)| memory.mapped_files - memory.locked_files);
        let mapped = mapped.unwrap_or_default().max(seen.charged.mapped_files);
        let resident = seen.process_mark.max(seen.rss + mapped);
        let with_files = (resident + self.reads.repeated()).max(seen.rss + active);
        self.with_files = self.with_files.max(with_files);
    }

    /// How much it has read from the disk again, and the size of the files concerned. The kernel
    /// also takes a first read for a repeat, where an earlier tree's limit had pushed that page out.
    fn rereading(&mut self, seen: &Observed<'_>, room: Bytes) -> (Bytes, Bytes) {
        let (refaulted, streamed) = (seen.charged.refaulted, self.reads.streamed());
        let read = seen.io.read.max(refaulted) - streamed;
        let reread = refaulted.min(read);
        let files = read + seen.io.written - reread;
        if files >= room || reread == Bytes::ZERO {
            return (reread, files);
        }
        // Such files would have fitted, so some of those repeats were first reads.
        let length = seen.mapper.map(|(process, _)| process.mapped_length());
        self.mapped_length = self.mapped_length.max(length.unwrap_or_default());
        (reread - self.mapped_length, self.mapped_length + self.reads.repeated())
    }
}

/// `with_files` is what the tree was seen to use, and `with_reread` its peak and what it read again.
fn under_limit(
    limit: Bytes,
    with_files: Bytes,
    with_reread: Bytes,
    reread: Bytes,
) -> (Bytes, Option<Thrashing>) {
    if reread > limit / 2 {
        let needed = with_files.max(with_reread).max(limit);
        let thrashing = (reread > limit * MIN_REREAD_OVER_LIMIT)
            .then(|| Thrashing { reread, needed: needed + needed / 8 });
        (needed, thrashing)
    } else if with_files <= limit + MIN_FILES.max(limit / 8) {
        // The limit was enough, though files that are mapped and used once fill any. Advice adds a
        // fifth to this, and so comes to the same limit again.
        (with_files.min(limit / 6 * 5), None)
    } else {
        (with_files, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needed_mib(sizes: [u64; 4]) -> (u64, bool) {
        let [limit, with_files, with_reread, reread] = sizes.map(Bytes::from_mib);
        let (needed, thrashing) = under_limit(limit, with_files, with_reread, reread);
        (needed.kib() / 1024, thrashing.is_some())
    }

    #[test]
    fn a_limit_that_made_it_read_again_is_never_enough() {
        assert_eq!(needed_mib([32, 32, 208, 2000]), (208, true));
        assert_eq!(needed_mib([128, 10, 210, 400]), (210, false));
        assert_eq!(needed_mib([128, 10, 80, 70]), (128, false));
    }

    #[test]
    fn a_limit_that_was_enough_grows_only_for_files_that_another_was_charged_for() {
        assert_eq!(needed_mib([60, 64, 5, 0]), (50, false));
        assert_eq!(needed_mib([60, 205, 5, 0]), (205, false));
    }
}
