//! How an attempt ended, as the stub judges it and tells it.

use framewarden_proto::v1::{self, KillCause};

use super::outputs::Written;
use crate::{
    api::{names, usage},
    model::ExitReport,
};

/// SIGINT, SIGKILL and SIGTERM, when neither the agent nor the kernel is known to have sent them.
const SIGNALS_BY_HAND: [i32; 3] = [2, 9, 15];
/// What a shell returns for a child that got SIGINT or SIGTERM.
const STATUSES_BY_HAND: [i32; 2] = [128 + 2, 128 + 15];

#[derive(Clone, Debug, Default)]
pub(super) struct Completion {
    /// What the job's followers are told. Its task adds the frames and its verdict.
    pub(super) told: v1::AttemptEnded,
    pub(super) totals: v1::UsageTotals,
    pub(super) written: Written,
    pub(super) has_timed_out: bool,
    pub(super) was_killed_by_hand: bool,
    /// It could not be started, through no fault of its own.
    pub(super) may_start_later: bool,
}

impl Completion {
    /// `frame` has an outcome.
    pub(super) fn of(frame: v1::Frame) -> Self {
        let totals = usage::totals_of_frame(&frame);
        let outcome = frame.outcome.unwrap_or_default();
        let kind = frame.cause.as_ref().map(v1::Cause::kind);
        let cause = frame.cause.unwrap_or_default();
        Self {
            totals,
            written: Written::default(),
            was_killed_by_hand: match kind {
                Some(kind) => kind == KillCause::UserRequest,
                None => {
                    SIGNALS_BY_HAND.contains(&outcome.exit_signal)
                        || STATUSES_BY_HAND.contains(&outcome.exit_status)
                }
            },
            has_timed_out: matches!(
                kind,
                Some(KillCause::FrameTimedOut | KillCause::FrameLluTimedOut)
            ),
            may_start_later: outcome.may_start_later,
            told: v1::AttemptEnded {
                exit_status: outcome.exit_status,
                exit_signal: outcome.exit_signal,
                max_rss_kib: frame.usage.unwrap_or_default().max_rss_kib,
                seconds: frame.run_seconds,
                cause: kind.map(names::cause).unwrap_or_default(),
                launch_failure: names::launch_failure(&cause).unwrap_or_default(),
                evidence: cause.evidence,
                crash: outcome.crash,
                log_error: outcome.log_error,
                leftovers: outcome.leftovers,
                notes: outcome.notes,
                ..<_>::default()
            },
        }
    }

    pub(super) fn refused(message: &str) -> Self {
        let (exit, evidence) = (ExitReport::FAILED_LAUNCH, format!("refused: {message}"));
        Self::default().with(exit, names::cause(KillCause::LaunchFailed), evidence)
    }

    /// No report will come.
    pub(super) fn lost(why: &str) -> Self {
        Self::default().with(ExitReport::LOST, names::cause(KillCause::Lost), why.into())
    }

    pub(super) fn with_files(mut self, written: Written) -> Self {
        let fault = written.fault.clone();
        self.written = written;
        let Some(fault) = fault else { return self };
        // Its peak says nothing of what a render needs.
        self.totals = v1::UsageTotals { attempts: 1, ..<_>::default() };
        self.with(ExitReport { status: 1, signal: 0 }, "output_missing".into(), fault)
    }

    fn with(self, exit: ExitReport, cause: String, evidence: String) -> Self {
        let ExitReport { status: exit_status, signal: exit_signal } = exit;
        let told = v1::AttemptEnded { exit_status, exit_signal, cause, evidence, ..self.told };
        Self { told, ..self }
    }

    pub(super) fn exit(&self) -> ExitReport {
        ExitReport { status: self.told.exit_status, signal: self.told.exit_signal }
    }
}

/// Equal for failures that are alike. Only the end of a log counts.
pub(crate) fn likeness(end: &v1::AttemptEnded) -> String {
    let lines = end.last_output.iter().rev().take(3).chain([&end.evidence]);
    format!("{} {}", end.exit_status, lines.map(|line| gist(line)).collect::<String>())
}

/// Leaves out words with digits, such as frames and temporary paths, since they differ from frame to
/// frame.
pub(crate) fn gist(text: &str) -> String {
    text.split_whitespace().filter(|word| !word.contains(char::is_numeric)).collect()
}
