//! The state directory. `docs/architecture.md` describes the format.

mod attempt_dir;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod record;
mod spares;

use std::{
    fmt,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant, SystemTime},
};

pub(crate) use attempt_dir::{AttemptDir, Order, Started};
pub(crate) use os::{check_owner, open_to_inspect};
pub(crate) use record::Record;
use spares::Spares;

use crate::error::{Doing, Error};

/// How long a kill waits for its cause to reach the disk.
pub(crate) const DISK_PATIENCE: Duration = Duration::from_millis(500);
/// The extension of an attempt's directory that is being removed.
const RUBBISH: &str = "gone";

/// Names one attempt. It is random, so a short prefix tells it from its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttemptId(u64);

impl AttemptId {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(..))
    }

    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The folders of a state directory.
#[derive(Clone, Copy)]
pub(crate) enum Shelf {
    /// Running, or ended and still wanted by the caller.
    Attempts,
    History,
    Damaged,
    Spares,
}

impl Shelf {
    fn name(self) -> &'static str {
        match self {
            Self::Attempts => "attempts",
            Self::History => "history",
            Self::Damaged => "damaged",
            Self::Spares => "spares",
        }
    }
}

/// A state directory that this process has locked.
pub(crate) struct Store {
    root: PathBuf,
    lock: File,
    /// How many spares there were when they were last counted.
    spares: Mutex<usize>,
    /// Each [`Claim`] is a copy.
    claims: Arc<()>,
}

/// An attempt's share of the spares, for as long as it may have records to write.
pub(crate) struct Claim {
    _counted: Arc<()>,
}

impl Store {
    pub(crate) fn open(root: &Path) -> Result<Self, Error> {
        create_private(root)?;
        let root = os::resolve(root).doing("resolve", root)?;
        // There, the owner of a folder can replace what another account has put in it.
        #[cfg(windows)]
        check_owner(&root, &open_to_inspect(&root).doing("inspect", &root)?)?;
        let store = Self { lock: lock(&root)?, root, spares: Mutex::new(0), claims: Arc::new(()) };
        for shelf in [Shelf::Attempts, Shelf::History, Shelf::Damaged] {
            store.prepare(shelf)?;
        }
        store.clear_debris();
        match store.prepare(Shelf::Spares) {
            // An earlier version made none, and its frames must be adopted all the same.
            Err(Error::Io { cause, .. }) if record::is_full(&cause) => Ok(store),
            prepared => prepared.map(|()| store),
        }
    }

    pub(crate) fn claim(&self) -> Claim {
        Claim { _counted: self.claims.clone() }
    }

    /// Sees to it that each attempt with a claim can finish its records, however full the disk gets.
    pub(crate) fn reserve(&self) -> Result<(), Error> {
        let (spares, mut stocked, wanted) = self.take_stock();
        if !spares.is_intact() {
            *stocked = 0;
            self.prepare(Shelf::Spares)?;
        }
        spares.stock(*stocked..wanted)?;
        *stocked = wanted.max(*stocked);
        Ok(())
    }

    /// Ends a claim, and gives back what a busier time put by.
    pub(crate) fn release(&self, claim: Claim) {
        drop(claim);
        let (spares, mut stocked, wanted) = self.take_stock();
        if spares.is_intact() {
            let kept = spares::worth_keeping(wanted);
            spares.remove_from(kept);
            *stocked = kept.min(*stocked);
        }
    }

    /// The spares, how many there were, and how many are wanted now.
    fn take_stock(&self) -> (Spares, MutexGuard<'_, usize>, usize) {
        let stocked = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = (Arc::strong_count(&self.claims) - 1) * spares::PER_ATTEMPT;
        (Spares(self.root.join(Shelf::Spares.name())), stocked, wanted)
    }

