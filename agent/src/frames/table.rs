//! Every attempt that the agent knows, and the rules for moving one along.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use framewarden_supervisor::{AttemptId, Bytes, Outcome, Status, Usage, pressure::Reading};

use super::{Hold, Key, Launch, Ledger};
use crate::units::Cores;

/// How many further start times are remembered as naming one attempt.
const ALIASES: usize = 8;
/// Anything shorter is more likely a mistyped frame number than the start of an id.
const SHORTEST_PREFIX: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub(crate) id: AttemptId,
    pub(crate) launch: Arc<Launch>,
    pub(crate) phase: Phase,
    /// The table's revision when this last changed.
    pub(crate) revision: u64,
    /// Start times of launches that were taken for repeats of this one.
    aliases: Vec<i64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Phase {
    /// Alive to every caller, and holding its cores.
    Live(Box<Status>),
    Finished(Arc<Outcome>, Report),
}

/// How far a completion has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Report {
    Unsent,
    /// The scheduler may have it.
    Sent,
    /// Acknowledged, or superseded by a retry.
    Settled,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    /// The launch is one that we already have.
    Repeat,
    New {
        /// An earlier attempt whose completion must not be delivered, since it would end this one.
        supersedes: Option<AttemptId>,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the host takes no frames now: {0}")]
    Held(String),
    #[error("this frame is already running here under resource {0:?}")]
    Duplicate(String),
    #[error("the frame needs {wanted} cores, and {idle} are idle ({locked} locked, of {total})")]
    NoCores { wanted: Cores, idle: Cores, locked: Cores, total: Cores },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum NoMatch {
    #[error("no running or recent frame matches {0:?}; `framewarden ps` lists them")]
    Unknown(String),
    #[error("{0:?} matches several frames; give more of an id")]
    Ambiguous(String),
}

pub(crate) struct Table {
    pub(crate) ledger: Ledger,
    /// The reading that shows the host to be under pressure, while it is.
    pub(crate) pressure: Option<Reading>,
    /// Live attempts whose trees have survived SIGKILL past the deadline.
    stuck: BTreeSet<AttemptId>,
    frames: HashMap<AttemptId, Frame>,
    last_sequence: u64,
    revision: u64,
}

impl Frame {
    pub(crate) fn status(&self) -> Option<&Status> {
        match &self.phase {
            Phase::Live(status) => Some(status),
            Phase::Finished(..) => None,
        }
    }

    pub(crate) fn usage(&self) -> &Usage {
        match &self.phase {
            Phase::Live(status) => &status.usage,
            Phase::Finished(outcome, _) => &outcome.usage,
        }
    }

    fn report(&self) -> Option<Report> {
        match self.phase {
            Phase::Live(_) => None,
            Phase::Finished(_, report) => Some(report),
        }
    }

    fn is_named_by(&self, key: &Key) -> bool {
        let own = &self.launch.key;
        own == key || own.has_ids_of(key) && self.aliases.contains(&key.start_time)
    }
}

impl Table {
    pub(crate) fn new(cores: Cores) -> Self {
        Self {
            ledger: Ledger::new(cores),
            pressure: None,
            stuck: BTreeSet::new(),
            frames: HashMap::new(),
            last_sequence: 0,
            revision: 0,
        }
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.last_sequence.saturating_add(1)
    }

    pub(crate) fn get(&self, id: AttemptId) -> Option<&Frame> {
        self.frames.get(&id)
    }

    /// In no order.
    pub(crate) fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.values()
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Frame> {
        self.frames().filter(|frame| frame.status().is_some())
    }

    /// There is at most one.
    pub(crate) fn live_frame(&self, frame_id: &str) -> Option<&Frame> {
        self.live().find(|frame| frame.launch.key.frame_id == frame_id)
    }

    pub(crate) fn memory_in_use(&self) -> Bytes {
        self.live().map(|frame| frame.usage().rss).sum()
    }

    /// Every reason for taking no new frames, other than a lack of cores.
    pub(crate) fn holds(&self) -> Vec<Hold<'_>> {
        let stuck = self.stuck.iter().filter_map(|id| self.get(*id)).map(Hold::Stuck);
        self.pressure.map(Hold::Pressure).into_iter().chain(stuck).collect()
    }

    pub(crate) fn is_held(&self) -> bool {
        self.pressure.is_some() || !self.stuck.is_empty()
    }

    pub(crate) fn is_stuck(&self, id: AttemptId) -> bool {
        self.stuck.contains(&id)
    }

    pub(crate) fn undelivered(&self) -> usize {
        self.frames().filter(|f| matches!(f.report(), Some(Report::Unsent | Report::Sent))).count()
    }

    /// Finds the latest attempt at the one frame that a person means.
    pub(crate) fn find(&self, text: &str) -> Result<&Frame, NoMatch> {
        let number = text.parse::<u32>().ok();
        let is_named = |frame: &&Frame| {
            let launch = &frame.launch;
            let own_number =
                launch.frame_name.split('-').next().and_then(|start| start.parse().ok());
            [&frame.id.to_string(), &launch.key.frame_id, &launch.frame_name, &launch.title()]
                .contains(&&text.to_owned())
                || number.is_some() && number == own_number
        };
        let is_abbreviated = |frame: &&Frame| {
            [&frame.id.to_string(), &frame.launch.key.frame_id]
                .iter()
                .any(|id| id.starts_with(text))
        };
        let mut found: Vec<_> =
            self.frames().filter(is_named).filter(|_| !text.is_empty()).collect();
        if found.is_empty() && text.len() >= SHORTEST_PREFIX {
            found = self.frames().filter(is_abbreviated).collect();
        }
        let latest = found.iter().max_by_key(|frame| frame.launch.sequence);
        let latest = latest.ok_or_else(|| NoMatch::Unknown(text.into()))?;
        let is_one = found.iter().all(|f| f.launch.key.frame_id == latest.launch.key.frame_id);
        if is_one { Ok(latest) } else { Err(NoMatch::Ambiguous(text.into())) }
    }

    /// Enters a new attempt as live and books its cores, or says why not.
    pub(crate) fn admit(
        &mut self,
        id: AttemptId,
        launch: Arc<Launch>,
    ) -> Result<Admission, Refusal> {
        let key = &launch.key;
        if self.frames().any(|frame| frame.is_named_by(key)) {
            return Ok(Admission::Repeat);
        }
        let mut namesakes = self.frames.values_mut().filter(|f| f.launch.key.has_ids_of(key));
        let supersedes = match namesakes.find(|frame| frame.report() != Some(Report::Settled)) {
            Some(earlier) if earlier.report() == Some(Report::Sent) => Some(earlier.id),
            // The scheduler cannot know that it ended, so this is no retry.
            Some(current) => {
                current.aliases.insert(0, key.start_time);
                current.aliases.truncate(ALIASES);
                return Ok(Admission::Repeat);
            }
            None => None,
        };
        if let Some(running) = self.live_frame(&key.frame_id) {
            return Err(Refusal::Duplicate(running.launch.key.resource_id.clone()));
        }
        if let Some(hold) = self.holds().first() {
            return Err(Refusal::Held(hold.to_string()));
        }
        let (wanted, ledger) = (launch.cores, &self.ledger);
        if wanted > ledger.idle() {
            let (idle, locked, total) = (ledger.idle(), ledger.locked(), ledger.total());
            return Err(Refusal::NoCores { wanted, idle, locked, total });
        }
        self.restore(id, launch, Phase::Live(Box::default()));
        Ok(Admission::New { supersedes })
    }

    /// Enters an attempt as it was found in the state directory.
    pub(crate) fn restore(&mut self, id: AttemptId, launch: Arc<Launch>, phase: Phase) {
        if matches!(phase, Phase::Live(_)) {
            self.ledger.hold(id, launch.cores);
        }
        self.last_sequence = self.last_sequence.max(launch.sequence);
        self.revision += 1;
        let revision = self.revision;
        self.frames.insert(id, Frame { id, launch, phase, revision, aliases: Vec::new() });
    }

    /// Whether a later attempt has the same ids, so that this one's completion would end it.
    pub(crate) fn is_superseded(&self, launch: &Launch) -> bool {
        let mut others = self.frames().map(|frame| &frame.launch);
        others.any(|other| other.key.has_ids_of(&launch.key) && other.sequence > launch.sequence)
    }

    /// Takes back an admission that could not be recorded.
    pub(crate) fn withdraw(&mut self, id: AttemptId) {
        self.ledger.release(id);
        self.frames.remove(&id);
    }

    pub(crate) fn update(&mut self, id: AttemptId, change: impl FnOnce(&mut Status)) {
        if let Some(Phase::Live(status)) = self.touch(id) {
            change(status);
        }
    }

    pub(crate) fn mark_stuck(&mut self, id: AttemptId) {
        if let Some(Phase::Live(_)) = self.touch(id) {
            self.stuck.insert(id);
        }
    }

    /// Frees the cores and the frame id. Only the first outcome counts.
    pub(crate) fn finish(&mut self, id: AttemptId, outcome: Arc<Outcome>) {
        if let Some(phase @ Phase::Live(_)) = self.touch(id) {
            *phase = Phase::Finished(outcome, Report::Unsent);
            self.ledger.release(id);
            self.stuck.remove(&id);
        }
    }

    /// A report only moves forward.
    pub(crate) fn advance_report(&mut self, id: AttemptId, to: Report) {
        if let Some(Phase::Finished(_, report @ (Report::Unsent | Report::Sent))) = self.touch(id) {
            *report = to;
        }
    }

    /// Drops and returns the oldest settled attempts beyond `keep`.
    pub(crate) fn evict(&mut self, keep: usize) -> Vec<AttemptId> {
        let mut settled: Vec<_> =
            self.frames().filter(|f| f.report() == Some(Report::Settled)).collect();
        if settled.len() <= keep {
            return Vec::new();
        }
        // By when they settled, so that an all-night frame is not forgotten as it ends.
        settled.select_nth_unstable_by_key(keep, |frame| Reverse(frame.revision));
        let evicted: Vec<_> = settled.into_iter().skip(keep).map(|frame| frame.id).collect();
        for id in &evicted {
            self.frames.remove(id);
        }
        evicted
    }

    fn touch(&mut self, id: AttemptId) -> Option<&mut Phase> {
        let frame = self.frames.get_mut(&id)?;
        self.revision += 1;
        frame.revision = self.revision;
        Some(&mut frame.phase)
    }
}

