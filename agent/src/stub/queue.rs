//! One job's frames: which runs next, and what becomes of each attempt.

use std::collections::VecDeque;

use framewarden_proto::v1::{self, Tally, attempt_ended::Verdict};
use framewarden_supervisor::Bytes;
use uuid::Uuid;

use super::Job;
use crate::{frames::Resources, net::Address, opencue::ExitReport};

/// A frame that keeps losing its host or its keeper is not retried for ever.
const MOST_FREE_RETRIES: u32 = 10;

/// One frame, and its history.
#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) number: i32,
    pub(super) frame_id: String,
    /// How many have ended.
    attempts: u32,
    failures: u32,
    free_retries: u32,
    /// Hosts where it could not be started.
    avoid: Vec<Address>,
}

/// What [`Queue::judge`] needs to know of an attempt besides how it ended.
pub(super) struct Circumstances<'a> {
    pub(super) host: &'a Address,
    /// Its memory limit.
    pub(super) memory: Bytes,
    pub(super) has_timed_out: bool,
    /// The hosts that could run this job with some amount of memory, how much each has, and
    /// whether it takes frames.
    pub(super) hosts: Vec<(&'a Address, Bytes, bool)>,
}

pub(super) struct Queue {
    pub(super) job: Job,
    /// The memory grows as frames are killed for it.
    pub(super) needs: Resources,
    pub(super) is_cancelled: bool,
    pub(super) tally: Tally,
    /// How many of the job's frames have left the range for a task.
    taken: usize,
    retries: VecDeque<Task>,
}

impl Queue {
    pub(super) fn new(job: Job) -> Self {
        let tally = Tally {
            total: job.frames.numbers.len().try_into().unwrap_or(u32::MAX),
            ..Tally::default()
        };
        Self {
            needs: job.needs,
            job,
            is_cancelled: false,
            tally,
            taken: 0,
            retries: VecDeque::new(),
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.is_cancelled
            && (!self.retries.is_empty() || self.taken < self.job.frames.numbers.len())
    }

    pub(super) fn is_over(&self) -> bool {
        self.tally.running == 0 && !self.has_waiting()
    }

    /// `able` are the open hosts that the job fits on. A frame goes back to one where it could not be
    /// started only if there is no other.
    pub(super) fn take(&mut self, host: &Address, able: &[&Address]) -> Option<Task> {
        let may_run = |task: &Task| {
            !task.avoid.contains(host) || able.iter().all(|at| task.avoid.contains(at))
        };
        let task = match self.retries.iter().position(may_run) {
            Some(at) => self.retries.remove(at)?,
            None => {
                let number = *self.job.frames.numbers.get(self.taken)?;
                self.taken += 1;
                let frame_id = Uuid::new_v4().to_string();
                Task {
                    number,
                    frame_id,
                    attempts: 0,
                    failures: 0,
                    free_retries: 0,
                    avoid: Vec::new(),
                }
            }
        };
        self.tally.running += 1;
        Some(task)
    }

    /// For a launch that started nothing and is no fault of the frame's.
    pub(super) fn put_back(&mut self, task: Task) {
        self.tally.running -= 1;
        self.retries.push_front(task);
    }

    /// Fails every frame that is not running, and returns how many those are.
    pub(super) fn give_up(&mut self) -> u32 {
        let total = self.job.frames.numbers.len();
        let count =
            self.retries.drain(..).count() + total - std::mem::replace(&mut self.taken, total);
        let count = count.try_into().unwrap_or(u32::MAX);
        self.tally.failed += count;
        count
    }

    /// Completes `end` with the frame, the attempt's number and the verdict, and acts on that.
    pub(super) fn judge(
        &mut self,
        mut task: Task,
        end: &mut v1::AttemptEnded,
        seen: &Circumstances<'_>,
    ) {
        task.attempts += 1;
        (end.frame, end.attempt, end.agent) = (task.number, task.attempts, seen.host.to_string());
        let exit = ExitReport { status: end.exit_status, signal: end.exit_signal };
        let retry_if = |may: bool, or: &str| {
            Some(if may { Verdict::RetryMemoryKib(0) } else { Verdict::Failure(or.into()) })
        };
        end.verdict = if exit.is_success() {
            None
        } else if self.is_cancelled {
            retry_if(false, "the job was cancelled")
        } else if exit.is_memory_failure() {
            Some(self.grow(Bytes::from_kib(end.max_rss_kib), seen))
        } else if seen.has_timed_out {
            retry_if(false, "a frame that timed out is not retried")
        } else if exit.is_failed_launch() {
            task.avoid.push(seen.host.clone());
            let has_another = seen.hosts.iter().any(|(at, memory, is_open)| {
                *is_open && *memory >= self.needs.memory && !task.avoid.contains(at)
            });
            retry_if(has_another, "no agent could start it")
        } else if exit.is_free_retry() {
            task.free_retries += 1;
            retry_if(task.free_retries <= MOST_FREE_RETRIES, "it was interrupted too often")
        } else {
            task.failures += 1;
            retry_if(task.failures <= self.job.retries, "no retries are left")
        };

        self.tally.running -= 1;
        match end.verdict {
            None => self.tally.succeeded += 1,
            Some(Verdict::Failure(_)) => self.tally.failed += 1,
            Some(Verdict::RetryMemoryKib(_)) => {
                self.tally.retried += 1;
                self.retries.push_back(task);
            }
        }
    }

    /// Doubles what the attempt had, so that frames which fail together raise the job only once.
    fn grow(&mut self, peak: Bytes, seen: &Circumstances<'_>) -> Verdict {
        let most = seen.hosts.iter().map(|(_, memory, _)| *memory).max().unwrap_or_default();
        if seen.memory >= most {
            return Verdict::Failure(format!(
                "it does not fit in {most}, the most that a host has"
            ));
        }
        let had =
            if seen.memory == Bytes::ZERO { peak.max(Bytes::from_mib(32)) } else { seen.memory };
        self.needs.memory = self.needs.memory.max((had * 2).min(most));
        Verdict::RetryMemoryKib(self.needs.memory.kib())
    }
}
