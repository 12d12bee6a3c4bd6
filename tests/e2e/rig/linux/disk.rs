//! A small file system of the test's own, to fill up or to hang.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
};

use super::Site;

/// Make it before the agent starts, which has a copy of the mounts of that moment.
pub(crate) struct Disk {
    pub(crate) path: PathBuf,
}

impl Disk {
    /// In memory, so it cannot hang.
    pub(crate) fn small(site: &Site, name: &str) -> Self {
        Self::mount(site, name, &["-t", "tmpfs", "-o", "size=1m", "tmpfs"])
    }

    /// It has room for a few files and folders.
    pub(crate) fn of_few_files(site: &Site, name: &str) -> Self {
        Self::mount(site, name, &["-t", "tmpfs", "-o", "nr_inodes=16", "tmpfs"])
    }

    pub(crate) fn allow_files(&self, count: u32) {
        run("mount", &["-o", &format!("remount,nr_inodes={count}"), self.path.to_str().unwrap()]);
    }

    pub(crate) fn freezable(site: &Site, name: &str) -> Self {
        let image = site.path(&format!("{name}.img"));
        File::create(&image).unwrap().set_len(16 << 20).unwrap();
        run("mke2fs", &["-q", "-t", "ext4", image.to_str().unwrap()]);
        Self::mount(site, name, &["-o", "loop", image.to_str().unwrap()])
    }

    pub(crate) fn fill(&self) {
        let mut ballast = File::create(self.path.join("ballast")).unwrap();
        while ballast.write_all(&[0; 4096]).is_ok() {}
    }

    pub(crate) fn make_room(&self) {
        fs::remove_file(self.path.join("ballast")).unwrap();
    }

    /// Every write then waits, and not even SIGKILL ends the wait.
    pub(crate) fn freeze(&self) {
        run("fsfreeze", &["--freeze", self.path.to_str().unwrap()]);
    }

    pub(crate) fn thaw(&self) {
        run("fsfreeze", &["--unfreeze", self.path.to_str().unwrap()]);
    }

    fn mount(site: &Site, name: &str, source: &[&str]) -> Self {
        let path = site.path(name);
        fs::create_dir(&path).unwrap();
        run("mount", &[source, &[path.to_str().unwrap()]].concat());
        fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
        Self { path }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Both fail harmlessly on a disk that is not frozen, or not mounted.
        let _ = Command::new("fsfreeze").arg("--unfreeze").arg(&self.path).output();
        let _ = Command::new("umount").arg("--lazy").arg(&self.path).output();
    }
}

fn run(program: &str, arguments: &[&str]) {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}
