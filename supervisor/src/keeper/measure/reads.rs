//! Telling the files that a tree reads repeatedly from those that it reads once.
//!
//! The kernel counts what a process reads, and not from where. So what it has read between two
//! samples is put down to the files that it has open.

use std::{
    collections::HashMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::Duration,
};

use crate::{
    Bytes,
    keeper::worker::spawn_thread,
    process::{InputFile, Process, ProcessId},
};

/// Less than this is not worth listing a process's descriptors for.
const MIN_READ: Bytes = Bytes::from_mib(4);
const MAX_FILES: usize = 256;
/// Sizes that take longer count at a later sample, if they ever come.
const SIZE_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Reads {
    /// What each process had read when its files were last listed.
    counted: HashMap<ProcessId, Bytes>,
    /// The one that was read last comes last.
    files: Vec<File>,
    /// From a thread that can be left behind, since a share may hang. One runs at a time.
    sizes: Option<Receiver<Vec<(String, Bytes)>>>,
    /// What the processes had read in all, at its highest.
    total: Bytes,
    repeated: Bytes,
}

#[derive(Default)]
struct File {
    path: String,
    size: Bytes,
    read: Bytes,
    /// Who had it open when it was last seen, and where.
    seen: Option<(ProcessId, Bytes)>,
    /// The first process that was seen to read it from its start.
    first_reader: Option<ProcessId>,
}

impl File {
    /// With a margin, since some of what is put down to it came from elsewhere.
    fn is_repeated(&self) -> bool {
        self.read > self.size + self.size / 4
    }

    /// With what may have come after the last sample.
    fn streamed(&self) -> Option<Bytes> {
        let (_, at) = self.seen?;
        (at / 2..=at + at / 4).contains(&self.read).then(|| self.size.min(at * 2))
    }
}

impl Reads {
    /// The room that would keep each repeated file in memory until its next use.
    pub(super) fn repeated(&self) -> Bytes {
        self.repeated
    }

    /// How much it has lately read of files that it goes through once.
    pub(super) fn streamed(&self) -> Bytes {
        self.files.iter().filter_map(File::streamed).sum()
    }

    /// Returns what the processes have read in all.
    pub(super) fn observe(&mut self, members: &[Process]) -> Bytes {
        let before = std::mem::take(&mut self.counted);
        let counts: Vec<_> = members.iter().map(Process::bytes_read).collect();
        let total = counts.iter().copied().sum();
        self.total = self.total.max(total);
        for (process, now) in members.iter().zip(counts) {
            let mut counted = before.get(&process.id).copied().unwrap_or_default();
            if now - counted >= MIN_READ {
                let open: Vec<_> = process.input_files().take(MAX_FILES).collect();
                self.find_sizes(&open);
                let open: Vec<_> = open.iter().map(|file| (&*file.path, file.position)).collect();
                self.put_down(process.id, now - counted, &open);
                counted = now;
            }
            self.counted.insert(process.id, counted);
        }
        total
    }

    fn find_sizes(&mut self, open: &[InputFile]) {
        self.collect_sizes(Duration::ZERO);
        let is_new = |file: &&InputFile| self.place_of(&file.path).is_none();
        let new: Vec<_> = open.iter().filter(is_new).cloned().collect();
        if new.is_empty() || self.sizes.is_some() {
            return;
        }
        let (sender, receiver) = mpsc::channel();
        let sized = |file: InputFile| file.size().map(|size| (file.path, size));
        let find = move || drop(sender.send(new.into_iter().filter_map(sized).collect()));
        self.sizes = spawn_thread("fw-file-sizes", find).ok().map(|()| receiver);
        self.collect_sizes(SIZE_TIMEOUT);
    }

    fn collect_sizes(&mut self, timeout: Duration) {
        let sizes = match self.sizes.as_ref().map(|sizes| sizes.recv_timeout(timeout)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return,
            Some(answer) => answer.unwrap_or_default(),
        };
        self.sizes = None;
        for (path, size) in sizes {
            if self.place_of(&path).is_none() {
                self.files.push(File { path, size, ..File::default() });
            }
        }
        self.files.drain(..self.files.len().saturating_sub(MAX_FILES));
    }

    fn place_of(&self, path: &str) -> Option<usize> {
        self.files.iter().position(|file| file.path == path)
    }

