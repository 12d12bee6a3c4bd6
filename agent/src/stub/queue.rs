//! One job's frames: which run next, and what becomes of each attempt.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use framewarden_proto::v1::{
    self, Tally,
    attempt_ended::Verdict::{self, Failure, RetryMemoryKib},
};
use framewarden_supervisor::Bytes;
use uuid::Uuid;

use super::{
    Job,
    completion::{Completion, likeness},
    range::describe,
    suspects::Suspects,
};
use crate::{
    api::usage::{Advice, add_totals},
    model::Resources,
    model::memory::claim,
    net::Address,
    text::excerpt,
};

/// A frame that keeps losing its host or its keeper is not retried for ever.
const MAX_FREE_RETRIES: u32 = 10;
/// A job stops when so many of its commands have failed for good in the same way, and none has passed.
const FIRST_FAILURES: u32 = 5;
const MAX_RANGE_BYTES: usize = 4000;
/// With the memory that it had.
const RETRY: Verdict = RetryMemoryKib(0);

/// The frames of one command, and its history.
#[derive(Clone, Debug, Default)]
pub(super) struct Task {
    pub(super) chunk: Vec<i32>,
    pub(super) frame_id: String,
    /// What it gets, if the job's is less, since it was killed for memory.
    memory: Bytes,
    /// How many attempts have ended.
    attempts: u32,
    failures: u32,
    free_retries: u32,
    /// How many of its failures may have been their host's.
    blamed: u32,
    /// Hosts where it failed, or could not be started.
    avoid: Vec<Address>,
}

impl Task {
    pub(super) fn first(&self) -> i32 {
        self.chunk.first().copied().unwrap_or_default()
    }
}

/// What [`Queue::judge`] needs to know of an attempt besides how it ended.
pub(super) struct Circumstances<'a> {
    pub(super) host: &'a Address,
    /// What the attempt had reserved.
    pub(super) memory: Bytes,
    pub(super) hosts: Vec<Candidate<'a>>,
}

/// A host that could run the job with some amount of memory.
pub(super) struct Candidate<'a> {
    pub(super) address: &'a Address,
    pub(super) memory: Bytes,
    /// Whether it takes frames, or soon will.
    pub(super) is_available: bool,
}

/// How the tasks that have failed for good compare.
enum Failures {
    None,
    Alike { likeness: String, count: u32 },
    Various,
}

pub(super) struct Queue {
    pub(super) job: Arc<Job>,
    /// The memory grows to what a frame needed that was killed for it, and then passed.
    needs: Resources,
    pub(super) is_cancelled: bool,
    pub(super) tally: Tally,
    pub(super) suspects: Suspects,
    frames: Arc<[i32]>,
    /// How many of `frames` have left for a task.
    taken: usize,
    retries: VecDeque<Task>,
    passed: HashSet<i32>,
    failures: Failures,
    usage: v1::UsageTotals,
}

impl Queue {
    pub(super) fn new(job: Job) -> Self {
        let frames = job.frames_to_run();
        Self {
            needs: job.needs,
            job: job.into(),
            is_cancelled: false,
            tally: Tally { total: size(&frames), ..Tally::default() },
            suspects: Suspects::default(),
            frames,
            taken: 0,
            retries: VecDeque::new(),
            passed: HashSet::new(),
            failures: Failures::None,
            usage: v1::UsageTotals::default(),
        }
    }

    pub(super) fn needs(&self) -> Resources {
        self.needs
    }

    pub(super) fn needs_of(&self, task: &Task) -> Resources {
        Resources { memory: self.needs.memory.max(task.memory), ..self.needs }
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.is_cancelled && (!self.retries.is_empty() || self.has_new() && !self.is_hopeless())
    }

    fn has_new(&self) -> bool {
        self.taken < self.frames.len()
    }

    /// Frames that are running go on, and one that passes ends this.
    fn is_hopeless(&self) -> bool {
        let are_alike =
            matches!(self.failures, Failures::Alike { count, .. } if count >= FIRST_FAILURES);
        let has_any_passed = !self.passed.is_empty() || self.job.skip.is_some();
        are_alike && !has_any_passed && !self.job.keeps_going
    }

