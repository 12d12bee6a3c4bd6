//! Choosing what of a tree's shared memory goes with it, and removing that.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    ptr,
};

use nix::libc;
use rustix::fs::{AtFlags, Mode, OFlags, open, openat, unlinkat};
use walkdir::WalkDir;

use super::{Listing, owner::Owner};
use crate::{Bytes, Ending, SharedMemory, Spec, containment::Placement, kernel_file::KernelFile};

const SHM: &str = "/dev/shm";
/// How many names a note gives.
const MAX_NAMED: usize = 8;

/// What has appeared since a [`Listing`]. Some of it may be the tree's.
pub(crate) struct Additions {
    files: Vec<String>,
    segments: Vec<Segment>,
    cgroup: PathBuf,
    /// How the names in `/dev/shm` begin that the spec mentions.
    mentioned: Vec<String>,
    whose: SharedMemory,
}

struct Segment {
    id: i32,
    size: Bytes,
    is_attached: bool,
}

impl Listing {
    /// `None` if nothing of this tree's is to be removed, or `/dev/shm` cannot be read.
    pub(crate) fn read(spec: &Spec) -> Option<Self> {
        matches!(spec.shared_memory, SharedMemory::Auto | SharedMemory::Shell).then_some(())?;
        Some(Self { files: files()?, segments: segments()?.iter().map(|found| found.id).collect() })
    }

    /// `None` if there are none, as is usual. It touches nothing that could hang.
    pub(crate) fn additions(&self, spec: &Spec, placement: &Placement) -> Option<Additions> {
        let cgroup = placement.memory_cgroup()?;
        let (mut files, mut segments) = (files()?, segments()?);
        files.retain(|name| !self.files.contains(name));
        segments.retain(|found| !found.is_attached && !self.segments.contains(&found.id));
        (!files.is_empty() || !segments.is_empty()).then(|| {
            let (mentioned, whose) = (mentioned(spec), spec.shared_memory);
            Additions { files, segments, cgroup, mentioned, whose }
        })
    }
}

impl Additions {
    /// The note comes first, since freeing a large file takes a while.
    pub(crate) fn remove(self, ending: &Ending, note: impl FnOnce(String)) {
        if self.whose == SharedMemory::Shell && !ending.is_memory_kill() {
            return;
        }
        let Some(owner) = Owner::new(&self.cgroup) else { return };
        // A file's memory is freed when it is closed.
        let (mut unlinked, mut removed) = (Vec::new(), Vec::new());
        for name in self.files.iter().filter(|name| !self.may_be_output(name, ending)) {
            let depth = if ending.is_memory_kill() { usize::MAX } else { 0 };
            let walk = WalkDir::new(Path::new(SHM).join(name)).follow_root_links(false);
            let found = walk.same_file_system(true).max_depth(depth).into_iter().flatten();
            for path in found.filter(|entry| entry.file_type().is_file()) {
                if let Some((file, size)) = unlink_if_own(path.path(), &owner) {
                    removed.push(format!("{} ({size})", path.path().display()));
                    unlinked.extend((unlinked.len() < MAX_NAMED).then_some(file));
                }
            }
        }
        let mut segments = self.segments;
        segments.retain(|segment| owner.has_segment(segment.id, segment.size));
        removed.extend(segments.iter().map(|own| format!("segment {} ({})", own.id, own.size)));
        if !removed.is_empty() {
            note(format!("shared memory that the frame left was removed: {}", list(&removed)));
        }
        for segment in segments {
            // SAFETY: with this command the kernel reads no buffer.
            unsafe { libc::shmctl(segment.id, libc::IPC_RMID, ptr::null_mut()) };
        }
    }

    /// A kill for memory has to free it all. Otherwise only what looks like `shm_open`'s goes.
    fn may_be_output(&self, name: &str, ending: &Ending) -> bool {
        let is_mentioned = self.mentioned.iter().any(|start| name.starts_with(start));
        let has_finished = matches!(ending, Ending::Exited(_));
        !ending.is_memory_kill() && (has_extension(name) || is_mentioned && has_finished)
    }
}