#[cfg(test)]
mod tests {
    use framewarden_supervisor::{Ending, Exit};

    use super::*;

    const NEW: Result<Admission, Refusal> = Ok(Admission::New { supersedes: None });
    const REPEAT: Result<Admission, Refusal> = Ok(Admission::Repeat);

    fn id(number: u64) -> AttemptId {
        AttemptId::parse(&format!("{number:x}{:015}", 0)).unwrap()
    }

    fn admit(table: &mut Table, number: u64, key: (&str, &str, i64)) -> Result<Admission, Refusal> {
        let key = Key { resource_id: key.0.into(), frame_id: key.1.into(), start_time: key.2 };
        let launch = Launch { key, sequence: number, cores: Cores::whole(1), ..Launch::default() };
        table.admit(id(number), launch.into())
    }

    fn finish(table: &mut Table, number: u64, report: Report) {
        table.finish(id(number), Outcome::new(Ending::Exited(Exit::Code(0))).into());
        table.advance_report(id(number), report);
    }

    #[test]
    fn the_same_triple_is_always_a_repeat() {
        let mut table = Table::new(Cores::whole(1));
        assert_eq!(admit(&mut table, 1, ("r", "f", 10)), NEW);
        assert_eq!(admit(&mut table, 2, ("r", "f", 10)), REPEAT);
        finish(&mut table, 1, Report::Settled);
        assert_eq!(admit(&mut table, 3, ("r", "f", 10)), REPEAT);
    }

