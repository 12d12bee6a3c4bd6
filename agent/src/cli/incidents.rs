//! A job's failures and retries, and what was done to its frames, each kind told once.

use std::collections::BTreeSet;

use framewarden_proto::v1::{AttemptEnded, Process, attempt_ended::Verdict};
use framewarden_supervisor::Bytes;

use crate::{
    model::ExitReport,
    stub::{self, FrameRange},
    text::{self, excerpt, printable},
};

/// More paragraphs than this would push the first ones off the screen.
const MAX_KINDS: usize = 20;

/// Attempts that failed alike, and met the same fate.
struct Kind {
    likeness: String,
    first: AttemptEnded,
    /// The frames of the later ones.
    others: Vec<i32>,
    agents: BTreeSet<String>,
    attempts: usize,
}

/// What was done to attempts or went wrong beside them, whether or not they passed.
struct Remark {
    gist: String,
    first: String,
    frames: Vec<i32>,
}

#[derive(Default)]
pub(super) struct Incidents {
    remarks: Vec<Remark>,
    untold_remarks: usize,
    kinds: Vec<Kind>,
    /// Attempts that were like none of those, once there was no room for another.
    untold: usize,
}

impl Incidents {
    /// Returns how many attempts of its kind there have been.
    pub(super) fn add(&mut self, end: &AttemptEnded) -> usize {
        let likeness = stub::likeness(end);
        let is_same = |Kind { first, likeness: known, .. }: &&mut Kind| {
            *known == likeness && first.verdict == end.verdict
        };
        let Some(kind) = self.kinds.iter_mut().find(is_same) else {
            let agents = [end.agent.clone()].into();
            let kind =
                Kind { likeness, first: end.clone(), others: Vec::new(), agents, attempts: 1 };
            if self.kinds.len() < MAX_KINDS {
                self.kinds.push(kind);
            } else {
                self.untold += 1;
            }
            return 1;
        };
        kind.others.extend(end.at_frame.map_or_else(|| frames_of(end), |frame| vec![frame]));
        if kind.agents.len() < MAX_KINDS {
            kind.agents.insert(end.agent.clone());
        }
        kind.attempts += 1;
        kind.attempts
    }

    pub(super) fn add_remarks(&mut self, end: &AttemptEnded) {
        let AttemptEnded { log_error, leftovers, notes, .. } = end;
        // Each with what the sentences of its kind have in common.
        let cut = (!log_error.is_empty()).then(|| format!("the log is incomplete: {log_error}"));
        let sentences = cut.into_iter().chain(notes.iter().cloned());
        let killed = leftovers.iter().map(|Process { name, .. }| {
            (name.clone(), format!("{name} outlived the command, and was killed"))
        });
        for (gist, first) in sentences.map(|text| (stub::gist(&text), text)).chain(killed) {
            match self.remarks.iter().position(|remark| remark.gist == gist) {
                Some(at) => self.remarks[at].frames.extend(frames_of(end)),
                None if self.remarks.len() < MAX_KINDS => {
                    self.remarks.push(Remark { gist, first, frames: frames_of(end) });
                }
                None => self.untold_remarks += 1,
            }
        }
    }

    /// The output goes with the last paragraph that it fits, which is nearest to the prompt.
    pub(super) fn paragraphs(&self, names_hosts: bool) -> impl Iterator<Item = String> {
        let untold = format!("Failed in other ways: {}.", text::count(self.untold, "attempt"));
        let told = self.kinds.iter().enumerate().map(move |(at, kind)| {
            let is_last =
                !self.kinds.iter().skip(at + 1).any(|later| later.likeness == kind.likeness);
            kind.paragraph(is_last, names_hosts)
        });
        told.chain((self.untold > 0).then_some(untold)).chain(self.remarks())
    }

    fn remarks(&self) -> Option<String> {
        let line = |Remark { first, frames, .. }: &Remark| {
            printable(&format!("{}: {}", title(&range(frames)), excerpt(first, 600)))
        };
        let mut lines: Vec<_> = self.remarks.iter().map(line).collect();
        if self.untold_remarks > 0 {
            let untold = text::count(self.untold_remarks, "other note");
            lines.push(format!("The logs and --json have {untold}."));
        }
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

impl Kind {
    fn paragraph(&self, with_output: bool, names_host: bool) -> String {
        let AttemptEnded { evidence, log_path, last_output, .. } = &self.first;
        let agents = Vec::from_iter(self.agents.iter().map(String::as_str)).join(", ");
        let mut lines = vec![headline(&self.first)];
        lines.extend((!evidence.is_empty()).then(|| format!("  why: {evidence}")));
        lines.extend(names_host.then(|| format!("  host: {agents}")));
        lines.push(format!("  log: {log_path}"));
        lines.extend(last_output.iter().filter(|_| with_output).map(|line| format!("  | {line}")));
        let others = range(&self.others);
        lines.extend((!others.is_empty()).then(|| format!("  likewise: {others}")));
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}

fn frames_of(end: &AttemptEnded) -> Vec<i32> {
    end.frames.parse::<FrameRange>().map(|range| range.numbers.to_vec()).unwrap_or_default()
}

fn range(frames: &[i32]) -> String {
    let mut frames = frames.to_vec();
    frames.sort_unstable();
    frames.dedup();
    excerpt(&stub::describe(&frames), 400)
}

/// `frame 3`, `frames 1-4`.
fn title(range: &str) -> String {
    format!("frame{} {range}", if range.parse::<i32>().is_ok() { "" } else { "s" })
}

pub(super) fn headline(end: &AttemptEnded) -> String {
    let next = match &end.verdict {
        None => "done".into(),
        Some(Verdict::RetryMemoryKib(0)) => "retrying".into(),
        Some(Verdict::RetryMemoryKib(kib)) => format!("retrying with {}", Bytes::from_kib(*kib)),
        Some(Verdict::Failure(why)) => format!("FAILED: {why}"),
    };
    let cause =
        [&end.launch_failure, &end.cause, &end.crash].into_iter().find(|text| !text.is_empty());
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    let exit = ExitReport { status: end.exit_status, signal: end.exit_signal };
    let (time, peak) = (text::seconds(end.seconds), Bytes::from_kib(end.max_rss_kib));
    let of_chunk = |frame| format!("frame {frame} (of {})", end.frames);
    let (frames, attempt) =
        (end.at_frame.map_or_else(|| title(&end.frames), of_chunk), end.attempt);
    printable(&format!(
        "{frames}, attempt {attempt}: {exit}{cause} after {time}, peak {peak}; {next}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_frames_notes_take_one_screen() {
        let mut incidents = Incidents::default();
        for frame in 1..=10_000 {
            let unlike: String = frame.to_string().bytes().map(|b| char::from(b + 49)).collect();
            let notes = vec![format!("removed /dev/shm/cache{frame}"), unlike];
            let frames = frame.to_string();
            incidents.add_remarks(&AttemptEnded { frames, notes, ..<_>::default() });
        }
        let told: String = incidents.paragraphs(false).collect();
        let lines: Vec<_> = told.lines().collect();
        assert_eq!(lines[0], "frames 1-10000: removed /dev/shm/cache1");
        assert_eq!(lines[MAX_KINDS..], ["The logs and --json have 9981 other notes."]);
    }
}
