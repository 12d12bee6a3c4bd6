//! One job's frames: which run next, and what has become of the others.

use std::{collections::VecDeque, sync::Arc};

use framewarden_proto::v1::{
    self, Tally,
    attempt_ended::Verdict::{Failure, RetryMemoryKib},
};
use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    FrameSet, Job,
    completion::likeness,
    range::describe,
    suspects::Suspects,
    task::{Candidate, Judgement, Task},
};
use crate::{
    api::usage::{Advice, add_totals},
    model::{Resources, memory::forecast::Forecast},
    net::Address,
    text::excerpt,
};

/// A job stops when so many of its commands have failed for good in the same way, and none has passed.
const FIRST_FAILURES: u32 = 5;
const MAX_RANGE_BYTES: usize = 4000;

/// What a job's attempts have shown, in this run and in those that it goes on from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Learned {
    pub(super) forecast: Forecast,
    pub(super) usage: v1::UsageTotals,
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
    pub(super) learned: Learned,
    /// Frames whose files may have been cut short.
    pub(super) doubtful: FrameSet,
    frames: Arc<[i32]>,
    /// How many of `frames` have left for a task.
    taken: usize,
    /// The tasks that have come back, or were split off.
    pub(super) retries: VecDeque<Task>,
    passed: FrameSet,
    failures: Failures,
}

impl Queue {
    pub(super) fn new(job: Arc<Job>, learned: Learned, doubtful: FrameSet) -> Self {
        let frames = job.frames_to_run();
        Self {
            needs: job.needs,
            job,
            is_cancelled: false,
            tally: Tally { total: size(&frames), ..Tally::default() },
            suspects: Suspects::default(),
            learned,
            doubtful,
            frames,
            taken: 0,
            retries: VecDeque::new(),
            passed: FrameSet::default(),
            failures: Failures::None,
        }
    }

    /// For a job that is read back: only frames that are none of these, and wait in no task, are new.
    pub(super) fn keep_new_frames(&mut self, mut others: FrameSet) {
        others.extend(self.retries.iter().flat_map(|task| &task.chunk).copied());
        others |= &self.passed;
        self.frames = self.frames.iter().copied().filter(|n| !others.contains(*n)).collect();
    }

    pub(super) fn needs(&self) -> Resources {
        self.needs
    }

    pub(super) fn needs_of(&self, task: &Task) -> Resources {
        Resources { memory: self.needs.memory.max(task.memory), ..self.needs }
    }

    pub(super) fn has_waiting(&self) -> bool {
        let has_any = match self.is_hopeless() {
            true => self.retries.iter().any(|task| task.attempts > 0),
            false => self.has_new() || !self.retries.is_empty(),
        };
        has_any && !self.is_cancelled
    }

    /// How many frames have yet to be booked.
    pub(super) fn waiting(&self) -> u32 {
        let Tally { total, running, succeeded, failed, .. } = self.tally;
        total.saturating_sub(running + succeeded + failed)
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
        (self.waiting() > 0 && !self.is_cancelled).then_some(
            "Stopped early, since the first frames all failed alike. --keep-going runs the rest.",
        )
    }

    /// These two are in the job's order.
    pub(super) fn passed(&self) -> Vec<i32> {
        self.job.frames.numbers.iter().copied().filter(|n| self.passed.contains(*n)).collect()
    }

    fn left(&self) -> Vec<i32> {
        self.job.frames_to_run().iter().copied().filter(|n| !self.passed.contains(*n)).collect()
    }

    pub(super) fn ending(&self) -> v1::JobEnded {
        let forecast = self.learned.forecast.estimate(&[]).reservation();
        v1::JobEnded {
            frames_left: excerpt(&describe(&self.left()), MAX_RANGE_BYTES),
            usage: Some(self.learned.usage),
            log_dir: excerpt(&self.job.log_dir, MAX_RANGE_BYTES),
            forecast_kib: self.job.is_forecast().then_some(forecast.kib()),
            ..v1::JobEnded::default()
        }
    }

    /// The next task for `host`, of which `has_room` says whether it can take those needs now.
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
            (task.attempts > 0 || !self.is_hopeless())
                && has_room(needs)
                && able.all(|other| self.doubt(task, host) <= self.doubt(task, other.address))
        };
        // One frame that waits for more memory may have a leak, and holds up no other. When two
        // do, the rest may well need more too, and only a retry can show how much.
        let outgrown = self.retries.iter().filter(|task| task.memory > self.needs.memory).count();
        let task = match self.retries.iter().position(may_run) {
            Some(at) => self.retries.remove(at)?,
            None if outgrown < 2 && may_run(&Task::default()) => {
                let task = Task::new(self.job.chunks(self.frames.get(self.taken..)?).next()?);
                self.taken += task.chunk.len();
                task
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

    /// Takes out the waiting frames that fit on no host. Returns them, and what they need.
    pub(super) fn give_up(
        &mut self,
        fits: impl Fn(Resources) -> bool,
    ) -> Option<(Vec<i32>, Resources)> {
        let (kept, lost): (VecDeque<_>, _) = std::mem::take(&mut self.retries)
            .into_iter()
            .partition(|task| fits(self.needs_of(task)));
        self.retries = kept;
        let needs = lost.front().map_or(self.needs, |task| self.needs_of(task));
        let mut frames: Vec<_> = lost.into_iter().flat_map(|task| task.chunk).collect();
        if !fits(self.needs) {
            frames.extend(self.frames.get(self.taken..).unwrap_or_default());
            self.taken = self.frames.len();
        }
        self.tally.failed += size(&frames);
        (!frames.is_empty()).then_some((frames, needs))
    }

    /// Acts on a judgement, as it is made and when it is read back.
    pub(super) fn apply(&mut self, judged: &Judgement) {
        let Judgement { memory, told, totals, passed, failed, next, doubtful, .. } = judged;
        add_totals(&mut self.learned.usage, totals);
        self.tally.succeeded += size(passed);
        self.tally.failed += size(failed);
        self.passed.extend(passed.iter().copied());
        self.doubtful.extend(doubtful.iter().copied());
        passed.iter().for_each(|number| _ = self.doubtful.remove(*number));
        self.retries.extend(next.iter().cloned());
        match told.verdict {
            None if told.exit_status == 0 => self.learn(told, totals, *memory),
            None => {}
            Some(Failure(_)) => self.fail(likeness(told)),
            Some(RetryMemoryKib(_)) => self.tally.retried += 1,
        }
    }

    /// From a success, whose task had been given `memory` after a kill.
    fn learn(&mut self, told: &v1::AttemptEnded, totals: &v1::UsageTotals, memory: Bytes) {
        self.learned.forecast.learn(Bytes::from_kib(told.max_rss_kib), memory > Bytes::ZERO);
        if !self.job.is_forecast() {
            let needed = Advice::new(totals).memory.unwrap_or_default();
            self.needs.memory = self.needs.memory.max(needed.min(memory));
        }
    }

    fn fail(&mut self, this: String) {
        match &mut self.failures {
            Failures::None => self.failures = Failures::Alike { likeness: this, count: 1 },
            Failures::Alike { likeness, count } if *likeness == this => *count += 1,
            _ => self.failures = Failures::Various,
        }
    }
}

pub(super) fn size(frames: &[i32]) -> u32 {
    frames.len().try_into().unwrap_or(u32::MAX)
}
