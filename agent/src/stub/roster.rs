//! The jobs that the stub knows of, and who follows each.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use framewarden_proto::v1::{
    self, JobSummary, SubmitJobResponse, Tally, submit_job_response::Event,
};
use tonic::Status;

use super::{Job, Store, follower::Follower, queue::size, range::MAX_FRAMES, record::Ended};
use crate::text::excerpt;

const MAX_JOBS: usize = 1000;
/// Of the commands, variables and paths of those jobs together.
const MAX_TEXT_MIB: usize = 128;
const MAX_FOLLOWERS: usize = 2000;
/// How many ended jobs are remembered, and how many attempts those before the latest may have.
const MAX_ENDED_JOBS: usize = 1000;
const MAX_ENDED_ATTEMPTS: u64 = 1_000_000;
/// How long the submitter of an attached job has to come back to a stub that has restarted.
const RETURN_TIME: Duration = Duration::from_secs(15);

pub(super) struct Entry {
    pub(super) job: Arc<Job>,
    /// As [`Job::weight`].
    weight: (usize, usize),
    at: SystemTime,
    /// The job is cancelled when these have all gone, unless it is detached.
    submitters: Vec<Follower>,
    is_detached: bool,
    /// Until then, a submitter of the stub before this one may come back.
    awaited_until: Option<Instant>,
    pub(super) is_cancelled: bool,
    watchers: Vec<Follower>,
    /// Its followers have been told that it is accepted.
    is_announced: bool,
    tally: Tally,
    sequence: u64,
}

#[derive(Default)]
pub(super) struct Roster {
    store: Option<Arc<Store>>,
    /// Both oldest first.
    live: Vec<Entry>,
    ended: Vec<Ended>,
}

impl Roster {
    pub(super) fn new(store: Option<Arc<Store>>, ended: Vec<Ended>) -> Self {
        Self { store, live: Vec::new(), ended }
    }

    pub(super) fn live(&self) -> &[Entry] {
        &self.live
    }

    pub(super) fn entry(&mut self, id: &str) -> Option<&mut Entry> {
        self.live.iter_mut().find(|entry| entry.job.id == id)
    }

    pub(super) fn knows(&self, id: &str) -> bool {
        self.summaries().any(|(known, _)| known == id)
    }

