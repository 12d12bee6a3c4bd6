//! The lines that open and close a frame's log, laid out as wranglers know them from RQD.

use std::{fmt::Display, time::SystemTime};

use framewarden_supervisor::{Account, Outcome, ProcessUsage, Spec};

use super::{ExitReport, ExitRule, run_frame::command_of};
use crate::{
    api::TOKEN_VARIABLE,
    cause, explain,
    frames::Launch,
    text::{local_time, printable},
};

const RULE: &str = "===========================================================\n";

/// Lines of a padded key and a value.
struct Block {
    text: String,
    key_width: usize,
}

impl Block {
    fn line(&mut self, key: &str, value: impl Display) {
        self.text += &format!("{key:width$}{value}\n", width = self.key_width);
    }

    fn processes(&mut self, key: &str, processes: &[ProcessUsage]) {
        for ProcessUsage { pid, name, rss, command, .. } in processes {
            self.line(key, printable(format!("{pid} {name} {rss} {command}").trim_end()));
        }
    }
}

impl Launch {
    pub(super) fn log_header(&self, spec: &Spec, account: &Account) -> String {
        let mut block = Block { text: RULE.into(), key_width: 21 };
        block.line("RenderQ JobSpec", ctime(SystemTime::now()) + "\n");
        block.line("proxy", format!("framewarden {}", env!("CARGO_PKG_VERSION")));
        block.line("command", command_of(spec));
        block.line("uid", account.uid);
        block.line("gid", account.gid);
        block.line(
            "logDestination",
            if self.loki_url.is_some() { "Loki".into() } else { spec.log.path.to_string_lossy() },
        );
        block.line("cwd", spec.directory.display());
        block.line("renderHost", &self.host_name);
        block.line("jobId", &self.job_id);
        block.line("frameId", &self.key.frame_id);
        if let Some(limit) = self.enforced_limit {
            block.line("memoryLimit", limit);
        }
        if let Some(prolog) = spec.prolog.as_ref().and_then(|prolog| prolog.args.last()) {
            block.line("prolog", prolog);
        }
        for (name, value) in spec.env.iter().filter(|(name, _)| *name != TOKEN_VARIABLE) {
            block.line("env", format!("{name}={value}"));
        }
        block.text + RULE
    }

    pub(super) fn log_footer(&self, outcome: &Outcome) -> String {
        let mut block = Block { text: format!("\n{RULE}RenderQ Job Complete\n\n"), key_width: 20 };
        let (exit, usage) = (ExitReport::of(outcome, self), &outcome.usage);
        block.line("exitStatus", exit.status);
        block.line("exitSignal", exit.signal);
        if let Some(raw) = outcome.ending.exit() {
            block.line("rawExit", raw);
        }
        if let Some((rule, _)) = ExitRule::applied(outcome) {
            block.line("exitRule", rule);
        }
        if let Some(cause) = cause::of_outcome(outcome) {
            block.line("killCause", cause::name(cause.kind()));
            if let Some(failure) = cause::launch_failure_name(&cause) {
                block.line("launchFailure", failure);
            }
            block.line("killMessage", printable(&cause.evidence));
            block.line("decidedBy", printable(&cause.by));
        }
        block.line("startTime", ctime(outcome.started.unwrap_or(outcome.ended)));
        block.line("endTime", ctime(outcome.ended));
        block.line("runTime", format!("{:.2}", outcome.run_time.as_secs_f64()));
        block.line("maxrss", usage.peak_rss.kib());
        block.line("maxUsedGpuMemory", 0);
        block.line("utime", format!("{:.2}", usage.user_time.as_secs_f64()));
        block.line("stime", format!("{:.2}", usage.system_time.as_secs_f64()));
        block.line("renderhost", &self.host_name);
        if outcome.ending.is_memory_kill() {
            for (subject, fact) in explain::memory_kill(self, outcome) {
                block.line(&format!("memory{subject}"), printable(&fact));
            }
        }
        block.processes("process", &usage.processes);
        block.processes("killedLeftover", &outcome.leftovers);
        block.text + RULE
    }
}

fn ctime(time: SystemTime) -> String {
    local_time(time, "%a %b %e %H:%M:%S %Y")
}
