//! A tree's own view of shared memory and of the GPUs, where its spec asks for that.
//!
//! Namespaces belong to a thread, and its children inherit them. The kernel frees all that is in
//! them when the last of those has gone, so no ending and no crash can leave anything behind.
//! Every other mount stays shared with the host, so automounts come and go as they do there.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::statvfs::{FsFlags, statvfs},
};

use crate::{SharedMemory, Spec, kernel_file::KernelFile};

const SHM: &str = "/dev/shm";
const NONE: Option<&str> = None;

/// A new IPC namespace has the kernel's defaults for these, and not what the host was tuned to.
const IPC_LIMITS: [&str; 13] = [
    "kernel/shmmax",
    "kernel/shmall",
    "kernel/shmmni",
    "kernel/shm_rmid_forced",
    "kernel/sem",
    "kernel/msgmax",
    "kernel/msgmnb",
    "kernel/msgmni",
    "fs/mqueue/msg_max",
    "fs/mqueue/msg_default",
    "fs/mqueue/msgsize_max",
    "fs/mqueue/msgsize_default",
    "fs/mqueue/queues_max",
];

/// What to set apart.
pub(in crate::keeper) struct Namespaces {
    has_own_segments: bool,
    /// In `/dev/shm`. An image has mounts of its own anyway.
    has_own_files: bool,
    gpus: Option<Vec<u32>>,
}

impl Namespaces {
    pub(in crate::keeper) fn new(spec: &Spec) -> Self {
        let is_private = spec.shared_memory == SharedMemory::Private;
        Self {
            has_own_segments: is_private,
            has_own_files: is_private && spec.image.is_none(),
            gpus: spec.limits.gpus.clone(),
        }
    }

    pub(in crate::keeper) fn may_move_thread(&self) -> bool {
        let Self { has_own_segments, has_own_files, gpus } = self;
        *has_own_segments || *has_own_files || gpus.is_some()
    }

    /// Moves the calling thread. Without the privilege, that stays where it is.
    pub(in crate::keeper) fn enter(&self) -> io::Result<()> {
        if self.has_own_segments {
            enter_own_ipc()?;
        }
        let has_own_files = self.has_own_files;
        let denied = self.denied_gpus();
        let needs_mounts = has_own_files || !denied.is_empty();
        if !needs_mounts || has_unshared_automounts() || !try_unshare(CloneFlags::CLONE_NEWNS)? {
            return Ok(());
        }
        if has_own_files && keep_mounts_private(SHM)? {
            mount_own_shm()?;
        }
        if !denied.is_empty() && keep_mounts_private("/dev")? {
            denied.iter().try_for_each(|device| deny(device))?;
        }
        Ok(())
    }

    fn denied_gpus(&self) -> Vec<PathBuf> {
        let Some(allowed) = &self.gpus else { return Vec::new() };
        let is_denied = |name: &str| {
            let number = name.strip_prefix("nvidia").and_then(|number| number.parse().ok());
            number.is_some_and(|number| !allowed.contains(&number))
        };
        let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
        devices
            .filter(|device| is_denied(&device.file_name().to_string_lossy()))
            .map(|d| d.path())
            .collect()
    }
}

fn enter_own_ipc() -> io::Result<()> {
    let paths = IPC_LIMITS.map(|limit| Path::new("/proc/sys").join(limit));
    let hosts = paths.each_ref().map(fs::read);
    if try_unshare(CloneFlags::CLONE_NEWIPC)? {
        for (path, value) in paths.iter().zip(hosts) {
            // A kernel may lack a limit, and in a container they are read-only.
            let _ = value.and_then(|value| fs::write(path, value));
        }
    }
    Ok(())
}

/// Returns false if this process may not, or the kernel has no such namespaces.
fn try_unshare(namespace: CloneFlags) -> io::Result<bool> {
    match unshare(namespace) {
        Ok(()) => Ok(true),
        Err(Errno::EPERM | Errno::EINVAL | Errno::ENOSPC) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Without systemd, mounts may not propagate. What autofs mounted would then never reach the tree.
fn has_unshared_automounts() -> bool {
    let is_unshared = |line: &str| line.contains(" - autofs ") && !line.contains(" shared:");
    KernelFile::read("/proc/thread-self/mountinfo")
        .is_some_and(|mounts| mounts.lines().any(is_unshared))
}

/// Keeps what is mounted on `path` from showing on the host. Returns false if that cannot be: it is
/// no mount point, or a security module forbids it.
fn keep_mounts_private(path: &str) -> io::Result<bool> {
    match mount(NONE, path, NONE, MsFlags::MS_SLAVE, NONE) {
        Ok(()) => Ok(true),
        Err(Errno::EINVAL | Errno::ENOENT | Errno::EACCES | Errno::EPERM) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// An empty one, as large and as strict as the host's.
fn mount_own_shm() -> io::Result<()> {
    let host = statvfs(SHM)?;
    let mut flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    flags.set(MsFlags::MS_NOEXEC, host.flags().contains(FsFlags::ST_NOEXEC));
    let options = format!("mode=1777,size={}", host.blocks().saturating_mul(host.fragment_size()));
    Ok(mount(Some("shm"), SHM, Some("tmpfs"), flags, Some(&*options))?)
}

/// The node stays as it is, since the driver's tools would replace one that looked wrong. On a
/// `nodev` mount not even root can open it.
fn deny(device: &Path) -> io::Result<()> {
    mount(Some(device), device, NONE, MsFlags::MS_BIND, NONE)?;
    let no_devices =
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    Ok(mount(NONE, device, NONE, no_devices, NONE)?)
}
