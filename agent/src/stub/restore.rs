//! Reading a stub's jobs back from its [`Store`].

use std::{collections::BTreeMap, fs, io, sync::Arc, time::SystemTime};

use anyhow::{Context, Result};

use super::{
    FrameSet, Job, Store,
    queue::Queue,
    range::FrameRange,
    record::{Booked, Ended, Record},
};

/// Both oldest first.
#[derive(Default)]
pub(super) struct Restored {
    pub(super) live: Vec<Live>,
    pub(super) ended: Vec<Ended>,
}

pub(super) struct Live {
    pub(super) job: Arc<Job>,
    pub(super) is_detached: bool,
    pub(super) is_cancelled: bool,
    pub(super) at: SystemTime,
    /// `None` if it had not begun.
    pub(super) queue: Option<Queue>,
    /// By frame id.
    pub(super) booked: BTreeMap<String, Booked>,
    pub(super) sequence: u64,
    failed: FrameSet,
}

impl Restored {
    /// An I/O error fails the start, which would otherwise kill that job's frames.
    pub(super) fn read(store: &Store) -> Result<Self> {
        let mut all = Self::default();
        for id in store.job_ids().context("cannot list the stub's jobs")? {
            let path = store.path(&id);
            all.add(store, &id).with_context(|| format!("cannot read {}", path.display()))?;
        }
        all.live.sort_by_key(|job| job.at);
        all.ended.sort_by_key(|job| job.at);
        Ok(all)
    }

    fn add(&mut self, store: &Store, id: &str) -> io::Result<()> {
        if let Some(Record::Ended(ended)) = store.last_record(id)? {
            self.ended.push(*ended);
            return Ok(());
        }
        let mut records = store.records(id)?;
        let Some(mut job) = records.next().transpose()?.and_then(Live::submitted) else {
            let aside = store.path(id).with_extension("damaged");
            tracing::warn!("a job's first line is damaged; its file is now {}", aside.display());
            return fs::rename(store.path(id), aside);
        };
        for record in records {
            job.take(record?);
        }
        if let Some(queue) = &mut job.queue {
            let running = job.booked.values().flat_map(|booked| &booked.task.chunk);
            queue.keep_new_frames(job.failed.iter().chain(running.copied()).collect());
        }
        self.live.push(job);
        Ok(())
    }
}

impl Live {
    fn submitted(first: Record) -> Option<Self> {
        let Record::Submitted { job, is_detached, at } = first else { return None };
        let job = Job::try_from(*job).ok()?.into();
        let (booked, failed) = Default::default();
        Some(Self {
            job,
            is_detached,
            is_cancelled: false,
            at,
            queue: None,
            booked,
            sequence: 0,
            failed,
        })
    }

    fn take(&mut self, record: Record) {
        match record {
            Record::Begun { skip, log_name, learned, doubtful } => {
                self.job =
                    Job { skip: skip.parse().ok(), log_name, ..Job::clone(&self.job) }.into();
                self.queue =
                    Some(Queue::new(self.job.clone(), *learned, doubtful.iter().collect()));
            }
            Record::Booked(booked) => {
                self.queue().retries.retain(|task| task.frame_id != booked.task.frame_id);
                self.booked.insert(booked.task.frame_id.clone(), *booked);
            }
            Record::Judged { sequence, judged } => {
                self.sequence = sequence;
                self.booked.remove(&judged.frame_id);
                self.failed.extend(judged.failed.iter().copied());
                self.queue().retries.retain(|task| task.frame_id != judged.frame_id);
                self.queue().apply(&judged);
            }
            Record::GivenUp { sequence, frames, told } => {
                self.sequence = sequence;
                let frames = frames.parse::<FrameRange>().map(|it| it.numbers).unwrap_or_default();
                let frames: FrameSet = frames.iter().copied().collect();
                self.booked.retain(|_, booked| !frames.contains(booked.task.first()));
                self.queue().retries.retain(|task| !frames.contains(task.first()));
                self.queue().tally.failed += told.count;
                self.failed.extend(frames);
            }
            Record::Cancelled => self.is_cancelled = true,
            Record::Submitted { .. } | Record::Ended(_) => {}
        }
    }

    /// It is new here only if the record that began the job is damaged.
    fn queue(&mut self) -> &mut Queue {
        self.queue
            .get_or_insert_with(|| Queue::new(self.job.clone(), <_>::default(), <_>::default()))
    }
}
