//! Lists of frames, which reach beyond the table when a caller asks about the past.

use std::{collections::HashSet, ops::ControlFlow};

use framewarden_proto::v1::{self, ListFramesRequest, ListFramesResponse};
use tonic::Status;

use super::{convert, view, watch::Cursor};
use crate::{
    model::{Attempt, Filter, Phase, Record, Table},
    net::Caller,
    runtime::Agent,
};

const MAX_COMPACT: usize = 10_000;

/// Oldest first.
pub(super) fn of_table(
    table: &Table,
    caller: &Caller,
    is_wanted: impl Fn(&Attempt) -> bool,
) -> Vec<v1::Frame> {
    let mut frames: Vec<_> = table.frames().filter(|frame| is_wanted(frame)).collect();
    frames.sort_by_key(|frame| frame.launch.sequence);
    frames.into_iter().map(|frame| view::summary(table, frame, caller)).collect()
}

pub(super) async fn answer(
    agent: &Agent,
    caller: &Caller,
    request: ListFramesRequest,
) -> Result<ListFramesResponse, Status> {
    let filter = convert::read_filter(request.filter.unwrap_or_default());
    // First, so that a call which waits for its turn at the records holds no list meanwhile.
    let mut frames = Vec::new();
    if request.include_finished && filter.since > 0 {
        frames = compact(agent, filter.clone()).await?;
    }

    let is_wanted = |frame: &Attempt| {
        let is_finished = matches!(frame.phase, Phase::Finished(_));
        (request.include_finished || !is_finished) && filter.matches_frame(frame)
    };
    let cursor = Cursor { run: agent.host.run_id, number: agent.table.read().revision() };
    let whole = of_table(&agent.table.read(), caller, is_wanted);
    let listed: HashSet<_> = whole.iter().map(|frame| &frame.attempt_id).collect();
    frames.retain(|frame| !listed.contains(&frame.attempt_id));
    let is_truncated = frames.len() > MAX_COMPACT;
    frames.truncate(MAX_COMPACT);
    frames.reverse();
    frames.extend(whole);
    Ok(ListFramesResponse { frames, cursor: cursor.to_string(), is_truncated })
}

/// Newest first. Without those that the table has too, it is enough to show that the list is cut.
async fn compact(agent: &Agent, filter: Filter) -> Result<Vec<v1::Frame>, Status> {
    let enough = MAX_COMPACT + agent.table.read().count();
    let add = move |frames: &mut Vec<v1::Frame>, record: &Record<'_>| {
        if filter.matches(record) {
            frames.push(view::compact(record));
        }
        if frames.len() > enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    agent.accounting.read(Vec::new(), add).await.map_err(convert::impossible)
}
