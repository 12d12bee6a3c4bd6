//! Adding each finished attempt to the usage log exactly once, and reading that log for callers.

use std::{collections::HashSet, io, ops::ControlFlow, sync::Arc, time::Duration};

use framewarden_supervisor::{AttemptId, Bytes, Lane, Outcome};
use tokio::sync::Mutex;

use super::live_settings::LiveSettings;
use crate::{
    model::{Launch, Record},
    usage_log::UsageLog,
};

static WRITING: Lane = Lane::new(1);
/// Readers take turns, which bounds their memory, and leaves the host's CPUs to its frames.
static READING: Lane = Lane::new(1);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Accounting {
    settings: LiveSettings,
    writer: Arc<Mutex<Writer>>,
    log: UsageLog,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the usage records in {dir}: {cause}")]
pub(crate) struct Unreadable {
    dir: String,
    cause: io::Error,
}

struct Writer {
    log: UsageLog,
    /// An earlier run of the agent may have recorded these, until the log has been searched.
    in_doubt: HashSet<String>,
    recorded_earlier: HashSet<String>,
    is_failing: bool,
}

impl Accounting {
    pub(super) fn new(settings: LiveSettings, adopted: impl Iterator<Item = AttemptId>) -> Self {
        let log = UsageLog::within(&settings.get().state_dir());
        let writer = Writer {
            log: log.clone(),
            in_doubt: adopted.map(String::from).collect(),
            recorded_earlier: HashSet::new(),
            is_failing: false,
        };
        Self { settings, writer: Arc::new(writer.into()), log }
    }

    /// Call it before the attempt is archived, so that a crash in between leads here again.
    pub(super) async fn record(&self, id: AttemptId, launch: Arc<Launch>, outcome: Outcome) {
        let Some(limit) = self.settings.get().frames.usage_history else { return };
        let mut writer = self.writer.clone().lock_owned().await;
        let write = move || writer.write(Record::new(&id.to_string(), &launch, &outcome), limit);
        WRITING.run(write).await;
    }

    /// Folds the records into `sum`, newest first, until `visit` breaks off.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        mut sum: T,
        visit: impl Fn(&mut T, &Record<'_>) -> ControlFlow<()> + Send + 'static,
    ) -> Result<T, Unreadable> {
        let log = self.log.clone();
        let read = move || log.read(|record| visit(&mut sum, record)).map(|()| sum);
        let read = READING.within(READ_TIMEOUT, read).await.flatten();
        read.map_err(|cause| Unreadable { dir: self.log.dir().display().to_string(), cause })
    }
}

impl Writer {
    fn write(&mut self, record: Record<'_>, limit: Bytes) {
        let written = self.append_once(record, limit);
        if let Err(cause) = &written
            && !self.is_failing
        {
            let dir = self.log.dir().display();
            tracing::warn!("cannot write in {dir}: {cause}; `usage` misses frames until it can");
        }
        self.is_failing = written.is_err();
    }

    fn append_once(&mut self, record: Record<'_>, limit: Bytes) -> io::Result<()> {
        if self.in_doubt.contains(record.attempt_id) {
            self.log.read(|earlier| {
                self.recorded_earlier.extend(self.in_doubt.take(earlier.attempt_id));
                ControlFlow::Continue(())
            })?;
            self.in_doubt.clear();
        }
        if self.recorded_earlier.remove(record.attempt_id) {
            return Ok(());
        }
        self.log.append(record, limit)
    }
}
