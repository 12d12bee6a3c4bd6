//! The Python RQD's `rqd.conf`.

use std::net::Ipv6Addr;

use anyhow::Result;

use super::{
    Host, docker, ini,
    translation::{Entry, Found, Translation, Unused, count, log_level, port, split},
};
use crate::{
    config::{
        SCHEDULER_PORT,
        file::File,
        layers::{Layer, Variables},
        values,
    },
    net::Family,
};

pub(super) const CUEBOT_VARIABLE: &str = "CUEBOT_HOSTNAME";

pub(super) const UNUSED: Unused = &[
    (&["Override.OVERRIDE_PROCS"], "only the number of cores is reported"),
    (&["Override.LOAD_MODIFIER"], "the load is reported as measured"),
    (&["Override.LAUNCH_FRAME_USER_GID"], "frames have the groups of their accounts"),
    (
        &[
            "Override.CHECK_INTERVAL_LOCKED",
            "Override.RQD_DISPLAY_PATH",
            "Override.USE_NIMBY_PYNPUT",
        ],
        "activity is sensed in another way, which needs no settings",
    ),
    (&["Override.FILE_LOG_LEVEL"], "there is one log, at `log-level`"),
    (
        &["Override.SENTRY_DSN_PATH"],
        "nothing is sent to Sentry. RQD stops reading its config at this key, so check `os` and `pass-env`",
    ),
    (
        &["Override.BACKUP_CACHE_PATH", "Override.BACKUP_CACHE_TIME_TO_LIVE_SECONDS"],
        "frames are always recorded, in `state-dir`",
    ),
    (&["docker.config", "docker.images", "docker.mounts"], "Docker mode is off"),
];

pub(super) fn translate(
    file: Option<&File<'_>>,
    variables: &Variables,
    host: &Host,
) -> Result<Layer> {
    let mut entries = file.map(ini::read).transpose()?.unwrap_or_default();
    inherit_defaults(&mut entries);
    let mut config = Translation::new(entries, "the Python RQD's default");
    docker::of_python(&mut config, variables)?;
    schedulers(&mut config, variables)?;
    name_and_listen(&mut config)?;
    tags(&mut config, host)?;
    capacity(&mut config, host)?;
    environment(&mut config)?;
    logs(&mut config)?;
    workstation(&mut config)?;
    config.run_as("Override.RQD_BECOME_JOB_USER", host)?;
    config.allow_reboots(host);
    Ok(config.finish(UNUSED))
}

/// A key of `[DEFAULT]` counts where `[Override]` lacks it.
fn inherit_defaults(entries: &mut [Entry]) {
    let given: Vec<_> = entries.iter().map(|entry| entry.key.clone()).collect();
    for entry in entries {
        let inherited = entry.key.strip_prefix("DEFAULT.").map(|name| format!("Override.{name}"));
        if let Some(key) = inherited.filter(|key| !given.contains(key)) {
            entry.key = key;
        }
    }
}

fn schedulers(config: &mut Translation, variables: &Variables) -> Result<()> {
    let port = config.parsed("Override.CUEBOT_GRPC_PORT", port)?;
    let from_variable = (variables.text(CUEBOT_VARIABLE)?)
        .map(|names| Found { value: split(names), origin: CUEBOT_VARIABLE.into() });
    let names = config.words("Override.OVERRIDE_CUEBOT")?.or(from_variable);
    let names = names.unwrap_or_else(|| config.by_default(vec!["localhost".into()]));
    config.schedulers(names, port.map_or(SCHEDULER_PORT, |port| port.value))
}

fn name_and_listen(config: &mut Translation) -> Result<()> {
    let hostname = config.parsed("Override.OVERRIDE_HOSTNAME", values::word)?;
    let by_ipv4 = config.switch("Override.RQD_USE_IP_AS_HOSTNAME", true)?;
    let by_ipv6 = config.switch("Override.RQD_USE_IPV6_AS_HOSTNAME", false)?;
    let is_ipv6 = by_ipv6.value
        || hostname.as_ref().is_some_and(|name| name.value.parse::<Ipv6Addr>().is_ok());
    let otherwise = by_ipv4.map(|is_on| if is_on { "lookup" } else { "short" });
    config.set("name-from", by_ipv6.then("lookup-ipv6").unwrap_or(otherwise));
    config.set_some("hostname", hostname);
    let family = if is_ipv6 { Family::V6 } else { Family::V4 };
    config.listen("Override.RQD_GRPC_PORT", "Override.RQD_NETWORK_INTERFACE", family)
}

