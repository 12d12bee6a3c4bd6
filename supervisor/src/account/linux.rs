use std::{
    ffi::CString,
    fs::File,
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use nix::{
    libc,
    unistd::{self, Gid, Uid, User},
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Account;
use crate::{
    RunAs,
    error::{Doing, Error},
};

impl Account {
    /// Looks a user up by id. This may wait on a directory server.
    pub fn by_uid(uid: u32) -> io::Result<Option<Self>> {
        User::from_uid(Uid::from_raw(uid))?.map(Self::with_groups).transpose()
    }

    /// Looks a user up by name. This may wait on a directory server.
    pub fn by_name(name: &str) -> io::Result<Option<Self>> {
        User::from_name(name)?.map(Self::with_groups).transpose()
    }

    /// This process's own account. A container may run it under an id that has no name.
    pub fn current() -> Self {
        let (uid, gid) = (Uid::effective(), Gid::effective().as_raw());
        let groups = unistd::getgroups().unwrap_or_default();
        let groups = groups.into_iter().map(Gid::as_raw).chain([gid]).collect();
        let (name, home, shell) = match User::from_uid(uid) {
            Ok(Some(user)) => (user.name, user.dir, user.shell),
            _ => (uid.to_string(), "/".into(), "/bin/sh".into()),
        };
        Self { name, uid: uid.as_raw(), gid, groups, home, shell }
    }

    /// Whether it may do anything on this host.
    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    fn with_groups(user: User) -> io::Result<Self> {
        let groups = unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        Ok(Self {
            name: user.name,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups: groups.into_iter().map(Gid::as_raw).collect(),
            home: user.dir,
            shell: user.shell,
        })
    }

    pub(crate) fn resolve(run_as: &RunAs) -> Result<Self, String> {
        let RunAs::User { name, fallback, gid } = run_as else { return Ok(Self::current()) };
        let find = |name: &str| {
            Self::by_name(name).map_err(|cause| format!("cannot look up user {name:?}: {cause}"))
        };
        let account = match (find(name)?, fallback) {
            (Some(account), _) => account,
            (None, Some(fallback)) => find(fallback)?.ok_or_else(|| {
                format!("this host knows neither user {name:?} nor the fallback {fallback:?}")
            })?,
            (None, None) => {
                return Err(format!(
                    "this host has no user {name:?}; add the account, or name a fallback user"
                ));
            }
        };
        let own = Uid::effective();
        if account.uid == 0 {
            Err(format!("user {:?} is root; submit the job as an ordinary user", account.name))
        } else if !own.is_root() && own.as_raw() != account.uid {
            Err(format!(
                "the agent runs as uid {own} and cannot become {:?}; start it as root, or have it \
                 run every frame under its own account",
                account.name
            ))
        } else {
            Ok(Self { gid: gid.unwrap_or(account.gid), ..account })
        }
    }

    /// Leaves the calling thread, for the rest of its life, with this account's rights alone.
    pub(crate) fn act_for_thread(&self) -> io::Result<()> {
        self.credentials().map_or(Ok(()), |credentials| credentials.borrow_for_thread())
    }

    /// What it takes to become this account, or `None` if this process already is.
    pub(crate) fn credentials(&self) -> Option<Credentials> {
        (Uid::effective().as_raw() != self.uid).then(|| Credentials {
            uid: thread::Uid::from_raw(self.uid),
            gid: thread::Gid::from_raw(self.gid),
            groups: self.groups.iter().copied().map(thread::Gid::from_raw).collect(),
        })
    }
}

/// Changes identity through bare system calls, which affect one thread and are safe after `fork`.
pub(crate) struct Credentials {
    uid: thread::Uid,
    gid: thread::Gid,
    groups: Vec<thread::Gid>,
}

impl Credentials {
    /// Becomes the account, for good once `exec` has replaced the saved id. Until then that id keeps
    /// the account from tracing a child that shares its keeper's memory.
    pub(crate) fn assume(&self) -> io::Result<()> {
        self.assume_groups()?;
        thread::set_thread_res_uid(self.uid, self.uid, rustix::process::geteuid())?;
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        Ok(thread::set_capabilities(None, sets)?)
    }

    /// Gives this thread the account's rights alone. The real id stays, so that the account's
    /// processes cannot signal the keeper through this thread.
    fn borrow_for_thread(&self) -> io::Result<()> {
        self.assume_groups()?;
        let real = rustix::process::getuid();
        thread::set_thread_res_uid(real, self.uid, real)?;
        // The change has cleared the thread's effective capabilities. It gets back the one that
        // opens no file: in a process that has called `mlockall`, it could not allocate without it.
        let mut capabilities = thread::capabilities(None)?;
        capabilities.effective = capabilities.permitted & CapabilitySet::IPC_LOCK;
        Ok(thread::set_capabilities(None, capabilities)?)
    }

    fn assume_groups(&self) -> io::Result<()> {
        thread::set_thread_groups(&self.groups)?;
        Ok(thread::set_thread_res_gid(self.gid, self.gid, self.gid)?)
    }
}

pub(crate) fn check_owner(path: &Path, file: &File) -> Result<(), Error> {
    match file.metadata().doing("inspect", path)?.uid() {
        owner if owner == Uid::effective().as_raw() => Ok(()),
        owner => Err(Error::NotOurs { path: path.to_owned(), owner }),
    }
}

pub(crate) fn open_to_inspect(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)
}
