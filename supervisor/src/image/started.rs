//! Finding the way into a container that runs, and taking it.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString},
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use nix::{
    errno::Errno,
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns},
    sys::{
        prctl,
        statvfs::{FsFlags, statvfs},
    },
    unistd,
};
use procfs::process::Process;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde::Deserialize;

use super::{
    home,
    spec::{Image, Start},
};
use crate::{Kill, KillCause};

/// For an image that sets none, as in both engines.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A container that runs, and that a process can enter.
#[derive(Clone)]
pub(crate) struct Started(Arc<Namespaces>);

struct Namespaces {
    /// Of the container's shell.
    pid: u32,
    /// Rootless Podman's, without which its mounts cannot be entered.
    users: Option<File>,
    mounts: File,
    root: File,
    /// The mounts whose files come from the image: its root, and its volumes.
    image_mounts: Vec<CString>,
    /// The mounts below one that is read-only, which the engines leave writable, with their flags.
    to_make_read_only: Vec<(CString, MsFlags)>,
    variables: BTreeMap<String, String>,
    is_privileged: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mount {
    r#type: String,
    destination: String,
    #[serde(rename = "RW")]
    is_writable: bool,
}

impl Started {
    pub(super) fn find(start: &Start, is_rootless: bool) -> io::Result<Self> {
        let Image { engine, shell, extra_path, is_privileged, .. } = &start.image;
        let format = "[{{.State.Pid}}, {{json .Config.Env}}, {{json .Mounts}}]";
        let answer = engine.ask(["container", "inspect", "--format", format, &start.name])?;
        let (pid, assignments, mounts): (u32, Option<Vec<String>>, Option<Vec<Mount>>) =
            serde_json::from_str(&answer)?;
        let mounts = mounts.unwrap_or_default();
        let volumes = mounts.iter().filter(|mount| mount.r#type == "volume");
        let image_mounts = volumes.map(|volume| &*volume.destination).chain(["/"]);
        let unreachable = |cause| {
            let shell = shell.display();
            io::Error::other(format!(
                "cannot reach its first process ({cause}); {shell} must work in it, and the runtime must be this host's own"
            ))
        };
        let open = |name| File::open(format!("/proc/{pid}/{name}")).map_err(unreachable);
        let namespaces = Namespaces {
            pid,
            users: is_rootless.then(|| open("ns/user")).transpose()?,
            mounts: open("ns/mnt")?,
            root: open("root")?,
            image_mounts: image_mounts.map(CString::new).collect::<Result<_, _>>()?,
            to_make_read_only: writable_below_read_only(pid, &mounts).map_err(unreachable)?,
            variables: variables(&assignments.unwrap_or_default(), extra_path.as_deref()),
            is_privileged: *is_privileged,
        };
        // A daemon on another host, or outside our pid namespace, names some other process.
        let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let is_hosts =
            namespaces.mounts.metadata()?.ino() == Path::new("/proc/self/ns/mnt").metadata()?.ino();
        if is_hosts || !command.ends_with(format!("\0{}\0", start.name).as_bytes()) {
            return Err(unreachable(io::Error::other(format!("pid {pid} is another"))));
        }
        // Root makes the folder, so only a tree that has the keeper's rights may say where.
        let chosen =
            start.home.as_ref().filter(|_| start.account.uid == unistd::geteuid().as_raw());
        let home = chosen.unwrap_or(&start.account.home);
        let binds = mounts.iter().filter(|mount| mount.r#type == "bind");
        let binds: Vec<_> = binds.map(|mount| Path::new(&mount.destination)).collect();
        if let Err(why) = home::provide(&namespaces.root, &binds, home, &start.account) {
            start.note(&format!("cannot provide the home {home:?}: {why}; mount one there"));
        }
        Ok(Self(namespaces.into()))
    }

    /// A kill, if the container's shell has gone: the engine then feels free to delete its files.
    pub(crate) fn check_stopped(&self) -> Option<Kill> {
        let is_stopped = match fs::metadata(format!("/proc/{}/ns/mnt", self.0.pid)) {
            Ok(now) => now.ino() != self.0.mounts.metadata().ok()?.ino(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        is_stopped.then(|| {
            Kill::new(KillCause::Shutdown, "the container runtime", "its container was stopped")
        })
    }

    /// The image's own.
    pub(crate) fn variables(&self) -> &BTreeMap<String, String> {
        &self.0.variables
    }

    /// Safe between `fork` and `exec`. It must come before a change of user.
    pub(crate) fn enter(&self) -> io::Result<()> {
        let Namespaces { users, mounts, root, image_mounts, is_privileged, .. } = &*self.0;
        if let Some(users) = users {
            setns(users, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(mounts, CloneFlags::CLONE_NEWNS)?;
        unistd::fchdir(root)?;
        unistd::chroot(c".")?;
        for (path, flags) in &self.0.to_make_read_only {
            match mount(None::<&CStr>, &**path, None::<&CStr>, *flags, None::<&CStr>) {
                // It has been unmounted since, or is one that root cannot reach, such as a user's FUSE.
                Err(Errno::ENOENT | Errno::EINVAL | Errno::EACCES | Errno::ESTALE) => {}
                remounted => remounted?,
            }
        }
        if *is_privileged {
            return Ok(());
        }
        // A user namespace has no devices in its mounts anyway.
        if users.is_none() {
            image_mounts.iter().try_for_each(|path| deny_devices(path))?;
        }
        // With these gone, not even root has a capability after `exec`. The kernel may know more
        // of them than we do, and refuses the first number past its own.
        for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            match remove_capability_from_bounding_set(capability) {
                Err(rustix::io::Errno::INVAL) => break,
                removed => removed?,
            }
        }
        Ok(prctl::set_no_new_privs()?)
    }
}

/// `configured` are the mounts that the engine was asked for. Each keeps the mode that it was given.
fn writable_below_read_only(pid: u32, configured: &[Mount]) -> io::Result<Vec<(CString, MsFlags)>> {
    let mut found = Vec::new();
    for entry in
        Process::new(pid.cast_signed()).and_then(|p| p.mountinfo()).map_err(io::Error::other)?
    {
        let path = entry.mount_point.to_string_lossy().replace("\\040", " ");
        let above =
            configured.iter().filter(|mount| Path::new(&path).starts_with(&mount.destination));
        let nearest = above.max_by_key(|mount| mount.destination.len());
        let has = |option| entry.mount_options.contains_key(option);
        if nearest.is_some_and(|mount| !mount.is_writable) && has("rw") {
            let mut flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
            flags.set(MsFlags::MS_NODEV, has("nodev"));
            flags.set(MsFlags::MS_NOSUID, has("nosuid"));
            flags.set(MsFlags::MS_NOEXEC, has("noexec"));
            found.push((CString::new(path)?, flags));
        }
    }
    Ok(found)
}

/// An image can bring a node for any device, and the engine's own filter holds only for its shell.
fn deny_devices(path: &CStr) -> nix::Result<()> {
    let before = statvfs(path)?.flags();
    let mut flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_NODEV | MsFlags::MS_NOSUID;
    flags.set(MsFlags::MS_RDONLY, before.contains(FsFlags::ST_RDONLY));
    flags.set(MsFlags::MS_NOEXEC, before.contains(FsFlags::ST_NOEXEC));
    mount(None::<&CStr>, path, None::<&CStr>, flags, None::<&CStr>)
}

fn variables(assignments: &[String], extra_path: Option<&str>) -> BTreeMap<String, String> {
    let pairs = assignments.iter().filter_map(|assignment| assignment.split_once('='));
    let is_blanked_proxy =
        |name: &str, value: &str| value.is_empty() && name.to_lowercase().ends_with("_proxy");
    let mut variables: BTreeMap<String, String> = pairs
        .filter(|(name, value)| !is_blanked_proxy(name, value))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let path = variables.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    path.extend(extra_path.into_iter().flat_map(|extra| [":", extra]));
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_without_a_path_gets_the_usual_one_and_the_jobs() {
        let found = variables(&["http_proxy=".into()], Some("/job"));
        assert_eq!(found, [("PATH".into(), format!("{DEFAULT_PATH}:/job"))].into());
    }
}
