//! The state directory. `docs/architecture.md` describes the format.

mod attempt_dir;
mod heartbeat;
mod id;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod record;
mod reserved_space;

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use reserved_space::ReservedSpace;
use serde::de::DeserializeOwned;

use crate::{
    account::{check_owner, open_to_inspect},
    error::{Doing, Error},
    process,
};

pub(crate) use attempt_dir::{AttemptDir, LaunchRecord, Started};
pub use id::{AttemptId, InvalidAttemptId};
pub(crate) use record::Record;

/// How long a kill waits for its cause to reach the disk.
pub(crate) const KILL_RECORD_TIMEOUT: Duration = Duration::from_millis(500);

/// The file that [`Store::probe`] writes. It is larger than a launch record usually is.
const PROBE_FILE: &str = "probe";
const PROBE_BYTES: usize = 64 << 10;

/// A state directory that this process has locked, or only reads.
pub(crate) struct Store {
    root: PathBuf,
    lock: File,
    /// Read once, so that a passing error is never taken for a reboot.
    pub(crate) boot_id: String,
    /// How many blocks of reserved space there were when they were last counted.
    allocated: Mutex<usize>,
    leases: Arc<AtomicUsize>,
}

/// An attempt's share of the reserved space, for as long as it may have records to write.
pub(crate) struct SpaceLease {
    leases: Arc<AtomicUsize>,
}

impl Drop for SpaceLease {
    fn drop(&mut self) {
        self.leases.fetch_sub(1, Relaxed);
    }
}

impl Store {
    pub(crate) fn open(root: &Path) -> Result<Self, Error> {
        create_private(root)?;
        let root = os::resolve(root).doing("resolve", root)?;
        // On Windows, the owner of a folder can replace what another account has put in it.
        #[cfg(windows)]
        check_owner(&root, &open_to_inspect(&root).doing("inspect", &root)?)?;
        let lock = lock(&root)?;
        let boot_id = process::boot_id()?;
        let store =
            Self { lock, root, boot_id, allocated: Mutex::default(), leases: Arc::default() };
        for subdirectory in Subdirectory::ALL {
            store.prepare(subdirectory)?;
        }
        store.remove_stale_files();
        Ok(store)
    }

    /// For reading alone. It takes no lock, and makes and removes nothing.
    pub(crate) fn inspect(root: &Path) -> Result<Self, Error> {
        let root = os::resolve(root).doing("resolve", root)?;
        let path = root.join("lock");
        let lock = os::open_record(&path).doing("open", &path)?;
        let boot_id = process::boot_id()?;
        Ok(Self { lock, root, boot_id, allocated: Mutex::default(), leases: Arc::default() })
    }

    pub(crate) fn lease_space(&self) -> SpaceLease {
        self.leases.fetch_add(1, Relaxed);
        SpaceLease { leases: self.leases.clone() }
    }

    /// Sees to it that each attempt with a lease can finish its records, however full the disk gets.
    pub(crate) fn reserve_space(&self) -> Result<(), Error> {
        let space = ReservedSpace::of(&self.root);
        let mut allocated = self.allocated.lock().unwrap_or_else(PoisonError::into_inner);
        if !space.is_intact() {
            *allocated = 0;
            self.prepare(Subdirectory::ReservedSpace)?;
        }
        let wanted = self.blocks_wanted();
        space.allocate(*allocated..wanted)?;
        *allocated = wanted.max(*allocated);
        Ok(())
    }

    /// Writes what one more attempt would, and removes that again.
    pub(crate) fn probe(&self) -> Result<(), Error> {
        let _lease = self.lease_space();
        self.reserve_space()?;
        let path = self.root.join(PROBE_FILE);
        // A crash may have left one.
        let _ = fs::remove_file(&path);
        let written =
            os::create_record(&path).and_then(|mut file| file.write_all(&vec![0; PROBE_BYTES]));
        let _ = fs::remove_file(&path);
        written.doing("write", &path)
    }

    /// Ends a lease, and frees the space that a busier time reserved.
    pub(crate) fn end_lease(&self, lease: SpaceLease) {
        drop(lease);
        let space = ReservedSpace::of(&self.root);
        let mut allocated = self.allocated.lock().unwrap_or_else(PoisonError::into_inner);
        if space.is_intact() {
            let kept = reserved_space::max_kept(self.blocks_wanted());
            space.remove_from(kept);
            *allocated = kept.min(*allocated);
        }
    }

    fn blocks_wanted(&self) -> usize {
        self.leases.load(Relaxed) * reserved_space::PER_ATTEMPT
    }

    /// Tells this directory's cgroups and processes from another supervisor's. It depends on the path
    /// alone, so that they are still recognised after the directory has been wiped.
    pub(crate) fn owner_tag(&self) -> String {
        format!(
            "framewarden-{:016x}-",
            crate::stable_hash(self.root.as_os_str().as_encoded_bytes())
        )
    }

