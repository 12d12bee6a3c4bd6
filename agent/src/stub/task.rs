//! The frames of one command, and what becomes of them after each attempt.

use framewarden_proto::v1::{
    self,
    attempt_ended::Verdict::{self, Failure, RetryMemoryKib},
};
use framewarden_supervisor::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Job, completion::Completion, outputs::Written, range::describe, suspects::Suspects};
use crate::{model::memory::claim, net::Address};

/// A frame that keeps losing its host or its keeper is not retried for ever.
const MAX_FREE_RETRIES: u32 = 10;
/// With the memory that it had.
const RETRY: Verdict = RetryMemoryKib(0);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Task {
    pub(super) chunk: Vec<i32>,
    pub(super) frame_id: String,
    /// What it gets, if the job's is less, since it was killed for memory.
    pub(super) memory: Bytes,
    /// How many attempts have ended.
    pub(super) attempts: u32,
    failures: u32,
    free_retries: u32,
    /// Hosts where it failed, or could not be started.
    pub(super) avoid: Vec<Address>,
}

/// What [`Task::judge`] needs to know of an attempt besides how it ended.
pub(super) struct Circumstances<'a> {
    pub(super) job: &'a Job,
    pub(super) is_cancelled: bool,
    pub(super) suspects: &'a Suspects,
    pub(super) host: &'a Address,
    /// What the attempt had reserved.
    pub(super) memory: Bytes,
    pub(super) hosts: &'a [Candidate<'a>],
}

/// A host that could run the job with some amount of memory.
pub(super) struct Candidate<'a> {
    pub(super) address: &'a Address,
    pub(super) memory: Bytes,
    /// Whether it takes frames, or soon will.
    pub(super) is_available: bool,
}

/// What becomes of an attempt's frames. Those of a cancelled job may be in none of the lists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Judgement {
    /// These two are the task's.
    pub(super) frame_id: String,
    pub(super) memory: Bytes,
    pub(super) told: v1::AttemptEnded,
    pub(super) totals: v1::UsageTotals,
    pub(super) passed: Vec<i32>,
    pub(super) failed: Vec<i32>,
    pub(super) next: Vec<Task>,
    /// As in [`Written`].
    pub(super) doubtful: Vec<i32>,
    pub(super) may_be_hosts_fault: bool,
}

/// Why an attempt is no success.
#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Cancelled,
    Memory,
    TimedOut,
    KilledByHand,
    NotStarted,
    Interrupted,
    Failed,
}

impl Task {
    pub(super) fn new(chunk: &[i32]) -> Self {
        Self { chunk: chunk.into(), frame_id: Uuid::new_v4().into(), ..Self::default() }
    }

    pub(super) fn first(&self) -> i32 {
        self.chunk.first().copied().unwrap_or_default()
    }

    pub(super) fn judge(&self, completion: &Completion, seen: &Circumstances<'_>) -> Judgement {
        let trouble = Trouble::of(completion, seen.is_cancelled);
        let mut judged = Judgement {
            frame_id: self.frame_id.clone(),
            memory: self.memory,
            told: v1::AttemptEnded {
                frame: self.first(),
                frames: describe(&self.chunk),
                attempt: self.attempts + 1,
                agent: seen.host.to_string(),
                ..completion.told.clone()
            },
            totals: completion.totals,
            may_be_hosts_fault: matches!(trouble, Some(Trouble::NotStarted | Trouble::Failed)),
            ..Judgement::default()
        };
        let Written { whole, doubtful, .. } = &completion.written;
        let has_all_files = whole.len() == self.chunk.len();
        match trouble {
            Some(Trouble::Cancelled | Trouble::Interrupted) | None
                if trouble.is_none() || has_all_files =>
            {
                judged.passed.clone_from(&self.chunk);
            }
            // What failed may be a step after the last file, which all of them need.
            _ if has_all_files => judged.doubtful.clone_from(whole),
            _ => (judged.passed, judged.doubtful) = (whole.clone(), doubtful.clone()),
        }
        judged.told.frames_passed = describe(&judged.passed);
        if let Some(trouble) = trouble.filter(|_| judged.passed.len() < self.chunk.len()) {
            self.decide_on_the_rest(trouble, completion, seen, &mut judged);
        }
        judged
    }

