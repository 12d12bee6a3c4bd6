//! The Rust RQD's `rqd.yaml`.

use std::{env, fs, path::Path};

use anyhow::{Context, Result};

use super::{
    Host, docker,
    translation::{Entry, Found, Translation, Unused, count, log_level},
    yaml,
};
use crate::{
    config::{
        SCHEDULER_PORT,
        file::File,
        layers::{Layer, Variables},
    },
    model::ExitRule,
    net::Family,
    platform,
};

/// `OPENRQD__GRPC__RQD_PORT` is `grpc.rqd_port`.
pub(super) const VARIABLE_PREFIX: &str = "OPENRQD__";

pub(super) const UNUSED: Unused = &[
    (
        &[
            "grpc.connection_expires_after",
            "grpc.backoff_delay_min",
            "grpc.backoff_delay_max",
            "grpc.backoff_jitter_percentage",
            "grpc.backoff_retry_attempts",
            "machine.frame_complete_delivery_interval",
            "machine.frame_complete_send_timeout",
        ],
        "reports are retried until they get through, at most 10s apart",
    ),
    (
        &[
            "machine.nimby_lock_by_default",
            "machine.nimby_start_retry_interval",
            "machine.nimby_display_file_path",
            "machine.nimby_display_xauthority_path",
        ],
        "activity is sensed in another way, which needs no settings",
    ),
    (&["machine.core_multiplier"], "a core is always 100 units"),
    (&["machine.worker_threads"], "the agent has one thread, and a keeper for each frame"),
    (
        &["machine.cpuinfo_path", "machine.proc_stat_path", "machine.proc_loadavg_path"],
        "the kernel's own files are read",
    ),
    (&["runner.default_uid"], "no accounts are made; see `fallback-user`"),
    (
        &["runner.snapshots_path", "runner.frame_recovery_enabled"],
        "frames are always recorded, in `state-dir`",
    ),
    (
        &[
            "runner.kill_monitor_interval",
            "runner.kill_monitor_timeout",
            "runner.force_kill_after_timeout",
        ],
        "every kill is carried through; see `kill-grace` and `stuck-after`",
    ),
    (&["runner.log_exit_status_rules_reload_interval"], "rules are read again on a reload"),
    (&["runner.logger"], "the job chooses between a file and Loki"),
    (
        &["runner.docker_default_image", "runner.docker_images", "runner.docker_mounts"],
        "Docker mode is off",
    ),
];

pub(super) fn translate(
    file: Option<&File<'_>>,
    variables: &Variables,
    host: &Host,
) -> Result<Layer> {
    let mut entries = file.map(yaml::read).transpose()?.unwrap_or_default();
    for name in variables.names() {
        let Some(key) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
        let key = key.to_lowercase().replace("__", ".");
        entries.retain(|entry| !entry.key.eq_ignore_ascii_case(&key));
        let values = variables.text(name)?.into_iter().map(String::from).collect();
        entries.push(Entry { key, values, origin: name.into() });
    }
    let mut config = Translation::new(entries, "the Rust RQD's default");

    network(&mut config)?;
    identity(&mut config, host)?;
    capacity(&mut config, host)?;
    frames(&mut config, host)?;
    scratch_dir(&mut config, host)?;
    frame_logs(&mut config)?;
    own_log(&mut config)?;
    workstation(&mut config)?;
    config.allow_reboots(host);
    Ok(config.finish(UNUSED))
}

fn network(config: &mut Translation) -> Result<()> {
    let names = config.words("grpc.cuebot_endpoints")?;
    let names = names.unwrap_or_else(|| config.by_default(vec!["localhost".into()]));
    config.schedulers(names, SCHEDULER_PORT)?;
    config.listen("grpc.rqd_port", "grpc.rqd_interface", Family::V4)?;
    config.rename("machine.monitor_interval", "report-interval")
}

fn identity(config: &mut Translation, host: &Host) -> Result<()> {
    config.rename("machine.override_real_values.hostname", "hostname")?;
    let by_address = config.switch("machine.use_ip_as_hostname", false)?;
    config.set("name-from", by_address.map(|is_on| if is_on { "lookup" } else { "short" }));
    config.rename("machine.facility", "facility")?;

    // These tags come first, as in RQD: the first tag that names an allocation chooses it.
    let is_workstation = config.switch("machine.override_real_values.workstation_mode", false)?;
    config.set_some("tags", is_workstation.then("desktop"));
    if let Some(tags) = config.words("machine.custom_tags")? {
        config.extend("tags", tags);
    }

    let release = config.text("machine.distro_release_path")?;
    let release = release.unwrap_or_else(|| config.by_default("/etc/os-release".into()));
    let os = match config.text("machine.override_real_values.os")? {
        Some(os) => os,
        None if host.is_windows => config.by_default("windows".into()),
        None => release.map(|path| distribution(&path).unwrap_or_else(|| "linux".into())),
    };
    config.set("os", os);
    Ok(())
}

fn distribution(release_file: &str) -> Option<String> {
    let text = fs::read_to_string(release_file).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(name, _)| ["ID", "DISTRIB_ID"].contains(name)).map(|(_, id)| id.replace('"', ""))
}

