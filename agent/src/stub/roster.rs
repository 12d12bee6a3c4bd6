//! The jobs that the stub knows of, and who follows each.

use framewarden_proto::v1::{self, SubmitJobResponse, Tally, submit_job_response::Event};
use tonic::Status;

use super::{Job, follower::Follower, queue::size, range::MAX_FRAMES};
use crate::text::excerpt;

const MAX_JOBS: usize = 1000;
/// Of the commands, variables and paths of those jobs together.
const MAX_TEXT_MIB: usize = 128;
const MAX_FOLLOWERS: usize = 2000;
/// How many ended jobs are remembered, so that a repeated submission does not run one again.
const MAX_ENDED_JOBS: usize = 1000;

struct Entry {
    id: String,
    name: String,
    user: String,
    /// As [`Job::weight`].
    weight: (usize, usize),
    /// The job is cancelled when these have all gone, unless it is detached.
    submitters: Vec<Follower>,
    is_detached: bool,
    watchers: Vec<Follower>,
    /// What a new follower is told first.
    latest: SubmitJobResponse,
}

#[derive(Default)]
pub(super) struct Roster {
    /// Both oldest first.
    live: Vec<Entry>,
    ended: Vec<Entry>,
}

impl Roster {
    pub(super) fn is_idle(&self) -> bool {
        self.live.is_empty()
    }

    /// Returns whether the job is new, and so is to be queued.
    pub(super) fn admit(&mut self, job: &Job, is_detached: bool, follower: Follower) -> bool {
        if let Err(refusal) = self.room_to_follow() {
            follower.refuse(refusal);
            return false;
        }
        if let Some(known) = self.entry(&job.id) {
            known.greet(follower, !is_detached);
            return false;
        }
        let weight = job.weight();
        let weights = self.live.iter().map(|entry| entry.weight);
        let (frames, bytes) = weights.fold(weight, |sum, one| (sum.0 + one.0, sum.1 + one.1));
        if self.live.len() >= MAX_JOBS
            || frames as u64 > MAX_FRAMES.unsigned_abs()
            || bytes > MAX_TEXT_MIB << 20
        {
            follower.refuse(Status::resource_exhausted(format!(
                "the stub holds {MAX_JOBS} jobs, {MAX_TEXT_MIB} MiB of their commands and \
                 variables, and {MAX_FRAMES} frames at most; wait, or cancel a job"
            )));
            return false;
        }
        tracing::info!(job = %job.id, "queued {}", job.name);
        let tally = Tally { total: size(&job.frames_to_run()), ..Tally::default() };
        let entry = self.live.push_mut(Entry {
            id: job.id.clone(),
            name: job.name.clone(),
            user: excerpt(&job.user, 256),
            weight,
            submitters: Vec::new(),
            is_detached,
            watchers: Vec::new(),
            latest: SubmitJobResponse { tally: Some(tally), event: None },
        });
        entry.greet(follower, !is_detached);
        true
    }

    pub(super) fn follow(&mut self, id_or_name: &str, follower: Follower) {
        match self.room_to_follow().and_then(|()| self.find(id_or_name)) {
            Ok(id) => _ = self.entry(&id).map(|entry| entry.greet(follower, false)),
            Err(refusal) => follower.refuse(refusal),
        }
    }

    fn room_to_follow(&self) -> Result<(), Status> {
        let followers = self.live.iter().map(|job| job.submitters.len() + job.watchers.len());
        (followers.sum::<usize>() < MAX_FOLLOWERS).then_some(()).ok_or_else(|| {
            Status::resource_exhausted(format!(
                "{MAX_FOLLOWERS} callers follow the stub's jobs, which is the most; stop some"
            ))
        })
    }

    fn entry(&mut self, id: &str) -> Option<&mut Entry> {
        self.live.iter_mut().chain(&mut self.ended).find(|entry| entry.id == id)
    }

    /// Whether the job must wait for its submitter to read.
    pub(super) fn is_unread(&self, id: &str) -> bool {
        let entry = self.live.iter().find(|entry| entry.id == id);
        entry.is_some_and(|entry| entry.submitters.iter().any(Follower::is_behind))
    }

    /// The id of the job that a person means.
    pub(super) fn find(&self, wanted: &str) -> Result<String, Status> {
        let all = || self.ended.iter().chain(&self.live);
        let named: Vec<_> =
            self.live.iter().filter(|job| job.name == wanted).map(|job| &*job.id).collect();
        match all().find(|job| job.id == wanted) {
            Some(job) => Ok(job.id.clone()),
            None if named.len() > 1 => Err(Status::invalid_argument(format!(
                "{} jobs are named {wanted}; give an id: {}",
                named.len(),
                excerpt(&named.join(", "), 400)
            ))),
            None => {
                all().rfind(|job| job.name == wanted).map(|job| job.id.clone()).ok_or_else(|| {
                    let wanted = excerpt(wanted, 100);
                    Status::not_found(format!(
                        "there is no job {wanted:?}; `framewarden jobs` lists them"
                    ))
                })
            }
        }
    }