    pub(super) fn has_room(&self, job: &Job) -> Result<(), Status> {
        self.room_to_follow()?;
        let weights = self.live.iter().map(|entry| entry.weight);
        let (frames, bytes) = weights.fold(job.weight(), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        if self.live.len() >= MAX_JOBS
            || frames as u64 > MAX_FRAMES.unsigned_abs()
            || bytes > MAX_TEXT_MIB << 20
        {
            return Err(Status::resource_exhausted(format!(
                "the stub holds {MAX_JOBS} jobs, {MAX_TEXT_MIB} MiB of their commands and \
                 variables, and {MAX_FRAMES} frames at most; wait, or cancel a job"
            )));
        }
        Ok(())
    }

    pub(super) fn add(&mut self, job: Arc<Job>, is_detached: bool, at: SystemTime) -> &mut Entry {
        self.live.push_mut(Entry {
            weight: job.weight(),
            tally: Tally { total: size(&job.frames.numbers), ..Tally::default() },
            job,
            at,
            submitters: Vec::new(),
            is_detached,
            awaited_until: None,
            is_cancelled: false,
            watchers: Vec::new(),
            is_announced: false,
            sequence: 0,
        })
    }

    /// Forgets a job that was added and then could not begin.
    pub(super) fn refuse(&mut self, id: &str, why: &Status) {
        for Entry { submitters, watchers, .. } in
            self.live.extract_if(.., |entry| entry.job.id == id)
        {
            submitters.iter().chain(&watchers).for_each(|follower| follower.refuse(why.clone()));
        }
    }

    /// Unless it is detached, the job waits for a follower that `is_submitter`, and ends without one.
    pub(super) fn follow(&mut self, id_or_name: &str, mut follower: Follower, is_submitter: bool) {
        let id = match self.room_to_follow().and_then(|()| self.find(id_or_name)) {
            Ok(id) => id,
            Err(refusal) => return follower.refuse(refusal),
        };
        if let Some(entry) = self.live.iter_mut().find(|entry| entry.job.id == id) {
            let latest = entry.update(None);
            follower.catch_up(self.store.as_ref(), &latest);
            if entry.is_announced {
                follower.send(&latest);
            }
            if is_submitter {
                entry.awaited_until = None;
            }
            if is_submitter { &mut entry.submitters } else { &mut entry.watchers }.push(follower);
        } else if let Some(Ended { summary, ending, sequence, .. }) =
            self.ended.iter().find(|job| job.summary.id == id)
        {
            let event = Some(Event::JobEnded(ending.clone()));
            let last =
                SubmitJobResponse { job_id: id, tally: summary.tally, sequence: *sequence, event };
            follower.catch_up(self.store.as_ref(), &last);
            follower.send(&last);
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

    /// Whether the job must wait for its submitter to read.
    pub(super) fn is_unread(&self, id: &str) -> bool {
        let entry = self.live.iter().find(|entry| entry.job.id == id);
        entry.is_some_and(|entry| entry.submitters.iter().any(Follower::is_behind))
    }

    /// Every job's id and name, oldest first.
    fn summaries(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        let ended = self.ended.iter().map(|job| (&*job.summary.id, &*job.summary.name));
        ended.chain(self.live.iter().map(|entry| (&*entry.job.id, &*entry.job.name)))
    }

    /// The id of the job that a person means.
    pub(super) fn find(&self, wanted: &str) -> Result<String, Status> {
        if self.knows(wanted) {
            return Ok(wanted.into());
        }
        let named = self.live.iter().filter(|entry| entry.job.name == wanted);
        let named: Vec<_> = named.map(|entry| &*entry.job.id).collect();
        if named.len() > 1 {
            let (count, ids) = (named.len(), excerpt(&named.join(", "), 400));
            let why = format!("{count} jobs are named {wanted}; give an id: {ids}");
            return Err(Status::invalid_argument(why));
        }
        self.summaries().rfind(|(_, name)| *name == wanted).map(|(id, _)| id.into()).ok_or_else(
            || {
                let wanted = excerpt(wanted, 100);
                Status::not_found(format!(
                    "there is no job {wanted:?}; `framewarden jobs` lists them"
                ))
            },
        )
    }

    pub(super) fn list(&self, why_waiting: impl Fn(&str) -> String) -> Vec<JobSummary> {
        let live =
            |entry: &Entry| JobSummary { waiting: why_waiting(&entry.job.id), ..entry.summary() };
        self.ended.iter().map(|job| job.summary.clone()).chain(self.live.iter().map(live)).collect()
    }

    /// The ids of the jobs whose submitters have gone, and that have yet to be cancelled.
    pub(super) fn abandoned(&mut self, now: Instant) -> Vec<String> {
        let mut abandoned = Vec::new();
        for entry in &mut self.live {
            entry.watchers.retain(|follower| !follower.is_gone());
            entry.submitters.retain(|follower| !follower.is_gone());
            entry.awaited_until.take_if(|until| now >= *until);
            if entry.is_in_doubt() && entry.awaited_until.is_none() && !entry.is_cancelled {
                let Job { id, name, .. } = &*entry.job;
                tracing::info!(job = %id, "the client of {name} has gone; cancelling it");
                abandoned.push(id.clone());
            }
        }
        abandoned
    }

    pub(super) fn announce(&mut self, note: &str) {
        self.live.iter_mut().for_each(|entry| entry.note(note.into()));
    }

    /// Returns the ids of the jobs that are forgotten to make room.
    pub(super) fn end(&mut self, ended: Ended) -> Vec<String> {
        let JobSummary { id, name, tally, .. } = &ended.summary;
        for mut entry in self.live.extract_if(.., |entry| entry.job.id == *id) {
            entry.send(&entry.update(Some(Event::JobEnded(ended.ending.clone()))));
        }
        let Tally { succeeded, total, .. } = tally.unwrap_or_default();
        tracing::info!(job = %id, "{name} is over with {succeeded} of {total} frames done; none is running");

        let mut attempts = 0;
        let has_room = |job: &&Ended| {
            attempts += job.sequence;
            attempts <= MAX_ENDED_ATTEMPTS
        };
        let kept = self.ended.iter().rev().take(MAX_ENDED_JOBS - 1).take_while(has_room).count();
        let forgotten =
            self.ended.drain(..self.ended.len() - kept).map(|job| job.summary.id).collect();
        self.ended.push(ended);
        forgotten
    }
}

impl Entry {
    /// For a job that an earlier stub had accepted.
    pub(super) fn await_submitter(&mut self, now: Instant) {
        self.awaited_until = Some(now + RETURN_TIME);
    }

    /// Whether it is about to end, unless its submitter comes back.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_cancelled || !self.is_detached && self.submitters.iter().all(Follower::is_gone)
    }

    /// With no event, the first of these tells the followers that the job is accepted.
    pub(super) fn publish(&mut self, tally: Tally, sequence: Option<u64>, event: Option<Event>) {
        (self.tally, self.is_announced) = (tally, true);
        self.sequence = sequence.unwrap_or(self.sequence);
        self.send(&self.update(event));
    }

    pub(super) fn note(&mut self, note: String) {
        self.send(&self.update(Some(Event::Note(note))));
    }

    pub(super) fn ended(&self, ending: v1::JobEnded) -> Ended {
        let seconds = self.at.elapsed().unwrap_or_default().as_secs_f64();
        Ended {
            summary: JobSummary { has_ended: true, ..self.summary() },
            ending: v1::JobEnded { seconds, ..ending },
            sequence: self.sequence,
            at: SystemTime::now(),
        }
    }

    fn summary(&self) -> JobSummary {
        JobSummary {
            id: self.job.id.clone(),
            name: self.job.name.clone(),
            user: excerpt(&self.job.user, 256),
            tally: Some(self.tally),
            is_cancelled: self.is_cancelled,
            ..JobSummary::default()
        }
    }

    fn update(&self, event: Option<Event>) -> SubmitJobResponse {
        SubmitJobResponse {
            job_id: self.job.id.clone(),
            tally: Some(self.tally),
            sequence: self.sequence,
            event,
        }
    }

    fn send(&mut self, update: &SubmitJobResponse) {
        self.submitters.iter().for_each(|follower| follower.send(update));
        self.watchers.retain(|follower| follower.send_or_dismiss(update));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt};
    use tonic::Code;

    use super::*;
    use crate::stub::follower::JobUpdates;

    fn job() -> Job {
        Job::from_flags(&["--", "true"])
    }

    fn with_a_job(is_detached: bool) -> (Roster, String) {
        let mut roster = Roster::default();
        let id = roster.add(job().into(), is_detached, SystemTime::now()).job.id.clone();
        (roster, id)
    }

    fn follow(roster: &mut Roster, id: &str, is_submitter: bool) -> JobUpdates {
        let (follower, updates) = Follower::new(None);
        roster.follow(id, follower, is_submitter);
        updates
    }

    fn unread(mut updates: JobUpdates) -> Vec<Result<SubmitJobResponse, Status>> {
        std::iter::from_fn(|| updates.next().now_or_never()?).collect()
    }

    #[test]
    fn a_job_waits_for_a_submitter_that_does_not_read_and_for_nobody_else() {
        let (mut roster, id) = with_a_job(false);
        let [submitted, watched] = [true, false].map(|is| follow(&mut roster, &id, is));
        for _ in 0..2000 {
            let event = Some(Event::AttemptEnded(<_>::default()));
            roster.entry(&id).unwrap().publish(Tally::default(), None, event);
        }
        (0..2000).for_each(|_| roster.announce("nothing that it needs"));
        assert!(roster.is_unread(&id));
        assert_eq!(unread(submitted).len(), 2000);
        let mut watched = unread(watched);
        assert_eq!(watched.pop().unwrap().unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(watched.len(), 1024);
    }

    #[test]
    fn a_restored_job_waits_a_while_for_its_submitter() {
        let ((mut roster, id), now) = (with_a_job(false), Instant::now());
        roster.entry(&id).unwrap().await_submitter(now);
        let _watcher = follow(&mut roster, &id, false);
        let abandoned =
            [RETURN_TIME / 2, RETURN_TIME].map(|later| roster.abandoned(now + later).len());
        assert_eq!(abandoned, [0, 1]);
    }

    #[test]
    fn jobs_are_refused_past_each_limit() {
        let large = Job { command: vec!["x".repeat((4 << 20) - 2000)], ..job() };
        let skipping = Job { skip: "1-4000000".parse().ok(), ..job() };
        for (job, most) in [(job(), MAX_JOBS), (large, MAX_TEXT_MIB / 4), (skipping, 2)] {
            let (mut roster, job) = (Roster::default(), Arc::new(job));
            while roster.has_room(&job).is_ok() {
                roster.add(job.clone(), true, SystemTime::now());
            }
            assert_eq!(roster.live().len(), most);
        }
    }

    #[test]
    fn the_oldest_ended_jobs_are_forgotten_past_each_limit() {
        for (attempts, most) in [(1, MAX_ENDED_JOBS), (MAX_ENDED_ATTEMPTS / 2, 3)] {
            let (mut roster, id) = with_a_job(true);
            let ended =
                Ended { sequence: attempts, ..roster.entry(&id).unwrap().ended(<_>::default()) };
            assert_eq!((0..).find(|_| !roster.end(ended.clone()).is_empty()), Some(most));
        }
    }

    #[test]
    fn followers_are_refused_past_their_limit() {
        let (mut roster, id) = with_a_job(false);
        let all: Vec<_> = (0..=MAX_FOLLOWERS).map(|_| follow(&mut roster, &id, true)).collect();
        assert_eq!(
            all.into_iter().position(|updates| !unread(updates).is_empty()),
            Some(MAX_FOLLOWERS)
        );
    }
}