fn capacity(config: &mut Translation, host: &Host) -> Result<()> {
    let per_socket = config.parsed("machine.override_real_values.cores", count)?;
    let sockets = config.parsed("machine.override_real_values.procs", count)?;
    let or_real = |given: &Option<Found<u32>>, real: usize| {
        given.as_ref().map_or(real as u64, |given| given.value.into())
    };
    let cores = or_real(&per_socket, host.cores / host.sockets) * or_real(&sockets, host.sockets);
    config.set_some("cores", per_socket.or(sockets).map(|given| given.map(|_| cores)));

    // To this RQD, unlike us, a GB is 1000 MB.
    let memory = config.parsed("machine.override_real_values.memory_size", |text| {
        let bytes = parse_size::parse_size(text).map_err(|_| "expected a size such as 16GiB")?;
        Ok(if text.contains(['i', 'I']) { text.into() } else { format!("{bytes}B") })
    })?;
    config.set_some("memory", memory);
    match config.parsed("machine.memory_oom_margin_percentage", count)? {
        Some(margin) if margin.value >= 100 => config.set("pressure", margin.map(|_| "off")),
        Some(margin) => config.set("pressure-headroom", margin.map(|n| format!("{}%", 100 - n))),
        None => {}
    }
    config.always("gpus", 0);
    Ok(())
}

fn frames(config: &mut Translation, host: &Host) -> Result<()> {
    let switches_users = config.run_as("runner.run_as_user", host)?;
    match config.parsed("runner.default_gid", count)? {
        Some(gid) if !switches_users.value || host.is_windows => {
            config.ignore(&gid.origin, "frames do not run as their jobs' users");
        }
        None if switches_users.value && host.is_root && !host.is_windows => {
            config.always("gid", 20);
        }
        gid => config.set_some("gid", gid),
    }
    let usual_shell = (!host.is_windows).then(|| config.by_default("/bin/bash".into()));
    let shell = config.text("runner.shell_path")?.or(usual_shell);
    let is_in_docker = docker::of_rust(config, shell.clone())?;
    config.set_some("shell", shell);
    // That RQD's frames expect SIGTERM, and Cuebot waits 5s.
    config.always("kill-grace", "4s");

    config.always("pass-env", "*");
    config.always("set-env", "logfile={log}");
    let keeps_path = config.switch("runner.use_host_path_env_var", false)?;
    if let (false, Some(path)) =
        (keeps_path.value || is_in_docker, platform::base_environment().get("PATH"))
    {
        config.set("set-env", keeps_path.map(|_| format!("PATH={path}")));
    }
    Ok(())
}

/// RQD runs frames in one directory and measures another; we have one for both.
fn scratch_dir(config: &mut Translation, host: &Host) -> Result<()> {
    let working = config.text("runner.temp_path")?;
    let measured = config.text("machine.temp_path")?;
    if let (Some(working), Some(measured)) = (&working, &measured)
        && Path::new(&working.value) != Path::new(&measured.value)
    {
        config.ignore(&measured.origin, "free space is measured where frames run");
    }
    // One config may serve both systems, and then has a Unix path.
    let given = working.or(measured).filter(|dir| !host.is_windows || !dir.value.starts_with('/'));
    let usual = || config.by_default(env::temp_dir().to_string_lossy().into_owned());
    config.set("scratch-dir", given.unwrap_or_else(usual));
    Ok(())
}

fn frame_logs(config: &mut Translation) -> Result<()> {
    let timestamps = config.switch("runner.prepend_timestamp", true)?;
    config.set("timestamps", timestamps);
    config.always("old-logs", 100);
    config.always("log-limit", "off");
    config.rename("runner.log_scan_last_lines", "exit-rule-lines")?;
    for index in 0.. {
        let rule = format!("runner.log_exit_status_rules.{index}");
        let Some(start) = config.first_in(&rule) else { break };
        let mut part = |name: &str| config.text(&format!("{rule}.{name}"));
        let lacks = || format!("{start}: a rule needs a regex and an exit_status");
        let name = part("name")?.map_or(format!("rule-{}", index + 1), |name| name.value);
        let status = part("exit_status")?.with_context(lacks)?.value;
        let rule = part("regex")?.with_context(lacks)?;
        let rule = rule.map(|regex| format!("{}={status}:{regex}", name.replace('=', "-")));
        // RQD too goes on without a rule that it cannot use.
        match rule.value.parse::<ExitRule>() {
            Ok(_) => config.set("exit-rules", rule),
            Err(why) => config.ignore(&rule.origin, why.lines().last().unwrap_or_default()),
        }
    }
    Ok(())
}

fn own_log(config: &mut Translation) -> Result<()> {
    let level = config.parsed("logging.level", log_level)?;
    config.set_some("log-level", level);
    let path = config.text("logging.path")?;
    let to_file = config.switch("logging.file_appender", false)?;
    match (to_file.then("/opt/rqd/logs".to_owned()), path) {
        (Some(_), Some(path)) => {
            let folder = |path: String| Path::new(".").join(path).with_file_name("");
            config.set("agent-log-dir", path.map(|path| folder(path).display().to_string()));
        }
        (None, Some(path)) => config.ignore(&path.origin, "logging.file_appender is off"),
        (usual, None) => config.set_some("agent-log-dir", usual),
    }
    Ok(())
}

fn workstation(config: &mut Translation) -> Result<()> {
    for (theirs, ours) in [("runner.desktop_mode", "desktop"), ("machine.nimby_mode", "nimby")] {
        let found = config.switch(theirs, false)?;
        config.set(ours, found);
    }
    config.rename("machine.nimby_idle_threshold", "nimby-idle")
}
