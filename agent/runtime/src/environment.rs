//! A frame's environment, from the host's settings and the request.

use std::collections::BTreeMap;

use framewarden_supervisor::Spec;

use crate::{
    config::FrameSettings,
    model::{Launch, RequestedEnvironment},
    platform,
};

const PATH_SEPARATOR: char = if cfg!(windows) { ';' } else { ':' };

/// Prefixes that `pass-env = "*"` leaves out, since those variables are meant for the agent alone.
const AGENT_PREFIXES: [&str; 4] = ["FRAMEWARDEN_", "NOTIFY_SOCKET", "WATCHDOG_", "JOURNAL_STREAM"];
/// Names that it leaves out, since the frame has its own account and directory. Blender trusts `PWD`.
const OWN_VARIABLES: [&str; 6] = ["HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD"];
/// What the keeper sets for a frame that has a temporary directory of its own.
const TEMP_VARIABLES: &[&str] =
    if cfg!(windows) { &["TEMP", "TMP", "TMPDIR"] } else { &["TMPDIR"] };

/// On Windows, names that differ only in case are one variable, which keeps its first spelling.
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

/// Each source overrides those before it. `HOME` and `USER` come later, from the account.
pub(crate) fn set(
    spec: &mut Spec,
    requested: RequestedEnvironment,
    settings: &FrameSettings,
    launch: &Launch,
    has_private_tmp: bool,
) {
    let mut env = Variables::default();
    env.set(platform::base_environment());
    // On Linux these come from the account, which on Windows is the agent's for every job.
    if cfg!(windows) {
        env.set(["USER", "LOGNAME"].map(|name| (name, &launch.user_name)));
    }
    // As in a login. Without it a JVM, for one, cannot open a file whose name is not ASCII.
    let is_locale = |name: &str| name == "LANG" || name.starts_with("LC_");
    let agents: Vec<_> = agents_environment().collect();
    env.set(agents.iter().filter(|(name, _)| is_locale(name) && spec.image.is_none()).cloned());
    env.set(requested.defaults);
    if settings.pass_env.iter().any(|name| name == "*") {
        env.set(agents);
    }
    // From here on a value was chosen by name, and so it wins.
    env.0.retain(|key, _| !(has_private_tmp && TEMP_VARIABLES.contains(&&**key)));
    env.0.retain(|key, _| !(spec.image.is_some() && key == "PATH"));
    env.set(settings.pass_env.iter().filter_map(|name| Some((name, std::env::var(name).ok()?))));
    let log = launch.log_path.to_string_lossy();
    let fill = |value: &str| value.replace("{log}", &log).replace("{user}", &launch.user_name);
    env.set(settings.set_env.iter().map(|(name, value)| (name, fill(value))));

    for (name, value) in requested.overrides {
        if !(requested.appends_path && Variables::key(&name) == "PATH") {
            *env.value(&name) = value;
        } else if value.is_empty() {
            // An empty part of a PATH would mean the working directory.
        } else if let Some(image) = spec.image.as_mut().filter(|_| !env.0.contains_key("PATH")) {
            image.extra_path = Some(value);
        } else {
            *env.value("PATH") += &format!("{PATH_SEPARATOR}{value}");
        }
    }
    spec.env = env.0.into_values().collect();
}

fn agents_environment() -> impl Iterator<Item = (String, String)> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // Windows keeps each drive's working directory under a name that starts with `=`.
    all.filter(|(name, _)| {
        !OWN_VARIABLES.contains(&&**name)
            && !name.starts_with('=')
            && !AGENT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    })
}
