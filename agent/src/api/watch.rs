//! A stream of frames as they change. It remembers only a revision, and makes each message when
//! the last has been taken, so a watcher costs the same however many frames there are.

use std::{fmt, str::FromStr, sync::LazyLock};

use framewarden_proto::v1::WatchFramesResponse;
use framewarden_supervisor::AttemptId;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::view;
use crate::{
    model::{Attempt, Phase, Table},
    net::{Caller, ConcurrencyLimit},
};

static WATCHES: LazyLock<ConcurrencyLimit> =
    LazyLock::new(|| ConcurrencyLimit::new("watches", 1024, 256));

pub(super) type Changes = ReceiverStream<Result<WatchFramesResponse, Status>>;

/// Where a watch has got to: a revision of the table, in one run of the agent. Callers take its
/// text as it is.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) run: u32,
    pub(super) number: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.run, self.number)
    }
}

impl FromStr for Cursor {
    type Err = Status;

    fn from_str(text: &str) -> Result<Self, Status> {
        let cursor = text.split_once(':').and_then(|(run, number)| {
            Some(Self { run: run.parse().ok()?, number: number.parse().ok()? })
        });
        let why = "that cursor did not come from an agent; pass one back as it was, or none";
        cursor.ok_or_else(|| Status::invalid_argument(why))
    }
}

/// What a caller wants to hear of.
pub(super) struct Wanted {
    pub(super) only: Option<AttemptId>,
    pub(super) after: Option<Cursor>,
    pub(super) states_only: bool,
}

struct Watcher {
    wanted: Wanted,
    caller: Caller,
    /// The cursor that it came with, if that is of this run, or else the run's start.
    resumed: Cursor,
    /// The table's revision at the call. Every later change is news.
    began: u64,
    /// Every change up to here has been sent or passed over.
    seen: u64,
}

/// `run` tells this run of the agent from others, whose revisions mean nothing here.
pub(super) fn changes(
    mut table: watch::Receiver<Table>,
    run: u32,
    wanted: Wanted,
    caller: Caller,
) -> Result<Changes, Status> {
    let permit = WATCHES.acquire(&caller)?;
    let (sender, receiver) = mpsc::channel(1);
    let resumed = wanted.after.filter(|after| after.run == run);
    let resumed = resumed.unwrap_or(Cursor { run, number: 0 });
    // Before the call is answered, so that no later launch can finish unseen.
    let began = table.borrow().revision();
    let mut watcher = Watcher { wanted, caller, resumed, began, seen: 0 };
    tokio::spawn(async move {
        let _permit = permit;
        loop {
            let room = sender.reserve().await.ok()?;
            let (message, is_over) = {
                let table = table.borrow_and_update();
                (watcher.next(&table), watcher.wanted.only.is_some_and(|id| !table.is_live(id)))
            };
            let is_caught_up = message.map(|message| room.send(Ok(message))).is_none();
            if is_over {
                return Some(());
            }
            if is_caught_up {
                tokio::select! {
                    changed = table.changed() => changed.ok()?,
                    () = sender.closed() => return None,
                }
            }
        }
    });
    Ok(ReceiverStream::new(receiver))
}

impl Watcher {
    fn next(&mut self, table: &Table) -> Option<WatchFramesResponse> {
        let mut changes = table.changed_since(self.seen, self.wanted.states_only);
        let news = changes.find(|(revision, frame)| self.is_news(table, *revision, frame));
        self.seen = news.map_or(table.revision(), |(revision, _)| revision);
        let view = if self.wanted.states_only { view::summary } else { view::frame };
        let frame = Some(view(table, news?.1, &self.caller));
        let cursor = Cursor { number: self.seen.max(self.resumed.number), ..self.resumed };
        Some(WatchFramesResponse { frame, cursor: cursor.to_string() })
    }

    fn is_news(&self, table: &Table, revision: u64, frame: &Attempt) -> bool {
        match self.wanted {
            Wanted { only: Some(id), .. } => id == frame.id,
            _ if revision > self.began || table.awaits_acknowledgement(frame) => true,
            Wanted { after: Some(_), .. } => revision > self.resumed.number,
            Wanted { after: None, .. } => !matches!(frame.phase, Phase::Finished(_)),
        }
    }
}
