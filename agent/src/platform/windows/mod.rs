pub(crate) mod children;
pub(crate) mod service;
pub(crate) mod shell;
mod signals;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use framewarden_supervisor::{Account, Error, Preference, Supervisor};
pub(crate) use service::session as notify;
pub(crate) use signals::{Orders, StopSignals};

pub(crate) const OS: &str = "Windows";
pub(crate) const OS_TAG: &str = "windows";
pub(crate) const SHELL: &str = "cmd.exe";
/// There is none.
pub(crate) const FRAMES_UNIT: &str = "";

/// Those that Windows gives every program, and without which many do not start.
const SYSTEM_VARIABLES: [&str; 31] = [
    "ALLUSERSPROFILE",
    "APPDATA",
    "CommonProgramFiles",
    "CommonProgramFiles(x86)",
    "CommonProgramW6432",
    "COMPUTERNAME",
    "ComSpec",
    "DriverData",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "NUMBER_OF_PROCESSORS",
    "OS",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "PROCESSOR_IDENTIFIER",
    "ProgramData",
    "ProgramFiles",
    "ProgramFiles(x86)",
    "ProgramW6432",
    "PSModulePath",
    "PUBLIC",
    "SystemDrive",
    "SystemRoot",
    "TEMP",
    "TMP",
    "USERDNSDOMAIN",
    "USERDOMAIN",
    "USERNAME",
    "USERPROFILE",
    "windir",
];

/// The service's config file.
pub(crate) fn installed_config() -> PathBuf {
    data_dir().join("framewarden.toml")
}

pub(crate) fn default_state_dir() -> PathBuf {
    let is_machines = notify::is_service() || Account::current().is_root();
    let own = env::var_os("LOCALAPPDATA").filter(|_| !is_machines);
    own.map_or_else(data_dir, |own| Path::new(&own).join("framewarden")).join("state")
}

/// A service has no standard error.
pub(crate) fn default_log_dir() -> Option<PathBuf> {
    notify::is_service().then(service_log_dir)
}

/// What any program needs, besides the account's variables.
pub(crate) fn base_environment() -> BTreeMap<String, String> {
    let root = folder("SystemRoot", r"C:\Windows").display().to_string();
    let path = format!(
        r"{root}\system32;{root};{root}\System32\Wbem;{root}\System32\WindowsPowerShell\v1.0"
    );
    let system =
        SYSTEM_VARIABLES.iter().filter_map(|name| Some((name.to_string(), env::var(name).ok()?)));
    system.chain([("PATH".into(), path)]).collect()
}

pub(crate) fn open_supervisor(
    state_dir: &Path,
    preference: Preference,
    _anchor: Option<u32>,
) -> Result<Supervisor, Error> {
    Supervisor::open(state_dir, preference)
}

pub(crate) fn anchor_of(_unit: &str) -> Result<u32> {
    bail!("frames-unit names a systemd unit, and Windows needs none; remove it")
}

/// Windows cannot, so the caller starts afresh in this process.
pub(crate) fn replace_process(_program: &Path) -> Result<()> {
    Ok(())
}

/// An account's temporary folder is its own already.
pub(crate) fn make_private(_directory: &mut tempfile::Builder<'_, '_>) {}

/// Likewise.
pub(crate) fn is_own(_found: &fs::Metadata) -> bool {
    true
}

fn data_dir() -> PathBuf {
    folder("ProgramData", r"C:\ProgramData").join("framewarden")
}

fn service_log_dir() -> PathBuf {
    data_dir().join("logs")
}

fn folder(variable: &str, usual: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| usual.into()).into()
}
