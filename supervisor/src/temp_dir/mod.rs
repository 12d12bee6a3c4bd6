//! A tree's own temporary directory.
//!
//! It is `PARENT/fwXXXXXXXX/t`, which leaves room in a socket's path. The outer folder is the
//! supervisor's, so the tree can neither replace the inner one nor pass another program's folder
//! off as its own. A file in it names the attempt.

mod crash_reports;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::{
    fs,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use crate::{
    Account, Lane,
    error::{Doing, Error},
    keeper::log::os::open_without_waiting,
};

pub(crate) use os::VARIABLES;

/// For a supervisor's work on temporary directories, which nothing waits for.
pub(crate) static TEMP_DISK: Lane = Lane::new(1);

const PREFIX: &str = "fw";
const RANDOM_LENGTH: usize = 8;
const OWNER_FILE: &str = "attempt";

#[derive(Clone)]
pub(crate) struct TempDir {
    outer: PathBuf,
    owner: String,
}

impl TempDir {
    pub(crate) fn new(outer: PathBuf, owner: &str) -> Self {
        Self { outer, owner: owner.into() }
    }

    /// The outer folder's name, which is the same for the same attempt.
    pub(crate) fn name_for(owner: &str) -> String {
        let mut hash = crate::stable_hash(owner.as_bytes());
        let digit = |_| {
            let digit = char::from_digit((hash % 36) as u32, 36);
            hash /= 36;
            digit
        };
        PREFIX.chars().chain((0..RANDOM_LENGTH).filter_map(digit)).collect()
    }

    /// Whatever in `parent` may be one. A folder that names no owner is named after it.
    pub(crate) fn all_in(parent: &Path) -> impl Iterator<Item = Self> {
        fs::read_dir(parent).into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let is_short = name.len() == PREFIX.len() + RANDOM_LENGTH && name.starts_with(PREFIX);
            let mut owner = String::new();
            if is_short && entry.file_type().ok()?.is_dir() {
                let file = open_without_waiting(&entry.path().join(OWNER_FILE)).ok()?;
                file.take(256).read_to_string(&mut owner).ok()?;
            }
            Some(Self { outer: entry.path(), owner: if is_short { owner } else { name } })
        })
    }

    pub(crate) fn outer(&self) -> &Path {
        &self.outer
    }

    /// The name of the attempt's enclosure.
    pub(crate) fn owner(&self) -> &str {
        &self.owner
    }

    /// What the tree is told.
    pub(crate) fn path(&self) -> PathBuf {
        self.outer.join("t")
    }

    pub(crate) fn create(&self, user: &Account) -> Result<(), Error> {
        // An earlier keeper of the attempt may have got this far.
        self.remove()?;
        let created = os::create(&self.outer, &self.path(), user)
            .and_then(|()| os::write_private(&self.outer.join(OWNER_FILE), &self.owner));
        created.doing("create the temporary directory", &self.outer)
    }

    /// This may take long. It follows no link, enters no mount, and leaves a folder that is not ours.
    pub(crate) fn remove(&self) -> Result<(), Error> {
        match os::remove(&self.outer) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove the temporary directory", &self.outer),
        }
    }
}
