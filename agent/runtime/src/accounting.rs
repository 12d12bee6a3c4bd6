//! Adding each finished attempt to the usage log exactly once, and reading that log for callers.

use std::{
    collections::{HashMap, HashSet},
    io, mem,
    ops::ControlFlow,
    sync::{self, Arc, OnceLock, PoisonError},
    time::Duration,
};

use framewarden_supervisor::{AttemptId, Bytes, Lane, Outcome};
use tokio::sync::Mutex;

use crate::{
    live_settings::LiveSettings,
    model::{Attempt, Launch, Record},
    usage_log::UsageLog,
};

static WRITING: Lane = Lane::new(1);
/// Readers take turns, which bounds their memory, and leaves the host's CPUs to its frames.
static READING: Lane = Lane::new(1);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Accounting {
    settings: LiveSettings,
    /// Whoever gets the writer next writes them all, so that a slow disk builds up no backlog.
    unwritten: sync::Mutex<Vec<Ended>>,
    writer: Arc<Mutex<Writer>>,
    log: UsageLog,
    included: Arc<OnceLock<Included>>,
}

/// Attempts that count whether or not the log has them, by their ids.
type Included = HashMap<String, (Arc<Launch>, Arc<Outcome>)>;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the usage records in {dir}: {cause}")]
pub struct Unreadable {
    dir: String,
    cause: io::Error,
}

type Ended = (String, Arc<Launch>, Outcome);

struct Writer {
    log: UsageLog,
    /// An earlier run of the agent may have recorded these, until the log has been searched.
    in_doubt: HashSet<String>,
    recorded_earlier: HashSet<String>,
    is_failing: bool,
}

impl Accounting {
    pub(crate) fn new(settings: LiveSettings, adopted: impl Iterator<Item = AttemptId>) -> Self {
        let log = UsageLog::within(&settings.get().state_dir());
        let writer = Writer {
            log: log.clone(),
            in_doubt: adopted.map(String::from).collect(),
            recorded_earlier: HashSet::new(),
            is_failing: false,
        };
        let writer = Arc::new(writer.into());
        Self { settings, unwritten: <_>::default(), writer, log, included: <_>::default() }
    }

    /// For an agent that writes nothing. The one before it may have ended before it recorded these.
    pub(crate) fn include<'a>(&self, frames: impl Iterator<Item = &'a Attempt>) {
        let ended = |frame: &Attempt| {
            Some((frame.id.to_string(), (frame.launch.clone(), frame.outcome()?.clone())))
        };
        self.included.get_or_init(|| frames.filter_map(ended).collect());
    }

    /// Call it before the attempt is archived, so that a crash in between leads here again.
    pub(crate) async fn record(&self, id: AttemptId, launch: Arc<Launch>, outcome: Outcome) {
        let Some(limit) = self.settings.get().frames.usage_history else { return };
        let unwritten = || self.unwritten.lock().unwrap_or_else(PoisonError::into_inner);
        unwritten().push((id.to_string(), launch, outcome));
        let mut writer = self.writer.clone().lock_owned().await;
        let batch = mem::take(&mut *unwritten());
        if !batch.is_empty() {
            WRITING.run(move || writer.write(&batch, limit)).await;
        }
    }

    /// Folds the records into `sum`, newest first, until `visit` breaks off.
    pub async fn read<T: Send + 'static>(
        &self,
        mut sum: T,
        visit: impl Fn(&mut T, &Record<'_>) -> ControlFlow<()> + Send + 'static,
    ) -> Result<T, Unreadable> {
        let (log, included) = (self.log.clone(), self.included.clone());
        let read = move || {
            let included = included.get_or_init(Included::new);
            for (id, (launch, outcome)) in included {
                let _ = visit(&mut sum, &Record::new(id, launch, outcome));
            }
            let visit_once = |record: &Record<'_>| match included.contains_key(record.attempt_id) {
                true => ControlFlow::Continue(()),
                false => visit(&mut sum, record),
            };
            log.read(visit_once).map(|()| sum)
        };
        let read = READING.within(READ_TIMEOUT, read).await.flatten();
        read.map_err(|cause| Unreadable { dir: self.log.dir().display().to_string(), cause })
    }
}

impl Writer {
    fn write(&mut self, batch: &[Ended], limit: Bytes) {
        let written = self.append_once(batch, limit);
        if let Err(cause) = &written
            && !self.is_failing
        {
            let dir = self.log.dir().display();
            tracing::warn!("cannot write in {dir}: {cause}; `usage` misses frames until it can");
        }
        self.is_failing = written.is_err();
    }

    fn append_once(&mut self, batch: &[Ended], limit: Bytes) -> io::Result<()> {
        if batch.iter().any(|(id, ..)| self.in_doubt.contains(id)) {
            self.log.read(|earlier| {
                self.recorded_earlier.extend(self.in_doubt.take(earlier.attempt_id));
                ControlFlow::Continue(())
            })?;
            self.in_doubt.clear();
        }
        let new = batch.iter().filter(|(id, ..)| !self.recorded_earlier.remove(id));
        self.log.append(new.map(|(id, launch, outcome)| Record::new(id, launch, outcome)), limit)
    }
}