    fn decide_on_the_rest(
        &self,
        trouble: Trouble,
        completion: &Completion,
        seen: &Circumstances<'_>,
        judged: &mut Judgement,
    ) {
        let mut rest = self.clone();
        rest.attempts += 1;
        rest.chunk.retain(|number| !judged.passed.contains(number));
        if !judged.passed.is_empty() {
            // It is another frame that fails now.
            (rest.failures, rest.free_retries) = (0, 0);
        }
        let is_doubtful = |number: &i32| judged.doubtful.contains(number);
        let at_frame =
            rest.chunk.iter().copied().find(|number| !is_doubtful(number)).filter(|_| {
                let has_run = !matches!(trouble, Trouble::Cancelled | Trouble::NotStarted);
                has_run && seen.job.output.is_some() && self.chunk.len() > 1
            });
        let verdict = rest.verdict(trouble, completion, seen);
        if judged.may_be_hosts_fault && !rest.avoid.contains(seen.host) {
            rest.avoid.push(seen.host.clone());
        }
        match (&verdict, trouble, at_frame) {
            (_, Trouble::Cancelled, _) => judged.told.was_stopped = true,
            (RetryMemoryKib(_), ..) => {
                // Apart, the two show whether it was the doubtful frame that failed, or the next.
                let go_together = |a: &i32, b: &i32| {
                    trouble != Trouble::Failed || is_doubtful(a) == is_doubtful(b)
                };
                let parts = rest.chunk.chunk_by(go_together).flat_map(|part| seen.job.chunks(part));
                let ids = [rest.frame_id.clone()].into_iter();
                let ids = ids.chain(std::iter::repeat_with(|| Uuid::new_v4().into()));
                let part = |(chunk, frame_id): (&[i32], _)| Self {
                    chunk: chunk.into(),
                    frame_id,
                    ..rest.clone()
                };
                judged.next = parts.zip(ids).map(part).collect();
            }
            (Failure(_), Trouble::Failed | Trouble::Memory, Some(culprit)) => {
                rest.chunk.retain(|number| *number != culprit);
                judged.failed = vec![culprit];
                judged.next = seen.job.chunks(&rest.chunk).map(Self::new).collect();
            }
            (Failure(_), ..) => judged.failed = rest.chunk,
        }
        (judged.told.verdict, judged.told.at_frame) = (Some(verdict), at_frame);
    }

    /// It also counts the attempt against the task's retries of its kind.
    fn verdict(
        &mut self,
        trouble: Trouble,
        completion: &Completion,
        seen: &Circumstances<'_>,
    ) -> Verdict {
        let retry_if = |may_retry: bool, otherwise: &str| {
            if may_retry { RETRY } else { Failure(otherwise.into()) }
        };
        match trouble {
            Trouble::Cancelled => Failure("the job was cancelled".into()),
            Trouble::Memory => self.grow(Bytes::from_kib(completion.told.max_rss_kib), seen),
            Trouble::TimedOut => Failure("a frame that timed out is not retried".into()),
            Trouble::KilledByHand => Failure("a frame that somebody killed is not retried".into()),
            Trouble::NotStarted => {
                let is_better = |at| {
                    let is_untried = at != seen.host && !self.avoid.contains(at);
                    is_untried && seen.suspects.contains(at) <= seen.suspects.contains(seen.host)
                };
                let mut others = seen.hosts.iter().filter(|host| is_better(host.address));
                retry_if(
                    others.any(|host| host.is_available && host.memory >= seen.memory),
                    "no agent could start it",
                )
            }
            Trouble::Interrupted => {
                self.free_retries += 1;
                retry_if(self.free_retries <= MAX_FREE_RETRIES, "it was interrupted too often")
            }
            Trouble::Failed => {
                self.failures += 1;
                retry_if(self.failures <= seen.job.retries, "no retries are left")
            }
        }
    }

