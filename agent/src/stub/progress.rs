//! What the stub tells the person, or the script, that is waiting for the job.

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Instant,
};

use framewarden_supervisor::{Account, LogSpec};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{
    Job,
    board::{Booking, Completion, Offer, Verdict},
    request::frame_name,
};
use crate::{
    net::Address,
    opencue,
    text::{self, count, printable},
};

pub(super) struct Progress {
    job: Job,
    json: bool,
    owns_logs: bool,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    began: Instant,
    succeeded: usize,
    failed: usize,
    retries: usize,
    /// A paragraph for each failure and retry.
    incidents: Vec<String>,
}

impl Progress {
    pub(super) fn new(job: &Job, json: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} frames, {msg} [{elapsed}]");
        let bar = ProgressBar::new(job.frames.numbers.len() as u64);
        Self {
            job: job.clone(),
            json,
            owns_logs: job.user == Account::current().name,
            bar: bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            began: Instant::now(),
            succeeded: 0,
            failed: 0,
            retries: 0,
            incidents: Vec::new(),
        }
    }

    pub(super) fn note(&self, line: &str) {
        self.bar.suspend(|| drop(writeln!(io::stderr(), "{line}")));
    }

    pub(super) fn host_joined(&self, address: &Address, offer: Offer) {
        self.note(&format!(
            "Agent {address} offers {} and {}.",
            text::cores(offer.cores),
            offer.memory
        ));
    }

    pub(super) fn set_running(&self, running: usize) {
        self.bar.set_message(format!("{running} running"));
    }

    pub(super) fn attempt_ended(&mut self, booking: &Booking, end: &Completion, verdict: &Verdict) {
        let (number, attempt) = (booking.task.number, booking.task.attempts);
        let log = self.final_log_path(number, end, verdict);
        if self.json {
            let line = json!({
                "frame": number,
                "attempt": attempt,
                "exit_status": end.exit.status,
                "exit_signal": end.exit.signal,
                "cause": end.cause,
                "max_rss_kib": end.peak.kib(),
                "seconds": end.seconds,
                "log": log.to_string_lossy(),
            });
            self.bar.suspend(|| drop(writeln!(io::stdout(), "{line}")));
        }

        let (tally, next) = match verdict {
            Verdict::Succeeded => (&mut self.succeeded, "done".into()),
            Verdict::Retry(None) => (&mut self.retries, "retrying".into()),
            Verdict::Retry(Some(memory)) => (&mut self.retries, format!("retrying with {memory}")),
            Verdict::Failed(why) => (&mut self.failed, format!("FAILED: {why}")),
        };
        *tally += 1;
        self.bar.set_position((self.succeeded + self.failed) as u64);

        let cause =
            end.cause.as_ref().map(|cause| format!(" ({})", printable(cause))).unwrap_or_default();
        let (exit, time, peak) = (end.exit, text::seconds(end.seconds), end.peak);
        let headline = format!(
            "frame {number}, attempt {attempt}: {exit}{cause} after {time}, peak {peak}; {next}"
        );
        if *verdict != Verdict::Succeeded {
            let why = Some(printable(&end.evidence)).filter(|why| !why.is_empty());
            let why = why.map(|why| format!("\n  why: {why}")).unwrap_or_default();
            self.incidents.push(format!("{headline}{why}\n  log: {}", log.display()));
        }
        if *verdict != Verdict::Succeeded || attempt > 1 || self.bar.is_hidden() {
            self.note(&headline);
        }
    }

    pub(super) fn gave_up(&mut self, frames: &[i32], why: &str) {
        self.failed += frames.len();
        self.incidents.push(format!("{} FAILED: {why}", count(frames.len(), "frame")));
    }

    /// Returns whether every frame succeeded.
    pub(super) fn summarise(self) -> bool {
        self.bar.finish_and_clear();
        let total = self.job.frames.numbers.len();
        let mut summary = format!("{} of {} succeeded", self.succeeded, count(total, "frame"));
        let not_run = total.saturating_sub(self.succeeded + self.failed);
        for (number, what) in
            [(self.failed, "failed"), (not_run, "unfinished"), (self.retries, "retried")]
        {
            if number > 0 {
                summary += &format!(", {number} {what}");
            }
        }
        summary +=
            &format!(", in {}. Logs: {}", text::duration(self.began.elapsed()), self.job.log_dir);
        let text: String =
            self.incidents.iter().chain([&summary]).map(|part| format!("\n{part}\n")).collect();
        // With --json, standard output has nothing else on it.
        let _ =
            if self.json { write!(io::stderr(), "{text}") } else { write!(io::stdout(), "{text}") };
        self.succeeded == total
    }

    /// A retry would move this attempt's log aside. Doing it now gives a path that stays true.
    fn final_log_path(&self, number: i32, end: &Completion, verdict: &Verdict) -> PathBuf {
        let path = opencue::log_path(&self.job.log_dir, &self.job.name, &frame_name(number));
        let will_move = matches!(verdict, Verdict::Retry(_)) && !end.exit.is_failed_launch();
        let moved = (will_move && self.owns_logs).then(|| LogSpec::new(&path).rotate().ok());
        moved.flatten().unwrap_or(path)
    }
}
