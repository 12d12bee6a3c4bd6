//! What a job's follower prints. All of it may wait for a reader, so it runs behind a spool.

use std::{
    io,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use framewarden_proto::v1::{
    AttemptEnded, JobEnded, SubmitJobResponse, Tally, submit_job_response::Event,
};
use framewarden_supervisor::Bytes;
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    incidents::{Incidents, headline},
    json, output, show,
};
use crate::{
    api::usage::Advice,
    text::{self, count, printable, printable_json},
};

/// How many attempts that fail alike get a line as they end. The summary names the others.
const MAX_ALIKE_LINES: usize = 5;

pub(super) struct Report {
    json: bool,
    /// Not where there is only this machine.
    pub(super) names_hosts: bool,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    began: Instant,
    tally: Tally,
    incidents: Incidents,
    /// A line for each time that frames were given up.
    given_up: Vec<String>,
    ending: Option<JobEnded>,
    /// The first failure to write to standard output.
    unwritten: Option<io::Error>,
}

impl Report {
    pub(super) fn new(json: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} frames, {msg} [{elapsed}]");
        let bar =
            ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self {
            json,
            names_hosts: true,
            bar,
            began: Instant::now(),
            tally: Tally::default(),
            incidents: Incidents::default(),
            given_up: Vec::new(),
            ending: None,
            unwritten: None,
        }
    }

    pub(super) fn show(&mut self, message: SubmitJobResponse) {
        if let Some(Event::Note(note)) = &message.event {
            return self.note(&printable(note));
        }
        // Only once the job is accepted, since nothing clears the bar for an error.
        if self.tally.total == 0 && !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_secs(1));
        }
        self.tally = message.tally.unwrap_or(self.tally);
        self.bar.set_length(self.tally.total.into());
        self.bar.set_position(u64::from(self.tally.succeeded) + u64::from(self.tally.failed));
        self.bar.set_message(format!("{} running", self.tally.running));
        match message.event {
            Some(Event::JobEnded(ending)) => self.ending = Some(ending),
            Some(Event::AttemptEnded(end)) => self.attempt_ended(&end),
            Some(Event::FramesGivenUp(lost)) => {
                self.given_up.push(format!(
                    "{} FAILED: {}",
                    count(lost.count as usize, "frame"),
                    printable(&lost.reason)
                ));
            }
            Some(Event::Note(_)) | None => {}
        }
    }

    pub(super) fn note(&self, line: &str) {
        self.bar.suspend(|| output::say(line));
    }

    pub(super) fn clear(&self) {
        self.bar.finish_and_clear();
    }

    fn print(&mut self, text: &str) {
        let failure = self.bar.suspend(|| output::write_line(text)).err();
        self.unwritten = self.unwritten.take().or(failure);
    }

    fn attempt_ended(&mut self, end: &AttemptEnded) {
        if self.json {
            self.print(&printable_json(&json::attempt(end).to_string()));
        }
        self.incidents.add_remarks(end);
        let is_news = match end.verdict {
            Some(_) if end.was_stopped => false,
            Some(_) => self.incidents.add(end) <= MAX_ALIKE_LINES,
            None => end.attempt > 1 || self.bar.is_hidden(),
        };
        if is_news {
            self.note(&headline(end));
        }
    }

    /// Returns whether every frame has succeeded.
    pub(super) fn summarise(&mut self) -> Result<bool> {
        self.clear();
        let Tally { total, succeeded, failed, retried, .. } = self.tally;
        if total == 0 {
            return Ok(true);
        }
        let mut summary = format!("{succeeded} of {} succeeded", count(total as usize, "frame"));
        let unfinished = total.saturating_sub(succeeded).saturating_sub(failed);
        for (number, what) in [(failed, "failed"), (unfinished, "unfinished"), (retried, "retried")]
        {
            if number > 0 {
                summary += &format!(", {number} {what}");
            }
        }
        let seconds =
            self.ending.as_ref().map_or(self.began.elapsed().as_secs_f64(), |it| it.seconds);
        summary += &format!(", in {}.", text::seconds(seconds));
        if let Some(ending @ JobEnded { frames_left, usage, log_dir, can_resume, .. }) =
            &self.ending
        {
            summary += &format!(" Logs: {}", printable(log_dir));
            summary.extend(memory(ending).map(|line| format!("\n{line}")));
            let advice = show::advice(&Advice::new(&usage.unwrap_or_default()));
            if !advice.is_empty() {
                summary += &format!("\nNext time, ask for {advice}.");
            }
            if !frames_left.is_empty() {
                let hint = if *can_resume { " (--resume runs these)" } else { "" };
                summary += &format!("\nLeft: {}{hint}", printable(frames_left));
            }
        }
        let parts = self
            .incidents
            .paragraphs(self.names_hosts)
            .chain(self.given_up.iter().cloned())
            .chain([summary]);
        let text: String = parts.map(|part| format!("\n{part}\n")).collect();
        // With --json, standard output has nothing else on it.
        if self.json {
            output::say(text.trim_end())
        } else {
            self.print(text.trim_end())
        }
        let printed = self.unwritten.take().map_or(Ok(succeeded == total), Err);
        printed.context("cannot write to standard output, so what it has is incomplete")
    }
}

/// What was forecast, and whether memory held the job up.
fn memory(JobEnded { forecast_kib, memory_wait_seconds, usage, .. }: &JobEnded) -> Option<String> {
    let forecast = forecast_kib.filter(|kib| *kib > 0).map(|kib| {
        let largest = match usage.unwrap_or_default().max_peak_kib {
            0 => String::new(),
            kib => format!(", and the largest took {}", Bytes::from_kib(kib)),
        };
        format!("A frame is forecast to need {}{largest}.", Bytes::from_kib(kib))
    });
    let wait = (*memory_wait_seconds >= 1.0).then(|| {
        format!("Frames waited for memory during {}.", text::seconds(*memory_wait_seconds))
    });
    forecast.into_iter().chain(wait).reduce(|one, other| format!("{one} {other}"))
}
