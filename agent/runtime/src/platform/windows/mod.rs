pub mod children;

pub mod shell;
mod signals;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Component, Path, PathBuf},
    sync::{LazyLock, Mutex, PoisonError},
};

use anyhow::{Result, bail};
use framewarden_supervisor::{
    Account, Error, Keeper, Metadata, Options, Recovery, Supervisor,
    host::{Label, LoadAverage},
};

pub use signals::StopSignals;

pub const OS: &str = "Windows";
pub const OS_TAG: &str = "windows";
pub const SHELL: &str = "cmd.exe";
/// Ends the command line that the service manager runs.
pub const SERVICE_FLAG: &str = "--windows-service";

/// The variables that Windows gives every program, and without which many do not start.
pub const SYSTEM_VARIABLES: [&str; 31] = [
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
pub fn installed_config() -> PathBuf {
    data_dir().join("framewarden.toml")
}

pub fn default_state_dir() -> PathBuf {
    let is_system_wide = is_service() || Account::current().is_root();
    let own = env::var_os("LOCALAPPDATA").filter(|_| !is_system_wide);
    own.map_or_else(data_dir, |own| Path::new(&own).join("framewarden")).join("state")
}

/// A service has no standard error.
pub fn default_log_dir() -> Option<PathBuf> {
    is_service().then(service_log_dir)
}

/// What any program needs, besides the account's variables.
pub fn base_environment() -> BTreeMap<String, String> {
    let root = windows_dir().display().to_string();
    let mut path = format!(
        r"{root}\system32;{root};{root}\System32\Wbem;{root}\System32\WindowsPowerShell\v1.0"
    );
    // For `framewarden release`.
    if let Some(own_folder) = env::current_exe().ok().as_deref().and_then(Path::parent) {
        path += &format!(";{}", own_folder.display());
    }
    let system =
        SYSTEM_VARIABLES.iter().filter_map(|name| Some((name.to_string(), env::var(name).ok()?)));
    system.chain([("PATH".into(), path)]).collect()
}

/// A path that starts at the root and names no drive, as `/shots` does, where RQD's service has it.
pub fn on_system_drive(path: &Path) -> Option<PathBuf> {
    let has_no_drive = path.components().next() == Some(Component::RootDir);
    has_no_drive
        .then(|| folder("SystemDrive", "C:").components().chain(path.components()).collect())
}

/// How many logical processors were busy over about the last minute.
pub fn load_average() -> f64 {
    static AVERAGE: LazyLock<Mutex<LoadAverage>> = LazyLock::new(Mutex::default);
    AVERAGE.lock().unwrap_or_else(PoisonError::into_inner).read()
}

pub async fn open_supervisor<M: Metadata>(
    state_dir: &Path,
    options: Options,
) -> Result<(Supervisor<M>, Recovery<M>), Error> {
    let opened = Supervisor::open(state_dir, Keeper::this_program(), options).await?;
    // An install has done this only for the usual directory.
    if frames_drop_elevation() {
        let failure =
            |cause| Error::Io { action: "keep frames out of", path: state_dir.into(), cause };
        Label::ReadOnly.apply_to(state_dir).map_err(failure)?;
    }
    Ok(opened)
}

pub async fn anchor_of(_unit: &str) -> Result<u32> {
    bail!("frames-unit names a systemd unit, and Windows needs none; remove it")
}

/// Windows is bound only by memory.
pub fn task_limit(_anchor: Option<u32>) -> Option<u32> {
    None
}

pub async fn weigh_frames_unit(_unit: &str, _anchor: u32, _is_desktop: bool) {}

/// Windows has no limit on open files to raise.
pub fn claim_descriptors() -> usize {
    usize::MAX
}

/// Windows has no `exec`, so the caller starts afresh in this process.
pub fn replace_process(_program: &Path) -> Result<()> {
    Ok(())
}

/// An account's temporary folder is its own already.
pub fn make_private(_directory: &mut tempfile::Builder<'_, '_>) {}

/// Whatever is in an account's temporary folder is its own.
pub fn is_own(_found: &fs::Metadata) -> bool {
    true
}

/// A file's owner is not looked up here, so it counts as somebody else's.
pub fn belongs_to(_found: &fs::Metadata, _user: &str) -> bool {
    false
}

/// The service's frames share its account, so only this keeps them from its rights. An agent that
/// somebody has started in a prompt runs them as that prompt would.
pub fn frames_drop_elevation() -> bool {
    is_service()
}

/// Whether the service manager started this process.
pub fn is_service() -> bool {
    env::args_os().next_back().is_some_and(|last| last == SERVICE_FLAG)
}

pub fn data_dir() -> PathBuf {
    folder("ProgramData", r"C:\ProgramData").join("framewarden")
}

pub fn service_log_dir() -> PathBuf {
    data_dir().join("logs")
}

pub fn program_dir() -> PathBuf {
    folder("ProgramFiles", r"C:\Program Files").join("framewarden")
}

pub fn windows_dir() -> PathBuf {
    folder("SystemRoot", r"C:\Windows")
}

fn folder(variable: &str, usual: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| usual.into()).into()
}
