//! Reading what a program that failed has written about that, before its temporary directory goes.

use std::{
    cmp::Reverse,
    fs::{File, Metadata},
    io::{Read, Seek, SeekFrom},
};

use walkdir::{DirEntry, WalkDir};

use super::{TempDir, os};
use crate::{CrashReport, keeper::log::os::open_without_waiting};

const MAX_REPORTS: usize = 2;
/// Of each report, half from its start and half from its end.
const MAX_BYTES: u64 = 16 * 1024;
const MAX_ENTRIES: usize = 2000;
/// Parts of the names that Blender, Houdini, Maya, the JVM, the sanitizers and others give them.
const TELLING: [&str; 7] = ["crash", "hs_err", "trace", "stack", "dump", "san.", "report"];
/// Such a file is taken too, if anybody may read it.
const ENDINGS: [&str; 3] = [".log", ".txt", ".err"];

impl TempDir {
    /// Those with a telling name first, and then the newest.
    pub(crate) fn crash_reports(&self) -> Vec<CrashReport> {
        let dir = self.path();
        let Ok(folder) = dir.symlink_metadata() else { return Vec::new() };
        let entries = WalkDir::new(&dir).max_depth(3).same_file_system(true).into_iter();
        let rank = |entry: DirEntry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let is_telling = TELLING.iter().any(|part| name.contains(part));
            (is_telling || ENDINGS.iter().any(|end| name.ends_with(end))).then_some(())?;
            let file = entry.metadata().ok().filter(|file| is_telling || os::is_public(file))?;
            Some((Reverse((is_telling, file.modified().ok()?)), entry.into_path()))
        };
        let files = entries.take(MAX_ENTRIES).flatten().filter(|entry| entry.file_type().is_file());
        let mut ranked: Vec<_> = files.filter_map(rank).collect();
        ranked.sort();
        let reports = ranked.into_iter().filter_map(|(_, path)| {
            let text = read(open_without_waiting(&path).ok()?, &folder)?;
            Some(CrashReport { name: path.strip_prefix(&dir).ok()?.display().to_string(), text })
        });
        reports.take(MAX_REPORTS).collect()
    }
}

/// `None` for what is no text. The keeper has more rights than the tree, so also for a file that
/// the tree's user may only have linked to.
fn read(mut file: File, folder: &Metadata) -> Option<String> {
    let found = file.metadata().ok().filter(|found| os::is_made_in(found, folder))?;
    let is_cut = found.len() > MAX_BYTES;
    let mut bytes = Vec::new();
    let start = if is_cut { MAX_BYTES / 2 } else { MAX_BYTES };
    file.by_ref().take(start).read_to_end(&mut bytes).ok()?;
    if is_cut {
        bytes.extend(format!("\n[{} bytes left out]\n", found.len() - MAX_BYTES).bytes());
        file.seek(SeekFrom::Start(found.len() - MAX_BYTES / 2)).ok()?;
        file.take(MAX_BYTES / 2).read_to_end(&mut bytes).ok()?;
    }
    (!bytes.is_empty() && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
}
