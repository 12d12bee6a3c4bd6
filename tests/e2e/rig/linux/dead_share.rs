//! A file system whose server never answers, so that even a read of it hangs.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    thread,
};

use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
};

use super::Site;

pub(crate) struct DeadShare {
    pub(crate) path: PathBuf,
    /// Closing it fails every call that waits.
    server: Option<File>,
    /// The mount namespace that it is in.
    namespace: File,
}

impl DeadShare {
    /// Make it before the agent starts, which has a copy of the mounts of that moment.
    pub(crate) fn new(site: &Site, name: &str) -> Self {
        let path = site.path(name);
        fs::create_dir(&path).unwrap();
        Self::over(&path, std::process::id())
    }

    /// Hides a folder from a process that runs already, and from those that share its mounts.
    pub(crate) fn over(path: &Path, pid: u32) -> Self {
        let server = File::options().read(true).write(true).open("/dev/fuse");
        let server = server.expect("this case needs FUSE");
        let options =
            format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", server.as_raw_fd());
        let namespace = File::open(format!("/proc/{pid}/ns/mnt")).unwrap();
        let share = Self { path: path.into(), server: Some(server), namespace };
        let flags = MsFlags::empty();
        share.within(|| mount(Some("dead"), path, Some("fuse"), flags, Some(&*options))).unwrap();
        share
    }

    /// Every call then fails at once.
    pub(crate) fn disconnect(&mut self) {
        self.server = None;
    }

    fn within(&self, work: impl FnOnce() -> nix::Result<()> + Send) -> nix::Result<()> {
        let enter_and_work = || {
            unshare(CloneFlags::CLONE_FS)?;
            setns(&self.namespace, CloneFlags::CLONE_NEWNS)?;
            work()
        };
        thread::scope(|scope| scope.spawn(enter_and_work).join().unwrap())
    }
}

impl Drop for DeadShare {
    fn drop(&mut self) {
        let _ = self.within(|| umount2(&self.path, MntFlags::MNT_DETACH));
    }
}
