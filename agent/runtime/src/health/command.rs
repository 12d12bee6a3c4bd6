//! The site's `health-check` command. Each run is an attempt of its own, so a keeper holds its
//! timeout, and nothing that it starts outlives it or the agent.

use std::{
    fs,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use framewarden_supervisor::{Bytes, Spec, Supervisor};

use super::check::{CHECKS, Check, Pace, Verdict};
use crate::{
    Purpose, config::Settings, housekeeping::describe_failure, live_settings::LiveSettings,
    model::HoldKind, platform,
};

/// How long after its timeout a check may take to die, before the hold begins without its output.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// A check that writes more is killed, since its output is on the state disk.
const MAX_OUTPUT: Bytes = Bytes::from_mib(1);
/// How much of the output's end a reason has.
const MAX_LINES: usize = 3;
const MAX_REASON_BYTES: usize = 400;

pub(crate) struct HealthCommand {
    pub(super) settings: LiveSettings,
    pub(super) supervisor: Arc<Supervisor<Purpose>>,
}

#[async_trait]
impl Check for HealthCommand {
    const KIND: HoldKind = HoldKind::HealthCheck;
    const SUBJECT: &'static str = "the health check";

    fn pace(&self) -> Pace {
        let health = &self.settings.get().health;
        Pace {
            interval: health.health_check_interval,
            retry: health.health_check_interval,
            timeout: health.health_check_timeout.saturating_add(KILL_TIMEOUT),
        }
    }

    async fn run(&self) -> Verdict {
        let Some(spec) = spec(&self.settings.get()) else { return Verdict::Pass };
        let log = spec.log.path.clone();
        // The state directory has a check of its own.
        let Ok(running) = self.supervisor.spawn(spec, Purpose::HealthCheck).await else {
            return Verdict::Unknown;
        };
        let finished = running.wait().await;
        let failure = describe_failure(&finished.outcome().ending);
        let output = CHECKS.run(move || take_output(&log)).await;
        if let Err(error) = finished.ack().await {
            tracing::warn!("{error}");
        }
        match (failure, &*last_lines(&output)) {
            (None, _) => Verdict::Pass,
            (Some(failure), "") => Verdict::Fail(format!("the health check {failure}")),
            (Some(failure), end) => Verdict::Fail(format!("the health check {failure}: {end}")),
        }
    }
}

fn spec(settings: &Settings) -> Option<Spec> {
    let command = settings.health.health_check.clone()?;
    let mut spec = Spec::new(&settings.frames.shell, log_path(settings));
    platform::shell::set_text(&mut spec, command);
    spec.directory = "/".into();
    spec.env = platform::base_environment();
    spec.log.umask = 0o077;
    spec.log.limit = Some(MAX_OUTPUT);
    spec.log.old_logs = 1;
    spec.timeout = Some(settings.health.health_check_timeout);
    spec.kill_on_parent_exit = true;
    spec.limits.lets_host_sleep = true;
    Some(spec)
}

fn log_path(settings: &Settings) -> PathBuf {
    path::absolute(settings.state_dir()).unwrap_or_default().join("health-check.log")
}

fn take_output(log: &Path) -> String {
    let output = fs::read(log).unwrap_or_default();
    let _ = fs::remove_file(log);
    String::from_utf8_lossy(&output).into()
}

pub(super) fn last_lines(output: &str) -> String {
    let lines: Vec<_> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let end = lines[lines.len().saturating_sub(MAX_LINES)..].join("; ");
    match end.floor_char_boundary(end.len().saturating_sub(MAX_REASON_BYTES)) {
        0 => end,
        cut => format!("…{}", &end[cut..]),
    }
}
