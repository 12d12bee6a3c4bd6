//! Making a job's log directory in a tree that many users and RQDs share.
//!
//! This runs as root on a path from a request. So it makes only `SHOW/SHOT/logs/JOB--ID`, and only
//! where the job's user could, or in a tree that already holds such a directory of the same owner's.
//! Of what it did not make, it changes only the job's own directory. That holds wherever a link
//! leads it.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, fchown},
    },
    path::{Component, Path, PathBuf},
};

use framewarden_supervisor::{Account, LogSpec};
use nix::{
    errno::Errno,
    fcntl::{OFlag, open, openat},
    sys::stat::{Mode, fchmod, mkdirat},
};

use crate::model::Launch;

const LOGS: &str = "logs";
/// Root, and whom a share that squashes root takes it for.
const RQD_OWNERS: [u32; 2] = [0, 65534];
const NO_LINK: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// Anybody may add to such a directory, and nobody but its owner may remove another's files.
const SHARED: u32 = 0o1777;
const CLOSED: u32 = 0o755;

pub fn prepare(launch: &Launch, user: &Account) -> io::Result<()> {
    let job = format!("{}--{}", launch.job_name, launch.job_id);
    let names = [&*launch.show, &launch.shot, LOGS, &job];
    let Some(directory) = launch.log_path.parent() else { return Ok(()) };
    let Some(root) = root_of(directory, names) else { return Ok(()) };
    match open(directory, NO_LINK, Mode::empty()) {
        Ok(found) => protect(&found.into(), &launch.log_path, user),
        Err(Errno::ENOENT) => make_directory(launch, root, names, user),
        Err(other) => Err(other.into()),
    }
}

/// Makes a job's directory sticky that an RQD has left open to all. The user may then be unable to
/// move a log aside that the RQD wrote as itself, so that is done here.
fn protect(directory: &File, log: &Path, user: &Account) -> io::Result<()> {
    let found = directory.metadata()?;
    let is_rqds = RQD_OWNERS.contains(&found.uid());
    if !is_open_to_all(&found) || !is_rqds && found.uid() != user.uid {
        return Ok(());
    }
    if found.mode() & SHARED != SHARED {
        fchmod(directory, Mode::from_bits_truncate(found.mode()) | Mode::S_ISVTX)?;
    }
    let log = by_descriptor(directory).join(log.file_name().unwrap_or_default());
    match log.symlink_metadata() {
        Ok(old) if old.uid() == user.uid => Ok(()),
        // Another user's pipe would take the output, and their link would fail the launch.
        Ok(old) if !old.is_file() => fs::remove_file(log),
        Ok(_) if is_rqds => LogSpec::new(log).rotate().map(drop),
        _ => Ok(()),
    }
}

fn make_directory(
    launch: &Launch,
    root: &Path,
    names: [&str; 4],
    user: &Account,
) -> io::Result<()> {
    let [.., job] = names;
    // Its entries prove whose it is, whoever owns the show and the shot, and wherever they lead.
    let logs = root.join(&launch.show).join(&launch.shot).join(LOGS);
    if let Ok(logs) = open(&logs, NO_LINK, Mode::empty()).map(File::from)
        && is_closed(&logs.metadata()?)
        && children(by_descriptor(&logs)).any(is_jobs)
    {
        return make(logs, &[job], CLOSED, user);
    }

    // A show that is a link counts as the place that it leads to, which a request could have named.
    let show = root.join(&launch.show);
    let show = show.canonicalize().unwrap_or(show);
    let (Some(root), Some(show)) = (show.parent(), show.file_name().and_then(OsStr::to_str)) else {
        return Ok(());
    };
    let names = [show, &launch.shot, LOGS, job];
    let root = File::open(root)?;
    let (mut parent, mut missing) = (root.try_clone()?, &names[..]);
    while let [name, rest @ ..] = missing {
        match open_directory(&parent, name) {
            Ok(found) => (parent, missing) = (found, rest),
            Err(Errno::ENOENT) => break,
            Err(other) => return Err(other.into()),
        }
    }
    let found = parent.metadata()?;
    let is_teams = found.mode() & 0o030 == 0o030 && user.groups.contains(&found.gid());
    if is_closed(&found) && holds_logs(&root, show, found.uid()) {
        make(parent, missing, CLOSED, user)?;
    } else if is_open_to_all(&found) || is_teams && found.uid() != user.uid {
        // If the first user made them, that user could move every other job's directory away.
        make(parent, missing, SHARED, user)?;
    }
    Ok(())
}

/// Makes each of `names` in the one before. The last is the job's, and those above it get `mode`.
fn make(mut parent: File, names: &[&str], mode: u32, user: &Account) -> io::Result<()> {
    for (index, name) in names.iter().enumerate() {
        let mode = if index + 1 == names.len() { SHARED } else { mode };
        let made = mkdirat(&parent, *name, Mode::from_bits_truncate(mode));
        parent = open_directory(&parent, name)?;
        // In a parent that is not sticky, a user can put another directory in the new one's place.
        let is_new = RQD_OWNERS.contains(&parent.metadata()?.uid())
            && children(by_descriptor(&parent)).next().is_none();
        if made.is_err() || !is_new {
            continue;
        }
        // The user's own keeps what `log-umask` has left it. A share that squashes root gives none away.
        if index + 1 < names.len() || fchown(&parent, Some(user.uid), Some(user.gid)).is_err() {
            let inherited = parent.metadata()?.mode() & Mode::S_ISGID.bits();
            fchmod(&parent, Mode::from_bits_truncate(mode | inherited))?;
        }
    }
    Ok(())
}

/// What is above `names`, if `dir` ends in just those, and each is one plain name.
fn root_of<'a>(dir: &'a Path, names: [&str; 4]) -> Option<&'a Path> {
    let is_named = |(part, name)| part == Component::Normal(OsStr::new(name));
    let is_match = dir.components().rev().zip(names.into_iter().rev()).all(is_named);
    dir.ancestors().nth(names.len()).filter(|_| is_match)
}

fn open_directory(parent: &File, name: &str) -> nix::Result<File> {
    openat(parent, name, NO_LINK, Mode::empty()).map(File::from)
}

/// Whether `owner` has made some job's log directory below `root`. It looks in `show` first.
fn holds_logs(root: &File, show: &str, owner: u32) -> bool {
    let root = by_descriptor(root);
    // No user can make or move such a directory. A show's may be a user's, on a mixed farm.
    let is_owners = |dir: &PathBuf| {
        dir.symlink_metadata().is_ok_and(|found| is_closed(&found) && found.uid() == owner)
    };
    let shows = [root.join(show)].into_iter().chain(children(root));
    let shows = shows.filter(|show| !show.is_symlink());
    let shots = shows.flat_map(children).filter(is_owners);
    shots.map(|shot| shot.join(LOGS)).filter(is_owners).flat_map(children).any(is_jobs)
}

fn is_jobs(dir: PathBuf) -> bool {
    let id = dir.to_str().and_then(|path| path.rsplit_once("--"));
    id.is_some_and(|(_, id)| uuid::Uuid::try_parse(id).is_ok())
}

fn is_open_to_all(found: &Metadata) -> bool {
    found.mode() & 0o003 == 0o003
}

fn is_closed(found: &Metadata) -> bool {
    found.is_dir() && RQD_OWNERS.contains(&found.uid()) && found.mode() & 0o022 == 0
}

/// The directory that was opened, though a link above it may lead elsewhere by now.
fn by_descriptor(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}", dir.as_raw_fd()).into()
}

fn children(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