/// Jobs may ask for any tag that RQD sent.
fn tags(config: &mut Translation, host: &Host) -> Result<()> {
    config.always("tags", "rqdv-dev");
    if let Some(tags) = config.words("Override.RQD_TAGS")? {
        config.extend("tags", tags);
    }
    if let Some(release) = host.kernel_release.as_ref().filter(|_| !host.is_windows) {
        config.always("tags", release.replace(".EL.spi", "").replace("smp", ""));
    }
    config.rename("Override.DEFAULT_FACILITY", "facility")?;
    let os = config.text("Override.SP_OS")?;
    let usual = if host.is_windows { "Windows" } else { "Linux" };
    config.set("os", os.unwrap_or_else(|| config.by_default(usual.into())));
    Ok(())
}

fn capacity(config: &mut Translation, host: &Host) -> Result<()> {
    // Despite its name, the key counts threads.
    let threads = config.parsed("Override.OVERRIDE_CORES", count)?;
    let as_cores = |threads| f64::from(threads) / host.threads_per_core() as f64;
    config.set_some("cores", threads.map(|threads| threads.map(as_cores)));
    let memory = config.parsed("Override.OVERRIDE_MEMORY", |text| Ok(with_unit(text, "K")))?;
    match memory {
        Some(Found { origin, .. }) if !host.is_windows => {
            config.ignore(&origin, "RQD ignores it too on Linux; `memory` holds frames to a size");
        }
        memory => config.set_some("memory", memory),
    }
    let has_gpus = config.switch("Override.GPU", false)?;
    config.set_some("gpus", has_gpus.map(|is_on| !is_on).then(0));
    Ok(())
}

fn environment(config: &mut Translation) -> Result<()> {
    let path = config.switch("Override.RQD_USE_PATH_ENV_VAR", false)?;
    config.set_some("pass-env", path.then("PATH"));
    let named = config.section("UseHostEnvVar");
    match config.switch("Override.RQD_USE_ALL_HOST_ENV_VARS", false)?.then("*") {
        Some(all) if !named.is_empty() => {
            config.ignore(&all.origin, "as in RQD, only the names in [UseHostEnvVar] are passed");
        }
        all => config.set_some("pass-env", all),
    }
    for Entry { key, origin, values } in named {
        if !values.concat().is_empty() {
            config.warn(&format!(
                "{origin} is below [UseHostEnvVar], which takes only names, so its value is \
                 ignored; a setting belongs below [Override]"
            ));
        }
        config.set("pass-env", Found { value: key, origin });
    }
    for name in ["HOME", "MAIL"] {
        let prefix = config.text(&format!("Override.RQD_CUSTOM_{name}_PREFIX"))?;
        let assignment = |prefix| format!("{name}={prefix}/{{user}}");
        config.set_some("set-env", prefix.map(|prefix| prefix.map(assignment)));
    }
    Ok(())
}

fn logs(config: &mut Translation) -> Result<()> {
    let timestamps = config.switch("Override.RQD_PREPEND_TIMESTAMP", false)?;
    config.set("timestamps", timestamps);
    let limit = config.parsed("Override.JOB_LOG_MAX_SIZE_IN_BYTES", |text| {
        Ok(if text.parse().is_ok_and(|n: i64| n <= 0) {
            "off".into()
        } else {
            with_unit(text, "B")
        })
    })?;
    config.set_some("log-limit", limit);
    let level = config.parsed("Override.CONSOLE_LOG_LEVEL", log_level)?;
    config.set_some("log-level", level);
    Ok(())
}

fn workstation(config: &mut Translation) -> Result<()> {
    for (theirs, ours) in [("OVERRIDE_IS_DESKTOP", "desktop"), ("OVERRIDE_NIMBY", "nimby")] {
        let found = config.switch(&format!("Override.{theirs}"), false)?;
        config.set(ours, found);
    }
    let idle = config.parsed("Override.MINIMUM_IDLE", |text| {
        Ok(if text == "0" { "1s".into() } else { with_unit(text, "s") })
    })?;
    config.set_some("nimby-idle", idle);
    Ok(())
}

/// A bare number gets the unit that RQD assumes. Anything else is left to the setting's parser.
fn with_unit(text: &str, unit: &str) -> String {
    text.parse().map_or_else(|_| text.into(), |number: u64| format!("{number}{unit}"))
}
