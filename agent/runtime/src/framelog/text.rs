//! The lines that open and close a frame's log, laid out as wranglers know them from RQD.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use framewarden_supervisor::{Account, CrashReport, Outcome, Pause, ProcessUsage, Spec};

use crate::{
    model::{ExitReport, Launch, Reason, TOKEN_VARIABLE, explain},
    text::{duration, excerpt, local_time, printable},
};

const RULE: &str = "===========================================================\n";

const FOOTER_TITLE: &str = "RenderQ Job Complete";
const LAST_LINES: usize = 10;

const SECRET_PARTS: [&str; 7] =
    ["SECRET", "TOKEN", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY"];
/// Only whole words, for the sake of `KEYFRAMES` and `AUTHOR`.
const SECRET_WORDS: [&str; 4] = ["KEY", "AUTH", "PASS", "COOKIE"];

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

pub fn header(launch: &Launch, spec: &Spec, account: &Account) -> String {
    let mut block = Block { text: RULE.into(), key_width: 21 };
    block.line("RenderQ JobSpec", ctime(SystemTime::now()) + "\n");
    block.line("proxy", format!("framewarden {}", env!("CARGO_PKG_VERSION")));
    block.line("command", launch.whole_command(spec));
    block.line("uid", account.uid);
    block.line("gid", account.gid);
    block.line(
        "logDestination",
        if launch.loki_url.is_some() { "Loki".into() } else { spec.log.path.to_string_lossy() },
    );
    block.line("cwd", spec.directory.display());
    if let Some(image) = &launch.image {
        block.line("image", image);
    }
    block.line("renderHost", &launch.host_name);
    block.line("jobId", &launch.job_id);
    block.line("frameId", &launch.key.frame_id);
    if let Some(limit) = launch.enforced_limit {
        block.line("memoryLimit", limit);
    }
    for (key, limit) in [("timeout", spec.timeout), ("logTimeout", spec.log.silence_timeout)] {
        if let Some(limit) = limit {
            block.line(key, duration(limit));
        }
    }
    if let Some(prolog) = spec.prolog.as_ref().and_then(|prolog| prolog.args.last()) {
        block.line("prolog", prolog);
    }
    let variables = spec.env.iter().filter(|(name, _)| *name != TOKEN_VARIABLE);
    let (requested, of_host): (Vec<_>, Vec<_>) =
        variables.partition(|(name, _)| launch.requested_variables.contains(*name));
    for (name, value) in requested {
        block.line("env", format!("{name}={}", if is_secret(name) { "(hidden)" } else { value }));
    }
    let names: Vec<_> = of_host.into_iter().map(|(name, _)| name.as_str()).collect();
    block.line("env", printable(&format!("(set by the host: {})", names.join(" "))));
    block.text + RULE
}

pub fn footer(launch: &Launch, outcome: &Outcome) -> String {
    let mut block = Block { text: format!("\n{RULE}{FOOTER_TITLE}\n\n"), key_width: 20 };
    let exit = ExitReport::of(outcome, launch);
    let usage = &outcome.usage;
    block.line("exitStatus", exit.status);
    block.line("exitSignal", exit.signal);
    if let Some(raw) = outcome.ending.exit() {
        block.line("rawExit", raw);
    }
    if let Some(diagnosis) = &outcome.diagnosis {
        block.line("exitRule", &diagnosis.name);
    }
    if let Some(Reason { cause, by, evidence, .. }) = Reason::of_outcome(outcome) {
        block.line("killCause", cause);
        if let Some(failure) = cause.launch_failure() {
            block.line("launchFailure", failure);
        }
        block.line("killMessage", printable(evidence));
        block.line("decidedBy", printable(by));
    }
    block.line("startTime", ctime(outcome.started.unwrap_or(outcome.ended)));
    block.line("endTime", ctime(outcome.ended));
    block.line("runTime", seconds(outcome.run_time));
    block.line("maxrss", usage.peak_rss.kib());
    block.line("maxUsedGpuMemory", 0);
    block.line("utime", seconds(usage.user_time));
    block.line("stime", seconds(usage.system_time));
    block.line("renderhost", &launch.host_name);
    if let Some(io) = usage.io {
        block.line("readBytes", io.read.0);
        block.line("writtenBytes", io.written.0);
    }
    if let Some(waits) = usage.waits {
        block.line("cpuWait", seconds(waits.cpu));
        block.line("ioWait", seconds(waits.io));
        block.line("memoryWait", seconds(waits.memory));
    }
    if let Some(peak) = usage.peak_temp_files {
        block.line("maxScratch", peak.kib());
    }
    for paused in &outcome.pauses {
        let Pause { cause, by, evidence, .. } = &paused.pause;
        let (at, length) = (ctime(paused.at), duration(paused.length()));
        block.line("paused", printable(&format!("{at} for {length}: {cause} by {by}: {evidence}")));
    }
    if let Some(limit) = usage.reached_task_limit {
        block.line("taskLimit", explain::task_limit(limit));
    }
    if let Some(thrashing) = usage.thrashing {
        block.line("memoryThrashing", explain::thrashing(thrashing));
    }
    if outcome.ending.is_memory_kill() {
        for (subject, fact) in explain::memory_kill(outcome, launch.reserved_memory) {
            block.line(&format!("memory{subject}"), printable(&fact));
        }
    }
    block.processes("process", &usage.processes);
    block.processes("killedLeftover", &outcome.leftovers);
    outcome.notes.iter().for_each(|note| block.line("note", printable(note)));
    for CrashReport { name, text, .. } in &outcome.crash_reports {
        block.line("crashReport", printable(&format!("$TMPDIR/{name}")));
        let lines = text.lines().map(|line| printable(&line.replace('\t', " ")));
        lines.for_each(|line| block.text += &format!("| {line}\n"));
    }
    block.text + RULE
}

/// The last lines that a command printed, from the end of its log.
pub fn last_output(end_of_log: &str) -> Vec<String> {
    let footer = format!("{RULE}{FOOTER_TITLE}");
    let body = end_of_log.rsplit_once(&footer).map_or(end_of_log, |(body, _)| body);
    // The header ends with a variable and a rule.
    let header =
        body.rfind("\nenv                  ").and_then(|at| body.get(at..)?.split_once(RULE));
    let body = header.map_or(body, |(_, body)| body);
    let lines = body.rsplit(['\n', '\r']).filter(|line| !line.trim().is_empty());
    let mut lines: Vec<_> = lines.take(LAST_LINES).map(|line| excerpt(line, 300)).collect();
    lines.reverse();
    lines
}

fn is_secret(variable: &str) -> bool {
    let name = variable.to_uppercase();
    SECRET_PARTS.iter().any(|part| name.contains(part))
        || name.split('_').any(|word| SECRET_WORDS.contains(&word))
}

fn ctime(time: SystemTime) -> String {
    local_time(time, "%a %b %e %H:%M:%S %Y")
}

fn seconds(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64())
}
