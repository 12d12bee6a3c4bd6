//! What an attempt is for, and what its keeper asks of the agent's code. Housekeeping has a plain log, and no exit rules.

use std::io;

use framewarden_supervisor::{
    Account, AttemptId, Diagnosis, LogSink, Metadata, Outcome, ProgressReader, Spec,
};
use serde::{Deserialize, Serialize};

use crate::{
    framelog::{loki::Loki, text},
    model::{self, ExitRule, Launch, Note},
};

/// What an attempt in the state directory is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Frame(Box<Launch>),
    /// With the id of the frame's attempt.
    Housekeeping {
        frame: AttemptId,
    },
    HealthCheck,
}

impl Purpose {
    pub fn frame(&self) -> Option<&Launch> {
        match self {
            Self::Frame(launch) => Some(launch),
            Self::Housekeeping { .. } | Self::HealthCheck => None,
        }
    }
}

impl Metadata for Purpose {
    type Note = Note;

    #[cfg(unix)]
    fn prepare_log(&self, account: &Account) {
        // With Loki too, since the lines that it refuses go to the file.
        if let Some(launch) =
            self.frame().filter(|_| account.uid != nix::unistd::geteuid().as_raw())
        {
            // The user tries next, and reports what stands in the way.
            let _ = crate::framelog::log_tree::prepare(launch, account);
        }
    }

    fn log_header(&self, spec: &Spec, account: &Account) -> String {
        self.frame().map(|launch| text::header(launch, spec, account)).unwrap_or_default()
    }

    fn log_footer(&self, outcome: &Outcome) -> String {
        self.frame().map(|launch| text::footer(launch, outcome)).unwrap_or_default()
    }

    fn log_sink(&self) -> Option<io::Result<Box<dyn LogSink>>> {
        let launch = self.frame()?;
        Some(Loki::open(launch.loki_url.as_ref()?, launch).map(|loki| Box::new(loki) as _))
    }

    fn progress_reader(&self, spec: &Spec) -> Option<ProgressReader> {
        let launch = self.frame()?;
        let command = launch.whole_command(spec);
        let mut reader = model::ProgressReader::new(&launch.progress_patterns, &command, &spec.env);
        Some(Box::new(move |lines| reader.read(lines)))
    }

    fn diagnose(&self, tail: &[u8]) -> Option<Diagnosis> {
        ExitRule::diagnose(&self.frame()?.exit_rules, tail)
    }
}
