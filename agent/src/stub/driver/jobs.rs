//! The driver's side of a job's life: taking it in or reading it back, its news, and its end.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use framewarden_proto::v1::{self, Tally, attempt_ended::Verdict, submit_job_response};
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};
use tonic::Status;

use super::Driver;
use crate::{
    runtime::if_slow,
    stub::{
        Job,
        calls::on_a_share,
        event::{Event, Submission},
        journal::{self, Past},
        notes::{Folder, Notes},
        queue::{Queue, size},
        record::Record,
        restore::Live,
        rivals::Run,
        roster::Entry,
        scheduler::News,
    },
    text::{count, printable},
};

/// After this, a job's followers are told that it waits for its logs' folder.
const FOLDER_WAIT: Duration = Duration::from_secs(2);

/// The way to a job's [`Notes::keep`].
pub(super) struct Noting {
    pub(super) lines: mpsc::UnboundedSender<String>,
    task: JoinHandle<bool>,
}

impl Driver {
    /// Gives the submission back if it must wait for an earlier run of its job to end.
    pub(super) fn submit(&mut self, submission: Submission) -> Option<Submission> {
        let Submission { job, is_detached, is_local, .. } = &submission;
        let (job, is_detached, is_local) = (job.clone(), *is_detached, *is_local);
        if !self.roster.knows(&job.id) {
            let must_wait = self.rivals(&job).any(|rival| {
                let is_ending = rival.is_in_doubt() && Run::of(&rival.job).is_repeated_by(&job);
                is_ending || self.beginning.contains(&rival.job.id)
            });
            if must_wait {
                return Some(submission);
            }
            if let Err(refusal) = self.roster.has_room(&job) {
                submission.follower.refuse(refusal);
                return None;
            }
            let (stored, at) = (Box::new(Job::clone(&job).into()), SystemTime::now());
            self.writer.add(&job.id, &Record::Submitted { job: stored, is_detached, at });
            self.begin(&job, is_local);
            self.roster.add(job.clone(), is_detached, at);
        }
        self.roster.follow(&job.id, submission.follower, !is_detached);
        None
    }

    pub(super) fn submit_those_that_waited(&mut self) {
        let waited = std::mem::take(&mut self.submissions).into_iter();
        self.submissions =
            waited.filter(|it| !it.follower.is_gone()).filter_map(|it| self.submit(it)).collect();
    }

    fn rivals(&self, job: &Job) -> impl Iterator<Item = &Entry> {
        let live = self.roster.live().iter();
        live.filter(|other| (&other.job.name, &other.job.log_dir) == (&job.name, &job.log_dir))
            .filter(|other| !job.fingerprint.is_empty() && other.job.id != job.id)
    }

    fn folder(&self, job: &Job, is_local: bool) -> Folder {
        match &self.writer.store {
            _ if is_local || job.is_own() => Folder::Logs,
            Some(store) => Folder::Private(store.notes_for(&job.log_dir)),
            None => Folder::None,
        }
    }

    fn begin(&mut self, job: &Job, is_local: bool) {
        let rivals = self.rivals(job).map(|rival| Run::of(&rival.job)).collect();
        let (folder, mut job, events) =
            (self.folder(job, is_local), job.clone(), self.events.clone());
        let slow =
            Event::Note(job.id.clone(), format!("Looking in {} for what has passed.", job.log_dir));
        self.beginning.insert(job.id.clone());
        let read = on_a_share(move || {
            let begun = Notes::begin(&mut job, &folder, rivals);
            Event::Begun(job.into(), begun.into())
        });
        tokio::spawn(async move {
            let _ =
                events.send(if_slow(read, FOLDER_WAIT, async { drop(events.send(slow)) }).await);
        });
    }

    pub(super) fn handle_begun(&mut self, job: Arc<Job>, begun: Result<(Notes, Past), Status>) {
        // It may have been cancelled meanwhile.
        if !self.beginning.remove(&job.id) {
            return;
        }
        let (notes, Past { learned, doubtful, .. }) = match begun {
            Ok(begun) => begun,
            Err(refusal) => {
                self.writer.remove(job.id.clone());
                return self.roster.refuse(&job.id, &refusal);
            }
        };
        tracing::info!(job = %job.id, "queued {}", job.name);
        let skip = job.skip.as_ref().map(|skip| skip.text.clone()).unwrap_or_default();
        let log_name = job.log_name.clone();
        let begun = Record::Begun {
            skip,
            log_name,
            learned: learned.clone().into(),
            doubtful: doubtful.iter().collect(),
        };
        self.writer.add(&job.id, &begun);
        self.roster.entry(&job.id).into_iter().for_each(|entry| entry.job = job.clone());
        self.keep_notes(&job.id, async { notes });

        let queue = Queue::new(job.clone(), learned, doubtful);
        let (tally, all) = (queue.tally, job.frames.numbers.len());
        let resumed = job.resumes.then(|| match all - tally.total as usize {
            0 => "No frame of this command has passed yet, so all run.".into(),
            passed => format!("{passed} of {} passed before.", count(all, "frame")),
        });
        let renamed = (job.log_name != job.name).then(|| {
            format!(
                "Another {} is running here, so these logs are named {}.",
                job.name, job.log_name
            )
        });
        self.scheduler.handle_job(queue, 0);
        let id = job.id.clone();
        self.when_stored(move |driver| {
            let Some(entry) = driver.roster.entry(&id) else { return };
            resumed.into_iter().chain(renamed).for_each(|note| entry.note(note));
            entry.publish(tally, None, None);
        });
    }