    pub(super) fn list(&self) -> Vec<v1::JobSummary> {
        let summary = |entry: &Entry| v1::JobSummary {
            id: entry.id.clone(),
            name: entry.name.clone(),
            user: entry.user.clone(),
            tally: entry.latest.tally,
            has_ended: entry.has_ended(),
            ..<_>::default()
        };
        self.ended.iter().chain(&self.live).map(summary).collect()
    }

    /// The ids of the jobs whose submitters have gone since the last call.
    pub(super) fn take_abandoned(&mut self) -> Vec<String> {
        let mut abandoned = Vec::new();
        for entry in &mut self.live {
            entry.watchers.retain(|follower| !follower.is_gone());
            entry.submitters.retain(|follower| !follower.is_gone());
            if entry.submitters.is_empty() && !entry.is_detached {
                entry.is_detached = true;
                tracing::info!(job = %entry.id, "the client of {} has gone; cancelling it", entry.name);
                abandoned.push(entry.id.clone());
            }
        }
        abandoned
    }

    pub(super) fn announce(&mut self, note: &str) {
        for entry in &mut self.live {
            let event = Some(Event::Note(note.into()));
            entry.send(&SubmitJobResponse { tally: entry.latest.tally, event });
        }
    }

    pub(super) fn publish(&mut self, id: &str, mut update: SubmitJobResponse) {
        let Some(entry) = self.live.iter_mut().find(|entry| entry.id == id) else { return };
        entry.send(&update);
        let Tally { succeeded, total, .. } = update.tally.unwrap_or_default();
        update.event.take_if(|event| !matches!(event, Event::JobEnded(_)));
        entry.latest = update;
        for entry in self.live.extract_if(.., |entry| entry.has_ended()) {
            let name = &entry.name;
            tracing::info!(job = %id, "{name} is over with {succeeded} of {total} frames done; none is running");
            self.ended.push(Entry { submitters: Vec::new(), watchers: Vec::new(), ..entry });
        }
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED_JOBS));
    }
}

impl Entry {
    fn has_ended(&self) -> bool {
        self.latest.event.is_some()
    }

    /// Keeps the follower if more is to come.
    fn greet(&mut self, follower: Follower, is_waited_for: bool) {
        follower.send(&self.latest);
        if !self.has_ended() {
            if is_waited_for { &mut self.submitters } else { &mut self.watchers }.push(follower);
        }
    }

    fn send(&mut self, update: &SubmitJobResponse) {
        self.submitters.iter().for_each(|follower| follower.send(update));
        self.watchers.retain(|follower| follower.send_or_dismiss(update));
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::stub::follower::JobUpdates;

    fn job() -> Job {
        Job::from_flags(&["--", "true"])
    }

    fn unread(updates: JobUpdates) -> Vec<Result<SubmitJobResponse, Status>> {
        let mut updates = updates.into_inner();
        std::iter::from_fn(|| updates.try_recv().ok()).collect()
    }

    #[test]
    fn a_job_waits_for_a_submitter_that_does_not_read_and_for_nobody_else() {
        let (mut roster, job) = (Roster::default(), job());
        let [(submitter, submitted), (watcher, watched)] = [Follower::new(), Follower::new()];
        roster.admit(&job, false, submitter);
        roster.follow(&job.id, watcher);
        let event = Some(Event::AttemptEnded(<_>::default()));
        for _ in 0..2000 {
            roster.publish(&job.id, SubmitJobResponse { tally: None, event: event.clone() });
        }
        (0..2000).for_each(|_| roster.announce("nothing that it needs"));
        assert!(roster.is_unread(&job.id));
        assert_eq!(unread(submitted).len(), 2001);
        let mut watched = unread(watched);
        assert_eq!(watched.pop().unwrap().unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(watched.len(), 1024);
    }

    #[test]
    fn jobs_are_refused_past_each_limit() {
        let large = Job { command: vec!["x".repeat((4 << 20) - 2000)], ..job() };
        let skipping = Job { skip: "1-4000000".parse().ok(), ..job() };
        for (job, most) in [(job(), MAX_JOBS), (large, MAX_TEXT_MIB / 4), (skipping, 2)] {
            let mut roster = Roster::default();
            let mut admit = |id: &usize| {
                roster.admit(&Job { id: id.to_string(), ..job.clone() }, true, Follower::new().0)
            };
            assert_eq!((0..).find(|id| !admit(id)), Some(most));
        }
    }

    #[test]
    fn followers_are_refused_past_their_limit() {
        let (mut roster, job) = (Roster::default(), job());
        let (followers, updates): (Vec<_>, Vec<_>) =
            (0..=MAX_FOLLOWERS).map(|_| Follower::new()).unzip();
        followers.into_iter().for_each(|follower| _ = roster.admit(&job, false, follower));
        let refused = updates.into_iter().flat_map(unread).position(|first| first.is_err());
        assert_eq!(refused, Some(MAX_FOLLOWERS));
    }
}