    /// Tells this directory's cgroups and processes from another agent's. It depends on the path
    /// alone, so that they are still recognised after the directory has been wiped.
    pub(crate) fn owner_tag(&self) -> String {
        // FNV-1a, because the value must be the same in every release.
        let hash = self
            .root
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
                (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
            });
        format!("framewarden-{hash:016x}-")
    }

    /// The caller's record of what belongs to no one attempt.
    pub(crate) fn host_note<N>(&self) -> Record<N> {
        Record::at(self.root.join("host.json"))
    }

    /// The lock's modification time says when its holder was last known to be alive.
    pub(crate) fn last_heartbeat(&self) -> Option<SystemTime> {
        self.lock.metadata().and_then(|lock| lock.modified()).ok()
    }

    pub(crate) fn heartbeat(&self) {
        let _ = self.lock.set_modified(SystemTime::now());
    }

    pub(crate) fn dir(&self, shelf: Shelf, id: AttemptId) -> AttemptDir {
        AttemptDir::at(self.root.join(shelf.name()).join(id.to_string()))
    }

    /// The attempts on a shelf. Anything else found there is set aside.
    pub(crate) fn list(&self, shelf: Shelf) -> Vec<AttemptId> {
        let entries = fs::read_dir(self.root.join(shelf.name())).into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| {
            let id = entry.file_name().to_str().and_then(AttemptId::parse);
            if id.is_none() {
                let cause = "it is not an attempt's directory".into();
                self.set_aside(&entry.path(), &Error::Damaged { path: entry.path(), cause });
            }
            id
        });
        ids.collect()
    }

    /// Moves something unreadable out of the way, where a person can look at it.
    pub(crate) fn set_aside(&self, path: &Path, why: &Error) {
        let name = path
            .strip_prefix(&self.root)
            .unwrap_or(path)
            .to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "-");
        let shelf = self.root.join(Shelf::Damaged.name());
        let place = shelf.join(format!("{name}-{:08x}", fastrand::u32(..)));
        match create_private(&shelf).and_then(|()| fs::rename(path, &place).doing("move", path)) {
            Ok(()) => tracing::warn!("{why}; set aside as {}", place.display()),
            Err(error) => tracing::warn!("{why}; {error}"),
        }
    }

    /// Removes what a crash cut short. A draft inside an attempt's directory goes when that does.
    fn clear_debris(&self) {
        let ending_in = |extension: &'static str, folder: &Path| {
            let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path());
            paths.filter(move |path| path.extension().is_some_and(|found| found == extension))
        };
        for draft in ending_in(record::DRAFT, &self.root) {
            if draft.file_prefix() == self.host_note::<()>().path().file_prefix() {
                let _ = fs::remove_file(draft);
            }
        }
        for shelf in [Shelf::Attempts, Shelf::History] {
            for rubbish in ending_in(RUBBISH, &self.root.join(shelf.name())) {
                let _ = fs::remove_dir_all(rubbish);
            }
        }
    }

    /// Keepers run what these folders hold, so nobody else may write to them.
    fn prepare(&self, shelf: Shelf) -> Result<(), Error> {
        let path = self.root.join(shelf.name());
        if path.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            let place = path.with_extension(format!("{:08x}", fastrand::u32(..)));
            fs::rename(&path, &place).doing("move", &path)?;
            tracing::warn!(
                "{} is not a directory; set aside as {}",
                path.display(),
                place.display()
            );
        }
        create_private(&path)?;
        check_owner(&path, &open_to_inspect(&path).doing("inspect", &path)?)?;
        os::protect(&path).doing("protect", &path)
    }
}

fn sync(path: &Path) -> Result<(), Error> {
    os::sync(path).doing("sync", path)
}

fn create_private(path: &Path) -> Result<(), Error> {
    os::create_private(path).doing("create", path)
}

fn lock(root: &Path) -> Result<File, Error> {
    let path = root.join("lock");
    let file = os::open_lock(&path).doing("open", &path)?;
    // A predecessor that was killed a moment ago may still be on its way out.
    let deadline = Instant::now() + Duration::from_secs(1);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(cause).doing("lock", &path),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                return Err(Error::Locked(root.to_owned()));
            }
            Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_id_has_one_spelling(number: u64, text in "[+0]?[0-9a-fAé]{14,17}") {
            prop_assert_eq!(AttemptId::parse(&AttemptId(number).to_string()), Some(AttemptId(number)));
            let is_id = text.len() == 16 && !text.contains(['+', 'A', 'é']);
            prop_assert_eq!(AttemptId::parse(&text).is_some(), is_id);
        }
    }
}
