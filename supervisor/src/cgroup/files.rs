//! What cgroups of every version have: children, members and control files.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    error::{Doing, Error},
    kernel_file::{KernelFile, noting},
    process::{self, Process},
};

/// Members may read their own limits. Only the owner may make cgroups inside.
const MODE: u32 = 0o755;
const EMPTY_TRIES: u32 = 100;
const EMPTY_INTERVAL: Duration = Duration::from_millis(10);

/// Makes the cgroup `dir` unless it exists, with the same mode under any umask.
///
/// A missing parent is an error: made anew, it would lack its controllers.
pub(crate) fn create(dir: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(MODE).create(dir) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.and_then(|()| fs::set_permissions(dir, Permissions::from_mode(MODE))),
    }
}

/// Removes a cgroup and those below it, if they exist. Fails while one has members.
pub(crate) fn remove(dir: &Path) -> Result<(), Error> {
    let remove_one = |dir: &Path| match fs::remove_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove the cgroup", dir),
    };
    remove_one(dir).or_else(|_| subtree(dir).iter().rev().try_for_each(|dir| remove_one(dir)))
}

/// For what takes a cgroup with no members. Those that are ending get a second to leave.
pub(crate) fn once_empty(action: impl Fn() -> Result<(), Error>) -> Result<(), Error> {
    for _ in 1..EMPTY_TRIES {
        match action() {
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::ResourceBusy => {
                thread::sleep(EMPTY_INTERVAL);
            }
            done => return done,
        }
    }
    action()
}

/// The live processes in a cgroup and below it, oldest first.
pub(crate) fn members(dir: &Path) -> Vec<Process> {
    let list = || -> Vec<u32> { subtree(dir).iter().flat_map(|dir| pids(dir)).collect() };
    let mut members: Vec<_> = list().into_iter().filter_map(Process::read).collect();
    if !members.is_empty() {
        // A pid may have gone to an unrelated process between the listing and the reading.
        let mut still = list();
        still.sort_unstable();
        members.retain(|p| !p.is_zombie() && still.binary_search(&p.id.pid).is_ok());
    }
    process::sort_oldest_first(&mut members);
    members
}

/// The processes in the cgroup itself.
pub(crate) fn pids(dir: &Path) -> Vec<u32> {
    let list = KernelFile::read(dir.join("cgroup.procs"));
    list.iter().flat_map(KernelFile::words).filter_map(|pid| pid.parse().ok()).collect()
}

/// A cgroup and those that its members made below it, parents first.
pub(crate) fn subtree(dir: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![dir.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next) {
        let found = children(dir);
        dirs.extend(found);
        next += 1;
    }
    dirs
}

pub(crate) fn children(dir: &Path) -> Vec<PathBuf> {
    // A directory's link count is two more than its subdirectories, which saves most listings.
    if dir.metadata().is_ok_and(|found| found.nlink() == 2) {
        return Vec::new();
    }
    let entries = noting(fs::read_dir(dir), dir).into_iter().flatten().flatten();
    entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()).collect()
}

/// Moves this process into the cgroup `dir`.
pub(crate) fn join(dir: &Path) -> Result<(), Error> {
    write(&dir.join("cgroup.procs"), "0")
}

/// Unlike `fs::write`, this reports a control file that the kernel lacks as not found.
pub(crate) fn write(path: &Path, value: &str) -> Result<(), Error> {
    let file = File::options().write(true).open(path);
    file.and_then(|mut file| file.write_all(value.as_bytes())).doing("write", path)
}