    #[test]
    fn a_new_time_is_a_repeat_until_the_completion_is_sent() {
        let mut table = Table::new(Cores::whole(1));
        assert_eq!(admit(&mut table, 1, ("r", "f", 10)), NEW);
        assert_eq!(admit(&mut table, 2, ("r", "f", 11)), REPEAT);
        finish(&mut table, 1, Report::Unsent);
        assert_eq!(admit(&mut table, 3, ("r", "f", 12)), REPEAT);
        table.advance_report(id(1), Report::Sent);
        assert_eq!(admit(&mut table, 4, ("r", "f", 11)), REPEAT);
        let retry = admit(&mut table, 5, ("r", "f", 13));
        assert_eq!(retry, Ok(Admission::New { supersedes: Some(id(1)) }));
    }

    #[test]
    fn a_frame_runs_under_one_resource_at_a_time() {
        let mut table = Table::new(Cores::whole(2));
        assert_eq!(admit(&mut table, 1, ("r", "f", 10)), NEW);
        assert_eq!(admit(&mut table, 2, ("s", "f", 11)), Err(Refusal::Duplicate("r".into())));
        finish(&mut table, 1, Report::Sent);
        assert_eq!(admit(&mut table, 3, ("s", "f", 11)), NEW);
    }

    #[test]
    fn only_settled_attempts_are_evicted_and_the_latest_to_settle_stay() {
        let mut table = Table::new(Cores::whole(4));
        for (number, frame) in [(1, "a"), (2, "b"), (3, "c"), (4, "d")] {
            assert_eq!(admit(&mut table, number, ("r", frame, 1)), NEW);
        }
        finish(&mut table, 2, Report::Settled);
        finish(&mut table, 3, Report::Sent);
        finish(&mut table, 1, Report::Settled);
        assert_eq!(table.evict(1), [id(2)]);
        assert_eq!(table.frames().count(), 3);
    }

    #[test]
    fn a_name_finds_the_latest_attempt_of_one_frame() {
        let mut table = Table::new(Cores::whole(4));
        assert_eq!(admit(&mut table, 1, ("r", "wwwxy", 1)), NEW);
        finish(&mut table, 1, Report::Settled);
        assert_eq!(admit(&mut table, 2, ("r", "wwwxy", 2)), NEW);
        assert_eq!(admit(&mut table, 3, ("s", "wwwxyz", 1)), NEW);
        let find = |text| table.find(text).map(|frame| frame.id);
        assert_eq!([find("wwwxy"), find("1000"), find("wwwxyz")], [id(2), id(1), id(3)].map(Ok));
        assert_eq!(find("wwwx"), Err(NoMatch::Ambiguous("wwwx".into())));
        assert_eq!(find("1"), Err(NoMatch::Unknown("1".into())));
        assert_eq!(find(""), Err(NoMatch::Unknown(String::new())));
    }
}
