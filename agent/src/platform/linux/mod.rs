pub(crate) mod children;
pub(crate) mod service;
pub(crate) mod shell;
mod signals;
pub(crate) mod systemd;

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, bail};
use framewarden_supervisor::{Account, Error, Preference, Supervisor};
pub(crate) use signals::{Orders, StopSignals};
pub(crate) use systemd::{FRAMES_UNIT, notify};
use systemd::{anchor, files, user_scope};

pub(crate) const OS: &str = "Linux";
/// With this tag, Cuebot rounds the memory up to whole GiB rather than down.
pub(crate) const OS_TAG: &str = "64bit";
pub(crate) const SHELL: &str = "/bin/sh";

/// The service's config file.
pub(crate) fn installed_config() -> PathBuf {
    files::CONFIG.into()
}

pub(crate) fn default_state_dir() -> PathBuf {
    let for_user = || {
        let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let home = || Some(env::home_dir()?.join(".local/state"));
        chosen.filter(|dir| dir.is_absolute()).or_else(home)
    };
    let parent = if Account::current().is_root() { None } else { for_user() };
    parent.unwrap_or_else(|| "/var/lib".into()).join("framewarden")
}

/// The journal takes standard error.
pub(crate) fn default_log_dir() -> Option<PathBuf> {
    None
}

/// What any program needs, besides the account's variables.
pub(crate) fn base_environment() -> BTreeMap<String, String> {
    [("PATH".into(), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into())].into()
}

/// In the frames' unit, or this process's cgroup or, for a user who can do nothing with that, one
/// from their systemd.
pub(crate) fn open_supervisor(
    state_dir: &Path,
    preference: Preference,
    anchor: Option<u32>,
) -> Result<Supervisor, Error> {
    if let Some(anchor) = anchor {
        return Supervisor::open_beside(state_dir, preference, anchor);
    }
    if preference != Preference::ProcessGroup && !Account::current().is_root() {
        match Supervisor::open(state_dir, Preference::Cgroup) {
            Err(Error::NoCgroup(_)) => {
                if let Err(error) = user_scope::enter() {
                    tracing::debug!("no scope from the user's systemd: {error:#}");
                }
            }
            opened => return opened,
        }
    }
    Supervisor::open(state_dir, preference)
}

/// The process whose cgroups are those of `unit`.
pub(crate) fn anchor_of(unit: &str) -> Result<u32> {
    anchor::pid(unit)
}

/// The pid stays, so neither systemd nor a container sees the agent stop.
pub(crate) fn replace_process(program: &Path) -> Result<()> {
    framewarden_supervisor::host::descriptors::restore_limit();
    let error = Command::new(program).args(env::args_os().skip(1)).exec();
    bail!("cannot restart as {}: {error}", program.display())
}

pub(crate) fn make_private(directory: &mut tempfile::Builder<'_, '_>) {
    directory.permissions(fs::Permissions::from_mode(0o700));
}

pub(crate) fn is_own(found: &fs::Metadata) -> bool {
    found.uid() == nix::unistd::geteuid().as_raw()
}
