//! A file system whose server never answers, so that even a read of it hangs.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::PathBuf,
};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::Site;

/// Make it before the agent starts, which has a copy of the mounts of that moment.
pub(crate) struct DeadShare {
    pub(crate) path: PathBuf,
    /// Closing it fails every call that waits.
    _server: File,
}

impl DeadShare {
    pub(crate) fn new(site: &Site, name: &str) -> Self {
        let path = site.path(name);
        fs::create_dir(&path).unwrap();
        let server = File::options().read(true).write(true).open("/dev/fuse");
        let server = server.expect("this case needs FUSE");
        let options =
            format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", server.as_raw_fd());
        mount(Some("dead"), &path, Some("fuse"), MsFlags::empty(), Some(&*options)).unwrap();
        Self { path, _server: server }
    }
}

impl Drop for DeadShare {
    fn drop(&mut self) {
        let _ = umount2(&self.path, MntFlags::MNT_DETACH);
    }
}
