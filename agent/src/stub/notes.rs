//! One job's dealings with its logs' folder: its place among its [rivals](super::rivals), and its
//! [journal](super::journal). They have a task of their own, since that folder may hang.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use tokio::sync::mpsc;
use tonic::Status;

use super::{
    Job,
    calls::on_a_share,
    journal::{Journal, Past},
    rivals::{self, Register, Run},
};

/// Where a job's notes go.
pub(super) enum Folder {
    Logs,
    /// The job is another account's, in whose folders the stub must not write.
    Private(PathBuf),
    None,
}

pub(super) struct Notes {
    journal: Option<Journal>,
    _while_live: Option<File>,
    /// What could not be written.
    failure: Option<String>,
}

impl Notes {
    /// For a job that has been submitted, which this completes. `others` are the stub's own jobs of
    /// its name and folder. It blocks.
    pub(super) fn begin(
        job: &mut Job,
        folder: &Folder,
        mut others: Vec<Run>,
    ) -> Result<(Self, Past), Status> {
        let (mut notes, register) = Self::open(job, folder);
        others.extend(register.iter().flat_map(|register| register.runs.clone()));
        rivals::settle(job, &others).map_err(Status::already_exists)?;
        notes._while_live = register.and_then(|register| register.join(job).ok());
        let Some(journal) = &notes.journal else { return Ok((notes, Past::default())) };

        // Its user may have run the job alone before.
        let is_noted = journal.path.exists();
        let beside_logs = Journal::of(job, Path::new(&job.log_dir)).path;
        let path = if job.resumes && !is_noted { &beside_logs } else { &journal.path };
        let mut past = match Past::read(path) {
            Err(cause) if job.resumes && *path == journal.path => {
                let why = format!("cannot read {}: {cause}", path.display());
                return Err(Status::failed_precondition(why));
            }
            past => past.unwrap_or_default(),
        };
        let mut lines = past.begin(job);
        if !is_noted {
            lines +=
                &super::journal::line(job.skip.as_ref().map_or(&[], |it| &it.numbers), "passed");
        }
        if past.is_superseded_by(job) {
            journal.start_afresh();
        }
        // Before any frame can overwrite a file that the journal says is whole.
        notes.append(&lines, is_noted);
        Ok((notes, past))
    }

    /// For a job that had begun when the stub last stopped. It blocks.
    pub(super) fn go_on(job: &Job, folder: &Folder) -> Self {
        let (notes, register) = Self::open(job, folder);
        Self { _while_live: register.and_then(|register| register.join(job).ok()), ..notes }
    }

    /// Where the folder is not there yet or has no locks, runs of other processes go unseen.
    fn open(job: &Job, folder: &Folder) -> (Self, Option<Register>) {
        let folder = match folder {
            _ if job.fingerprint.is_empty() => None,
            Folder::Logs => Some(Path::new(&job.log_dir)),
            Folder::Private(folder) => fs::create_dir_all(folder).ok().map(|()| &**folder),
            Folder::None => None,
        };
        let journal = folder.map(|folder| Journal::of(job, folder));
        let register = folder.and_then(|folder| Register::open(folder, &job.name).ok());
        (Self { journal, _while_live: None, failure: None }, register)
    }

    /// A job on other machines can run although its logs' folder is not this one's to write.
    fn append(&mut self, lines: &str, must_last: bool) {
        let Some(journal) = &mut self.journal else { return };
        if let Err(cause) = journal.append(lines, must_last) {
            let path = journal.path.display();
            self.failure = Some(format!(
                "Cannot note in {path} which frames pass, so --resume will not know: {cause}"
            ));
            self.journal = None;
        }
    }

    /// Appends what comes, until its sender has gone. Returns whether the journal has it all.
    pub(super) async fn keep(
        mut self,
        mut coming: mpsc::UnboundedReceiver<String>,
        warn: impl Fn(String),
    ) -> bool {
        loop {
            self.failure.take().into_iter().for_each(&warn);
            let mut lines = Vec::new();
            if coming.recv_many(&mut lines, usize::MAX).await == 0 {
                return on_a_share(move || self.journal.is_some()).await;
            }
            self = on_a_share(move || {
                self.append(&lines.concat(), false);
                self
            })
            .await;
        }
    }
}
