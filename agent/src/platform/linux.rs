use std::{collections::BTreeMap, env, path::PathBuf};

use framewarden_supervisor::{Account, Bytes, Spec};

use crate::machine::DiskSpace;

pub(crate) const CONFIG: &str = crate::systemd::files::CONFIG;
pub(crate) const OS: &str = "Linux";
/// With this tag, Cuebot rounds the memory up to whole GiB rather than down.
pub(crate) const OS_TAG: &str = "64bit";
pub(crate) const SHELL: &str = "/bin/sh";

/// The service's config file.
pub(crate) fn installed_config() -> PathBuf {
    CONFIG.into()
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

/// What any program needs, besides the account's variables.
pub(crate) fn base_environment() -> BTreeMap<String, String> {
    [("PATH".into(), crate::opencue::DEFAULT_PATH.into())].into()
}

/// Has the shell that `spec.program` names run `text`.
pub(crate) fn set_shell_text(spec: &mut Spec, text: String) {
    spec.args = vec!["-c".into(), "--".into(), text];
}

pub(crate) fn disk_space(dir: &std::path::Path) -> std::io::Result<DiskSpace> {
    let space = nix::sys::statvfs::statvfs(dir)?;
    let block = Bytes(space.fragment_size());
    Ok(DiskSpace { total: block * space.blocks(), free: block * space.blocks_available() })
}