/// For a tree with a `/dev/shm` of its own, from a thread in its namespace.
pub(crate) fn describe_private(spec: &Spec) -> Option<String> {
    let is_hosts = |shm: &fs::Metadata| {
        fs::metadata(format!("/proc/self/root{SHM}")).is_ok_and(|hosts| hosts.dev() == shm.dev())
    };
    let is_here = fs::metadata(SHM).is_ok_and(|shm| !is_hosts(&shm));
    let left = files().filter(|left| is_here && !left.is_empty());
    let lost = left.map(|left| format!(", and these ended with it: {}", list(&left)));
    let may_matter = (is_here || spec.image.is_some()) && !mentioned(spec).is_empty();
    (lost.is_some() || may_matter).then(|| {
        let lost = lost.unwrap_or_default();
        format!("the frame had a {SHM} of its own, since shared-memory is private{lost}")
    })
}

/// Works through the folder's descriptor, so that no link leads it out of `/dev/shm`.
fn unlink_if_own(path: &Path, owner: &Owner) -> Option<(File, Bytes)> {
    let flags = OFlags::CLOEXEC | OFlags::NONBLOCK;
    let folder = File::from(open(path.parent()?, flags | OFlags::DIRECTORY, Mode::empty()).ok()?);
    (folder.metadata().ok()?.dev() == fs::metadata(SHM).ok()?.dev()).then_some(())?;
    let name = path.file_name()?;
    let file = File::from(openat(&folder, name, flags | OFlags::NOFOLLOW, Mode::empty()).ok()?);
    let size = Bytes(512) * file.metadata().ok().filter(fs::Metadata::is_file)?.blocks();
    (size > Bytes::ZERO && owner.has_file(&file)).then_some(())?;
    unlinkat(&folder, name, AtFlags::empty()).ok().map(|()| (file, size))
}

/// As in `beauty.0001.exr`, but not in `sem.lock` or `vader_segment.node7.0`.
fn has_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        !["", "sem"].contains(&stem)
            && extension.len() <= 5
            && extension.starts_with(|first: char| first.is_ascii_alphabetic())
            && extension.chars().all(|letter| letter.is_ascii_alphanumeric())
    })
}

/// `/dev/shm/out_####` gives `out_`. `/dev/shm/$name` and `/dev/shm` give nothing, which begins every name.
fn mentioned(spec: &Spec) -> Vec<String> {
    let paths = [&spec.directory, &spec.log.path].map(|path| path.to_string_lossy());
    let prolog = spec.prolog.iter().flat_map(|prolog| &prolog.args);
    let texts = spec.args.iter().chain(&spec.script).chain(spec.env.values()).chain(prolog);
    let texts = texts.map(String::as_str).chain(paths.iter().map(|path| &**path));
    let is_plain = |letter: &char| letter.is_alphanumeric() || "_-.".contains(*letter);
    let start = |rest: &str| rest.trim_start_matches('/').chars().take_while(is_plain).collect();
    texts.flat_map(|text| text.split(SHM).skip(1)).map(start).collect()
}

fn list(names: &[String]) -> String {
    let more = names.len().checked_sub(MAX_NAMED + 1).map(|more| format!(" and {} more", more + 1));
    names.get(..MAX_NAMED).unwrap_or(names).join(", ") + &more.unwrap_or_default()
}

fn files() -> Option<Vec<String>> {
    let names = fs::read_dir(SHM).ok()?.map(|entry| entry.map(|entry| entry.file_name()));
    names.map(|name| Some(name.ok()?.to_string_lossy().into())).collect()
}

fn segments() -> Option<Vec<Segment>> {
    let segment = |line: &str| {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let [_key, id, _mode, size, _creator, _last, attached, ..] = fields[..] else {
            return None;
        };
        let (id, size) = (id.parse().ok()?, Bytes(size.parse().ok()?));
        Some(Segment { id, size, is_attached: attached != "0" })
    };
    Some(KernelFile::read("/proc/sysvipc/shm")?.lines().filter_map(segment).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_people_name_has_an_extension_and_a_segment_has_none() {
        for file in ["beauty.0001.exr", "cache.tar.gz", "a.mp4", "scene.blend"] {
            assert!(has_extension(file), "{file}");
        }
        for segment in ["psm_1a2b", "sem.lock", "sem.mp-x1", "vader_segment.n.0", ".org.c.Ab3xYz"] {
            assert!(!has_extension(segment), "{segment}");
        }
    }

    #[test]
    fn a_mention_ends_where_a_token_or_a_variable_begins() {
        let text = "render -o /dev/shm/out_#### /dev/shm//a/b '/dev/shm/$NAME'";
        assert_eq!(mentioned(&Spec::new("sh", "log").with_args([text])), ["out_", "a", ""]);
    }
}