    /// The caller's record of what belongs to no one attempt.
    pub(crate) fn host_note<N>(&self) -> Record<N> {
        Record::at(self.root.join("host.json"))
    }

    /// How long ago the directory's holder was last known to be alive.
    pub(crate) fn since_heartbeat(&self) -> Option<Duration> {
        heartbeat::age(&self.lock, &self.boot_id)
    }

    pub(crate) fn heartbeat(&self) {
        let _ = heartbeat::write(&self.lock, &self.boot_id);
    }

    pub(crate) fn dir(&self, subdirectory: Subdirectory, id: AttemptId) -> AttemptDir {
        AttemptDir::at(self.root.join(subdirectory.name()).join(id.to_string()))
    }

    /// The attempts in a subdirectory. Anything else found there is set aside.
    pub(crate) fn list(&self, subdirectory: Subdirectory) -> Result<Vec<AttemptId>, Error> {
        let folder = self.root.join(subdirectory.name());
        let mut ids = Vec::new();
        for entry in fs::read_dir(&folder).doing("list", &folder)? {
            let entry = entry.doing("list", &folder)?;
            match entry.file_name().to_string_lossy().parse() {
                Ok(id) => ids.push(id),
                Err(_) => {
                    let cause = "it is not an attempt's directory".into();
                    self.set_aside(&entry.path(), &Error::Damaged { path: entry.path(), cause });
                }
            }
        }
        Ok(ids)
    }

    /// The same, passing over anything else.
    pub(crate) fn peek(&self, subdirectory: Subdirectory) -> impl Iterator<Item = AttemptId> {
        let entries = fs::read_dir(self.root.join(subdirectory.name())).into_iter().flatten();
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Reads a record, and sets it aside if it is damaged. An I/O error may pass, and is returned.
    pub(crate) fn read_or_set_aside<T: DeserializeOwned>(
        &self,
        record: &Record<T>,
    ) -> Result<Option<T>, Error> {
        match record.read() {
            Err(damage) if damage.is_damage() => {
                self.set_aside(record.path(), &damage);
                Ok(None)
            }
            read => read,
        }
    }

    /// Moves something damaged out of the way, where a person can look at it.
    pub(crate) fn set_aside(&self, path: &Path, why: &Error) {
        let name = path
            .strip_prefix(&self.root)
            .unwrap_or(path)
            .to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "-");
        let subdirectory = self.root.join(Subdirectory::Damaged.name());
        let place = subdirectory.join(format!("{name}-{:08x}", fastrand::u32(..)));
        match create_private(&subdirectory)
            .and_then(|()| fs::rename(path, &place).doing("move", path))
        {
            Ok(()) => tracing::warn!("{why}; set aside as {}", place.display()),
            Err(error) => tracing::warn!("{why}; {error}"),
        }
    }

    /// Removes what a crash cut short. A temp file inside an attempt's directory goes when that does.
    fn remove_stale_files(&self) {
        let ending_in = |extension: &'static str, folder: &Path| {
            let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path());
            paths.filter(move |path| path.extension().is_some_and(|found| found == extension))
        };
        for temp_file in ending_in(TEMP_FILE, &self.root) {
            if temp_file.file_prefix() == self.host_note::<()>().path().file_prefix() {
                let _ = fs::remove_file(temp_file);
            }
        }
        for subdirectory in [Subdirectory::Attempts, Subdirectory::History] {
            for removed in ending_in(REMOVED, &self.root.join(subdirectory.name())) {
                let _ = fs::remove_dir_all(removed);
            }
        }
    }

    /// Keepers run what these folders hold, so nobody else may write to them.
    fn prepare(&self, subdirectory: Subdirectory) -> Result<(), Error> {
        let path = self.root.join(subdirectory.name());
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

/// The file in an attempt's directory by which its keeper is reached.
pub(crate) const KEEPER_ADDRESS: &str = if cfg!(windows) { "keeper.pipe" } else { "keeper.sock" };
/// The extension of an attempt's directory that is being removed.
const REMOVED: &str = "gone";
/// The extension of a file that is not yet in its place.
const TEMP_FILE: &str = "draft";

/// The folders of a state directory.
#[derive(Clone, Copy)]
pub(crate) enum Subdirectory {
    /// Running, or ended and still wanted by the caller.
    Attempts,
    History,
    Damaged,
    ReservedSpace,
}

impl Subdirectory {
    const ALL: [Self; 4] = [Self::Attempts, Self::History, Self::Damaged, Self::ReservedSpace];

    fn name(self) -> &'static str {
        match self {
            Self::Attempts => "attempts",
            Self::History => "history",
            Self::Damaged => "damaged",
            Self::ReservedSpace => "spares",
        }
    }
}