    fn grow(&mut self, peak: Bytes, seen: &Circumstances<'_>) -> Verdict {
        let most = seen.hosts.iter().map(|host| host.memory).max().unwrap_or_default();
        let more = match seen.job.is_forecast() {
            true => claim::for_unlimited_retry(seen.memory, peak, most),
            false => claim::for_retry(seen.memory, most),
        };
        let Some(more) = more else {
            return Failure(format!("it does not fit in {most}, the most that a host has"));
        };
        self.memory = more;
        RetryMemoryKib(more.kib())
    }
}

impl Trouble {
    fn of(completion: &Completion, is_cancelled: bool) -> Option<Self> {
        let exit = Some(completion.exit()).filter(|exit| !exit.is_success())?;
        Some(match () {
            () if is_cancelled => Self::Cancelled,
            () if exit.is_memory_failure() => Self::Memory,
            () if completion.has_timed_out => Self::TimedOut,
            () if completion.was_killed_by_hand => Self::KilledByHand,
            () if exit.is_failed_launch() => Self::NotStarted,
            () if exit.is_free_retry() || completion.written.has_set_aside => Self::Interrupted,
            () => Self::Failed,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Frames 7 to 12, of a job with `output`.
    fn judge(retries: &str, status: i32, whole: &[i32], doubtful: &[i32]) -> Judgement {
        let flags = ["--chunk", "6", "--output", "#IFRAME#", "--retries", retries, "--", "true"];
        let completion = Completion {
            told: v1::AttemptEnded { exit_status: status, ..<_>::default() },
            written: Written { whole: whole.into(), doubtful: doubtful.into(), ..<_>::default() },
            ..<_>::default()
        };
        let seen = Circumstances {
            job: &Job::from_flags(&flags),
            is_cancelled: false,
            suspects: &Suspects::default(),
            host: &Address::new("host", 1).unwrap(),
            memory: Bytes::ZERO,
            hosts: &[],
        };
        Task::new(&[7, 8, 9, 10, 11, 12]).judge(&completion, &seen)
    }

    #[test]
    fn a_chunk_goes_on_from_the_frames_that_it_lacks() {
        let all = [7, 8, 9, 10, 11, 12];
        for (judged, expected) in [
            (judge("1", 139, &[7, 8], &[]), "passed 7-8, failed , next 9-12"),
            (judge("0", 139, &[7, 8], &[]), "passed 7-8, failed 9, next 10-12"),
            (judge("1", 139, &[7], &[8]), "passed 7, failed , next 8 9-12"),
            (judge("0", 139, &[7], &[8]), "passed 7, failed 9, next 8 10-12"),
            (judge("0", 286, &[7], &[8]), "passed 7, failed , next 8-12"),
            (judge("0", 286, &all, &[]), "passed 7-12, failed , next "),
            (judge("1", 1, &all, &[]), "passed , failed , next 7-12"),
            (judge("0", 1, &all, &[]), "passed , failed 7-12, next "),
            (judge("0", 256, &[], &[]), "passed , failed 7-12, next "),
        ] {
            let next: Vec<_> = judged.next.iter().map(|task| describe(&task.chunk)).collect();
            let [passed, failed] = [&judged.passed, &judged.failed].map(|it| describe(it));
            assert_eq!(
                format!("passed {passed}, failed {failed}, next {}", next.join(" ")),
                expected
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_frame_of_an_attempt_meets_one_fate(
            retries in "[01]",
            status in prop::sample::select(&[0, 1, 33, 256, 286][..]),
            files in prop::collection::vec(0..3, 6),
        ) {
            let those = |kind| (7..).zip(&files).filter(|it| *it.1 == kind).map(|it| it.0).collect::<Vec<_>>();
            let Judgement { passed, failed, next, .. } = judge(&retries, status, &those(0), &those(1));
            let mut all = [passed, failed, next.into_iter().flat_map(|task| task.chunk).collect()].concat();
            all.sort_unstable();
            prop_assert_eq!(all, [7, 8, 9, 10, 11, 12]);
        }
    }
}