    pub(super) fn is_over(&self) -> bool {
        self.tally.running == 0 && !self.has_waiting()
    }

    /// Why a job that is over has frames that never ran, unless it was cancelled.
    pub(super) fn early_stop(&self) -> Option<&'static str> {
        (self.has_new() && !self.is_cancelled).then_some(
            "Stopped early, since the first frames all failed alike. --keep-going runs the rest.",
        )
    }

    pub(super) fn ending(&self) -> v1::JobEnded {
        let left: Vec<_> =
            self.frames.iter().copied().filter(|n| !self.passed.contains(n)).collect();
        v1::JobEnded {
            frames_left: excerpt(&describe(&left), MAX_RANGE_BYTES),
            usage: Some(self.usage),
            log_dir: excerpt(&self.job.log_dir, MAX_RANGE_BYTES),
        }
    }

    /// The next task for `host`, of which `has_room` says what it can take now.
    ///
    /// A task goes to a suspect host, or back to one where it failed, only if no other could run it.
    pub(super) fn take(
        &mut self,
        host: &Address,
        has_room: impl Fn(Resources) -> bool,
        hosts: &[Candidate<'_>],
    ) -> Option<Task> {
        let may_run = |task: &Task| {
            let needs = self.needs_of(task);
            let mut able =
                hosts.iter().filter(|other| other.is_available && other.memory >= needs.memory);
            has_room(needs)
                && able.all(|other| self.doubt(task, host) <= self.doubt(task, other.address))
        };
        // One frame that waits for more memory may have a leak, and holds up no other. When two
        // do, the rest may well need more too, and only a retry can show how much.
        let outgrown = self.retries.iter().filter(|task| task.memory > self.needs.memory).count();
        let task = match self.retries.iter().position(may_run) {
            Some(at) => self.retries.remove(at)?,
            None if self.has_new()
                && !self.is_hopeless()
                && outgrown < 2
                && may_run(&Task::default()) =>
            {
                let chunk = self.job.next_chunk(self.frames.get(self.taken..)?).to_vec();
                self.taken += chunk.len();
                Task { chunk, frame_id: Uuid::new_v4().to_string(), ..Task::default() }
            }
            None => return None,
        };
        self.tally.running += size(&task.chunk);
        Some(task)
    }

    /// What speaks against running the task there. A suspect host is the worse.
    fn doubt(&self, task: &Task, host: &Address) -> (bool, bool) {
        (self.suspects.contains(host), task.avoid.contains(host))
    }

    /// For a launch that started nothing and is no fault of the frame's.
    pub(super) fn put_back(&mut self, task: Task) {
        self.tally.running -= size(&task.chunk);
        self.retries.push_front(task);
    }

    /// Fails the waiting frames that fit on no host. Returns how many those are, and what they need.
    pub(super) fn give_up(&mut self, fits: impl Fn(Resources) -> bool) -> Option<(u32, Resources)> {
        let (kept, lost): (VecDeque<_>, _) = std::mem::take(&mut self.retries)
            .into_iter()
            .partition(|task| fits(self.needs_of(task)));
        self.retries = kept;
        let mut count = lost.iter().map(|task| size(&task.chunk)).sum();
        if !fits(self.needs) {
            count += size(self.frames.get(self.taken..).unwrap_or_default());
            self.taken = self.frames.len();
        }
        self.tally.failed += count;
        (count > 0).then(|| (count, lost.front().map_or(self.needs, |task| self.needs_of(task))))
    }

    /// What [`Self::judge`] would say of a retry.
    pub(super) fn would_retry(
        &self,
        task: &Task,
        completion: &Completion,
        seen: &Circumstances<'_>,
    ) -> bool {
        matches!(self.verdict(&mut task.clone(), completion, seen), Some(RetryMemoryKib(_)))
    }

    /// Decides what becomes of the task after this attempt, and acts on that.
    pub(super) fn judge(
        &mut self,
        mut task: Task,
        completion: Completion,
        seen: &Circumstances<'_>,
    ) -> v1::AttemptEnded {
        task.attempts += 1;
        add_totals(&mut self.usage, &completion.totals);
        let blamed_before = task.blamed;
        let verdict = self.verdict(&mut task, &completion, seen);
        if task.blamed > blamed_before {
            self.suspects.on_failure(seen.host, task.first(), &task.avoid);
            if !task.avoid.contains(seen.host) {
                task.avoid.push(seen.host.clone());
            }
        }
        let mut ended = v1::AttemptEnded {
            frame: task.first(),
            frames: describe(&task.chunk),
            attempt: task.attempts,
            agent: seen.host.to_string(),
            verdict,
            ..completion.told
        };
        if ended.log_path.is_empty() {
            ended.log_path = self.job.log_path(task.first()).to_string_lossy().into();
        }
        self.tally.running -= size(&task.chunk);
        match ended.verdict {
            None => self.pass(task, seen.host, &completion.totals),
            Some(Failure(_)) => self.fail(&task, likeness(&ended)),
            Some(RetryMemoryKib(_)) => {
                self.tally.retried += 1;
                self.retries.push_back(task);
            }
        }
        ended
    }

    fn pass(&mut self, task: Task, host: &Address, totals: &v1::UsageTotals) {
        self.tally.succeeded += size(&task.chunk);
        self.suspects.on_success(host);
        let needed = Advice::new(totals).memory.unwrap_or_default();
        // A job without a limit keeps none: it would kill frames that nothing else would.
        if self.needs.memory > Bytes::ZERO {
            self.needs.memory = self.needs.memory.max(needed.min(task.memory));
        }
        self.passed.extend(task.chunk);
    }

    fn fail(&mut self, task: &Task, this: String) {
        self.tally.failed += size(&task.chunk);
        match &mut self.failures {
            Failures::None => self.failures = Failures::Alike { likeness: this, count: 1 },
            Failures::Alike { likeness, count } if *likeness == this => *count += 1,
            _ => self.failures = Failures::Various,
        }
    }

    /// `None` for a success. It also counts the attempt against the task's retries of its kind.
    fn verdict(
        &self,
        task: &mut Task,
        completion: &Completion,
        seen: &Circumstances<'_>,
    ) -> Option<Verdict> {
        let exit = Some(completion.exit()).filter(|exit| !exit.is_success())?;
        let retry_if = |may_retry: bool, otherwise: &str| {
            if may_retry { RETRY } else { Failure(otherwise.into()) }
        };
        Some(if self.is_cancelled {
            Failure("the job was cancelled".into())
        } else if exit.is_memory_failure() {
            grow(task, Bytes::from_kib(completion.told.max_rss_kib), seen)
        } else if completion.has_timed_out {
            Failure("a frame that timed out is not retried".into())
        } else if completion.was_killed_by_hand {
            Failure("a frame that somebody killed is not retried".into())
        } else if exit.is_failed_launch() {
            task.blamed += 1;
            let memory = self.needs_of(task).memory;
            let is_better = |at| {
                let is_untried = at != seen.host && !task.avoid.contains(at);
                is_untried && self.suspects.contains(at) <= self.suspects.contains(seen.host)
            };
            let mut others = seen.hosts.iter().filter(|host| is_better(host.address));
            retry_if(
                others.any(|host| host.is_available && host.memory >= memory),
                "no agent could start it",
            )
        } else if exit.is_free_retry() {
            task.free_retries += 1;
            retry_if(task.free_retries <= MAX_FREE_RETRIES, "it was interrupted too often")
        } else {
            task.blamed += 1;
            task.failures += 1;
            retry_if(task.failures <= self.job.retries, "no retries are left")
        })
    }
}

fn grow(task: &mut Task, peak: Bytes, seen: &Circumstances<'_>) -> Verdict {
    let most = seen.hosts.iter().map(|host| host.memory).max().unwrap_or_default();
    let more = match seen.memory {
        Bytes::ZERO => claim::for_unlimited_retry(seen.memory, peak, most),
        limit => claim::for_retry(limit, most),
    };
    let Some(more) = more else {
        return Failure(format!("it does not fit in {most}, the most that a host has"));
    };
    task.memory = more;
    RetryMemoryKib(task.memory.kib())
}

pub(super) fn size(frames: &[i32]) -> u32 {
    frames.len().try_into().unwrap_or(u32::MAX)
}