    /// Shares `amount` out by size among the `open` files, each with the reader's position in it.
    fn put_down(&mut self, reader: ProcessId, amount: Bytes, open: &[(&str, Bytes)]) {
        let known = |&(path, at)| Some((self.files.get(self.place_of(path)?)?, path, at));
        let (moved, still): (Vec<_>, Vec<_>) = open
            .iter()
            .filter_map(known)
            .partition(|(file, _, at)| file.seen != Some((reader, *at)));
        // `pread` moves no position.
        let chosen = if moved.is_empty() { still } else { moved };
        let whole: Bytes = chosen.iter().map(|(file, ..)| file.size).sum();
        let chosen: Vec<_> = chosen.into_iter().map(|(_, path, at)| (path, at)).collect();
        for (path, at) in chosen {
            let Some(place) = self.place_of(path) else { continue };
            let mut file = self.files.remove(place);
            let share =
                Bytes::from_kib((Bytes(amount.kib()) * file.size.kib() / whole.kib().max(1)).0);
            // Before it opened this file, the reader may have read others.
            let was_open = file.seen.is_some_and(|(earlier, _)| earlier == reader);
            file.read = file.read + if was_open { share } else { share.min(at) };
            // Brief readers are seldom sampled. Once two have begun it, it is taken for what the tree
            // reads, though half of that may have come through a pipe.
            let is_from_start = !was_open && at >= MIN_READ && share >= at - at / 4;
            if is_from_start && *file.first_reader.get_or_insert(reader) != reader {
                file.read = file.read.max(self.total / 2);
            }
            file.seen = Some((reader, at));
            self.files.push(file);
            let since = self.files.iter().skip(place).filter(|file| file.is_repeated());
            self.repeated = self.repeated.max(since.map(|file| file.size).sum());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process, the MiB that it has read since the last sample, and its positions in its files.
    type Sample<'a> = (u32, u64, &'a [(&'a str, u64)]);

    /// The files `a` and `b` have 100 MiB each, and the tree has read as much for each process.
    fn repeated_mib(samples: &[Sample<'_>]) -> u64 {
        let file =
            |path: &str| File { path: path.into(), size: Bytes::from_mib(100), ..<_>::default() };
        let mut reads = Reads { files: ["a", "b"].map(file).into(), ..Reads::default() };
        for &(pid, amount, open) in samples {
            let open: Vec<_> =
                open.iter().map(|(path, at)| (*path, Bytes::from_mib(*at))).collect();
            reads.total = Bytes::from_mib(u64::from(pid) * 100);
            reads.put_down(ProcessId { pid, start_ticks: 0 }, Bytes::from_mib(amount), &open);
        }
        reads.repeated().kib() / 1024
    }

    #[test]
    fn files_that_are_read_once_need_no_room() {
        assert_eq!(repeated_mib(&[(1, 900, &[("a", 10)]), (1, 90, &[("a", 100)])]), 0);
        assert_eq!(repeated_mib(&[(5, 9, &[("a", 59)]), (6, 9, &[("a", 9)])]), 0, "in parts");
        let side_by_side: [Sample<'_>; 2] =
            [(1, 100, &[("a", 50), ("b", 50)]), (1, 100, &[("a", 100), ("b", 100)])];
        assert_eq!(repeated_mib(&side_by_side), 0);
        let left_open: [Sample<'_>; 2] =
            [(1, 100, &[("a", 100)]), (1, 100, &[("a", 100), ("b", 100)])];
        assert_eq!(repeated_mib(&left_open), 0);
    }

    #[test]
    fn a_file_that_is_read_again_counts_whoever_reads_it_and_however() {
        assert_eq!(repeated_mib(&[(1, 70, &[("a", 70)]), (2, 70, &[("a", 70)])]), 100);
        assert_eq!(repeated_mib(&[(1, 9, &[("a", 9)]), (5, 9, &[("a", 9)])]), 100);
        assert_eq!(repeated_mib(&[(1, 70, &[("a", 0)]), (1, 200, &[("a", 0)])]), 100);
    }

    #[test]
    fn repeated_files_add_up_only_if_their_uses_overlap() {
        let [a, b]: [Sample<'_>; 2] = [(1, 200, &[("a", 50)]), (1, 200, &[("b", 50)])];
        assert_eq!([repeated_mib(&[a, a, b, b]), repeated_mib(&[a, b, a, b])], [100, 200]);
    }
}
