pub mod children;
pub mod shell;
mod signals;
mod systemd;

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

use anyhow::{Context, Result, bail};
use framewarden_supervisor::{
    Account, Error, Keeper, Metadata, Options, Preference, Recovery, Supervisor,
    host::{self, descriptors},
};
pub use signals::{StopSignals, is_ignored};

pub const OS: &str = "Linux";
/// With this tag, Cuebot rounds the memory up to whole GiB rather than down.
pub const OS_TAG: &str = "64bit";
pub const SHELL: &str = "/bin/sh";

/// The service's config file.
pub fn installed_config() -> PathBuf {
    "/etc/framewarden/framewarden.toml".into()
}

pub fn default_state_dir() -> PathBuf {
    let for_user = || {
        let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let home = || Some(env::home_dir()?.join(".local/state"));
        chosen.filter(|dir| dir.is_absolute()).or_else(home)
    };
    let parent = if Account::current().is_root() { None } else { for_user() };
    parent.unwrap_or_else(|| "/var/lib".into()).join("framewarden")
}

/// The journal takes standard error.
pub fn default_log_dir() -> Option<PathBuf> {
    None
}

/// What any program needs, besides the account's variables.
pub fn base_environment() -> BTreeMap<String, String> {
    [("PATH".into(), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into())].into()
}

/// Chooses where the frames' cgroups go: in the anchor's unit, or else below this process's
/// cgroup. A user who may not write there asks their systemd for a delegated scope first.
pub async fn open_supervisor<M: Metadata>(
    state_dir: &Path,
    options: Options,
) -> Result<(Supervisor<M>, Recovery<M>), Error> {
    let may_need_scope = options.anchor.is_none()
        && options.containment != Preference::ProcessGroup
        && !Account::current().is_root();
    if may_need_scope {
        let with_cgroups = Options { containment: Preference::Cgroup, ..options.clone() };
        match Supervisor::open(state_dir, Keeper::this_program(), with_cgroups).await {
            Err(Error::NoCgroup(_)) => {
                if let Err(error) = systemd::enter_user_scope().await {
                    tracing::debug!("no scope from the user's systemd: {error:#}");
                }
            }
            opened => return opened,
        }
    }
    Supervisor::open(state_dir, Keeper::this_program(), options).await
}

/// The process whose cgroups are those of `unit`.
pub async fn anchor_of(unit: &str) -> Result<u32> {
    let pid = systemd::main_pid(unit).await;
    let pid = pid
        .with_context(|| format!("cannot ask systemd about {unit}; check that D-Bus is running"))?;
    pid.with_context(|| format!("{unit} is not running; start it, or leave `frames-unit` unset"))
}

/// How many processes and threads the host may have. `anchor` is as for [`open_supervisor`].
pub fn task_limit(anchor: Option<u32>) -> Option<u32> {
    host::task_limit(anchor)
}

/// Has systemd give the frames' unit the CPU controller, and on a desktop next to no weight.
///
/// The unit cannot ask for that itself. On cgroup v1 it would turn the controller on for the whole
/// host, which on some kernels ends real-time scheduling, and there frames do not need it.
pub async fn weigh_frames_unit(unit: &str, anchor: u32, is_desktop: bool) {
    if host::is_cpu_controller_off_on_v1(anchor) {
        return;
    }
    if let Err(error) = systemd::set_cpu_weights(unit, is_desktop).await {
        tracing::warn!("cannot set the CPU weight of {unit}: {error:#}");
    }
}

/// Raises the limit on open files as far as it goes, and returns it.
pub fn claim_descriptors() -> usize {
    descriptors::raise_limit().and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Calls `exec`. The pid stays, so neither systemd nor a container sees the agent stop.
pub fn replace_process(program: &Path) -> Result<()> {
    descriptors::restore_limit();
    let error = Command::new(program).args(env::args_os().skip(1)).exec();
    bail!("cannot restart as {}: {error}", program.display())
}

pub fn make_private(directory: &mut tempfile::Builder<'_, '_>) {
    directory.permissions(fs::Permissions::from_mode(0o700));
}

pub fn is_own(found: &fs::Metadata) -> bool {
    found.uid() == nix::unistd::geteuid().as_raw()
}

/// It asks the user directory, which may hang.
pub fn belongs_to(found: &fs::Metadata, user: &str) -> bool {
    Account::by_name(user).is_ok_and(|user| user.is_some_and(|user| user.uid == found.uid()))
}

/// Linux sets frames apart by their accounts.
pub fn frames_drop_elevation() -> bool {
    false
}

/// Linux has no drives.
pub fn on_system_drive(_path: &Path) -> Option<PathBuf> {
    None
}

/// Over the last minute.
pub fn load_average() -> f64 {
    sysinfo::System::load_average().map_or(0.0, |load| load.one)
}