    pub(super) fn restore(&mut self, live: Live, now: Instant) {
        let Live { job, is_detached, is_cancelled, at, queue, booked, sequence, .. } = live;
        tracing::info!(job = %job.id, "going on with {}", job.name);
        self.roster.add(job.clone(), is_detached, at).await_submitter(now);
        if let Some(queue) = queue {
            let (folder, noted) = (self.folder(&job, false), job.clone());
            self.keep_notes(&job.id, on_a_share(move || Notes::go_on(&noted, &folder)));
            // The last stub may have stored more than it had noted.
            self.note(&job.id, journal::line(&queue.passed(), "passed"));
            let mut tally = queue.tally;
            self.scheduler.handle_job(queue, sequence);
            for mut booked in booked.into_values() {
                tally.running += size(&booked.task.chunk);
                let (host, outputs) = (booked.host.clone(), booked.outputs.take());
                self.hear(&host);
                if let Some(key) = self.scheduler.handle_earlier(booked, now) {
                    self.track(key, host, job.clone()).outputs = outputs;
                }
            }
            self.roster
                .entry(&job.id)
                .into_iter()
                .for_each(|it| it.publish(tally, Some(sequence), None));
        } else {
            self.begin(&job, false);
        }
        if is_cancelled {
            self.cancel(&job.id);
        }
    }

    fn keep_notes(&mut self, job_id: &str, notes: impl Future<Output = Notes> + Send + 'static) {
        let ((lines, coming), id, events) =
            (mpsc::unbounded_channel(), job_id.to_owned(), self.events.clone());
        let warn = move |text| drop(events.send(Event::Note(id.clone(), text)));
        let task = tokio::spawn(async { notes.await.keep(coming, warn).await });
        self.notes.insert(job_id.into(), Noting { lines, task });
    }

    pub(super) fn note(&self, job_id: &str, lines: String) {
        if let Some(noting) = self.notes.get(job_id).filter(|_| !lines.is_empty()) {
            let _ = noting.lines.send(lines);
        }
    }

    pub(super) fn cancel(&mut self, id: &str) {
        let Some(entry) = self.roster.entry(id).filter(|entry| !entry.is_cancelled) else { return };
        entry.is_cancelled = true;
        let job = entry.job.clone();
        if self.beginning.remove(id) {
            let ending = Queue::new(job, <_>::default(), <_>::default()).ending();
            self.end(id.into(), ending);
        } else if self.notes.contains_key(id) {
            self.writer.add(id, &Record::Cancelled);
            self.scheduler.handle_cancel(id);
        }
    }

    pub(super) fn tell(&mut self, job: &Job, tally: Tally, news: News) {
        let (sequence, event) = match news {
            News::Booked => (None, None),
            News::Note(note) => (None, Some(submit_job_response::Event::Note(note))),
            News::Record(record) => {
                if let Record::Judged { judged, .. } = &record {
                    self.note(&job.id, journal::judged(job, judged));
                    log_failure(job, &judged.told);
                }
                self.writer.add(&job.id, &record);
                record.told().unzip()
            }
            News::Learned(learned) => return self.note(&job.id, journal::learned(&learned)),
            News::Ended(ending) => return self.close_notes(job.id.clone(), *ending),
        };
        let id = job.id.clone();
        self.when_stored_or_stuck(move |driver| {
            if let Some(entry) = driver.roster.entry(&id) {
                entry.publish(tally, sequence, event);
            }
            if driver.roster.is_unread(&id) {
                driver.scheduler.unread.insert(id);
            }
        });
    }

    /// Comes before the job's end is told, so that a `--resume` right after that finds them whole.
    fn close_notes(&mut self, id: String, ending: v1::JobEnded) {
        let Some(Noting { mut task, .. }) = self.notes.remove(&id) else { return };
        let events = self.events.clone();
        self.closing_notes += 1;
        tokio::spawn(async move {
            let closed = timeout(FOLDER_WAIT, &mut task).await;
            if closed.is_err() {
                let note = "Waiting for the logs' folder, to note which frames have passed.";
                let _ = events.send(Event::Note(id.clone(), note.into()));
            }
            let can_resume = matches!(closed, Ok(Ok(true)));
            let _ = events.send(Event::Noted(id, v1::JobEnded { can_resume, ..ending }.into()));
            if closed.is_err() {
                let _ = task.await;
            }
            let _ = events.send(Event::NotesClosed);
        });
    }

    pub(super) fn end(&mut self, id: String, ending: v1::JobEnded) {
        self.when_stored_or_stuck(move |driver| {
            let Some(ended) = driver.roster.entry(&id).map(|entry| entry.ended(ending)) else {
                return;
            };
            driver.writer.add(&id, &Record::Ended(ended.clone().into()));
            driver.when_stored_or_stuck(|driver| {
                driver.roster.end(ended).into_iter().for_each(|id| driver.writer.remove(id));
            });
        });
    }
}

fn log_failure(job: &Job, end: &v1::AttemptEnded) {
    let v1::AttemptEnded { frames, agent, exit_status, cause, crash, .. } = end;
    if let Some(Verdict::Failure(why)) = end.verdict.as_ref().filter(|_| !end.was_stopped) {
        let ending = format!("status {exit_status} {cause}{crash}");
        let text = format!("{} {frames} failed on {agent}: {}; {why}", job.name, ending.trim_end());
        tracing::info!(job = %job.id, "{}", printable(&text));
    }
}
