//! What is kept of a finished attempt for weeks, after all else of it is forgotten.

use std::time::Duration;

use framewarden_supervisor::{Bytes, Outcome};
use serde::{Deserialize, Serialize};

use crate::{
    Cause, ExitReport, FORECAST_LABEL, Launch, Reason, crash_of,
    units::{Cores, epoch_millis},
};

/// It is stored by position, so a field is never added, removed or moved: that takes another
/// variant of the stored form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record<'a> {
    pub attempt_id: &'a str,
    pub job_name: &'a str,
    pub layer_name: &'a str,
    pub frame_name: &'a str,
    pub user_name: &'a str,
    /// In epoch milliseconds. One that never started has 0.
    pub started: i64,
    pub ended: i64,
    pub run_time: Duration,
    pub exit_status: i32,
    pub exit_signal: i32,
    /// By their names.
    pub cause: Option<&'a str>,
    pub launch_failure: Option<&'a str>,
    pub exit_rule: Option<&'a str>,
    pub crash: Option<&'a str>,
    pub cores: Cores,
    pub user_time: Duration,
    pub system_time: Duration,
    pub reserved_memory: Option<Bytes>,
    pub peak_memory: Bytes,
    /// Its peak together with the files that it needs in memory, where those are large.
    pub needed_memory: Option<Bytes>,
    /// Read, and written.
    pub io: Option<[Bytes; 2]>,
    /// For CPU, I/O and memory.
    pub waits: Option<[Duration; 3]>,
    pub peak_scratch: Option<Bytes>,
    /// Stored beside the record.
    #[serde(skip)]
    pub circumstances: Circumstances,
}

/// What advice has to know about an attempt, beyond its figures. It too is stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Circumstances {
    /// Its memory reservation was its scheduler's forecast.
    pub is_forecast: bool,
    pub was_paused: bool,
    pub has_thrashed: bool,
    /// The most that were seen at once running, or waiting for a CPU or a disk.
    pub busy_threads: Option<u32>,
}

impl<'a> Record<'a> {
    pub fn new(attempt_id: &'a str, launch: &'a Launch, outcome: &'a Outcome) -> Self {
        let exit = ExitReport::of(outcome, launch);
        let cause = Reason::of_outcome(outcome).map(|reason| reason.cause);
        let usage = &outcome.usage;
        Self {
            attempt_id,
            job_name: &launch.job_name,
            layer_name: &launch.layer_name,
            frame_name: &launch.frame_name,
            user_name: &launch.user_name,
            started: epoch_millis(outcome.started),
            ended: epoch_millis(outcome.ended),
            run_time: outcome.run_time,
            exit_status: exit.status,
            exit_signal: exit.signal,
            cause: cause.map(Cause::name),
            launch_failure: cause.and_then(Cause::launch_failure),
            exit_rule: outcome.diagnosis.as_ref().map(|diagnosis| &*diagnosis.name),
            crash: crash_of(outcome),
            cores: launch.cores,
            user_time: usage.user_time,
            system_time: usage.system_time,
            reserved_memory: launch.reserved_memory,
            peak_memory: usage.peak_rss,
            needed_memory: usage.needed(),
            io: usage.io.map(|io| [io.read, io.written]),
            waits: usage.waits.map(|waits| [waits.cpu, waits.io, waits.memory]),
            peak_scratch: usage.peak_temp_files,
            circumstances: Circumstances {
                is_forecast: launch.labels.contains_key(FORECAST_LABEL),
                was_paused: !outcome.pauses.is_empty(),
                has_thrashed: usage.thrashing.is_some(),
                busy_threads: usage.busy_threads,
            },
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        Cause::from_names(self.cause?, self.launch_failure)
    }

    /// The most telling name for how it failed. `None` for a success.
    pub fn failure(&self) -> Option<String> {
        if self.exit_status == 0 {
            return None;
        }
        let cause = self.launch_failure.or(self.cause).map(String::from);
        let rule = || self.exit_rule.map(|rule| format!("rule:{rule}"));
        let named = cause.or_else(rule).or_else(|| self.crash.map(String::from));
        Some(named.unwrap_or_else(|| format!("exit:{}", self.exit_status)))
    }
}
