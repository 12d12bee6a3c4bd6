//! The variables that a frame expects from RQD.

use std::collections::BTreeMap;

use crate::{config::FrameSettings, frames::Launch, platform};

const PATH_SEPARATOR: char = if cfg!(windows) { ';' } else { ':' };

/// Starts of the names that `pass-env = "*"` leaves out, since they speak to the agent alone.
const AGENTS_OWN: [&str; 4] = ["FRAMEWARDEN_", "NOTIFY_SOCKET", "WATCHDOG_", "JOURNAL_STREAM"];
/// Likewise, since the frame's account has its own.
const ACCOUNTS_OWN: [&str; 4] = ["HOME", "USER", "LOGNAME", "SHELL"];

/// On Windows, names that differ only in case are one. It keeps its first spelling.
#[derive(Default)]
struct Variables(BTreeMap<String, (String, String)>);

impl Variables {
    fn key(name: &str) -> String {
        if cfg!(windows) { name.to_uppercase() } else { name.into() }
    }

    fn value(&mut self, name: &str) -> &mut String {
        &mut self.0.entry(Self::key(name)).or_insert_with(|| (name.into(), String::new())).1
    }

    fn set(&mut self, variables: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>) {
        for (name, value) in variables {
            *self.value(name.as_ref()) = value.into();
        }
    }
}

/// Lowest precedence first: the system's, RQD's own, those passed from the host, those that the
/// settings give, the request's. The request's `PATH` is appended rather than put in place.
/// `HOME` and `USER` come from the account.
pub(super) fn build(
    launch: &Launch,
    settings: &FrameSettings,
    requested: BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let log_name = launch.log_path.file_name().unwrap_or_default().to_string_lossy();
    let mut env = Variables::default();
    env.set(platform::base_environment());
    env.set([
        ("TERM", "unknown"),
        ("CUE3", "True"),
        ("SP_NOMYCSHRC", "1"),
        ("mcp", "1"),
        ("maxframetime", "0"),
        ("minspace", "200"),
        ("show", &launch.show),
        ("shot", &launch.shot),
        ("jobid", &launch.job_name),
        ("jobhost", &launch.host_name),
        ("frame", &launch.frame_name),
        ("zframe", &launch.frame_name),
        ("logfile", &log_name),
    ]);
    if settings.pass_env.iter().any(|name| name == "*") {
        env.set(whole_host());
    }
    env.set(settings.pass_env.iter().filter_map(|name| Some((name, std::env::var(name).ok()?))));
    env.set(
        settings
            .set_env
            .iter()
            .map(|(name, value)| (name, value.replace("{user}", &launch.user_name))),
    );

    let (paths, others): (Vec<_>, _) =
        requested.into_iter().partition(|(name, _)| Variables::key(name) == "PATH");
    // An empty part of a PATH would mean the working directory.
    for (_, more) in paths.iter().filter(|(_, path)| !path.is_empty()) {
        *env.value("PATH") += &format!("{PATH_SEPARATOR}{more}");
    }
    env.set(others);
    env.0.into_values().collect()
}

fn whole_host() -> impl Iterator<Item = (String, String)> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // Windows keeps each drive's working directory under a name that starts with `=`.
    all.filter(|(name, _)| {
        !ACCOUNTS_OWN.contains(&&**name)
            && !name.starts_with('=')
            && !AGENTS_OWN.iter().any(|start| name.starts_with(start))
    })
}
