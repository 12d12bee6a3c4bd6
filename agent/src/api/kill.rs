//! Kills that say what happened.

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1::{KillCause, KillFrameRequest, KillFrameResponse, KillResult};
use framewarden_supervisor::{Ending, Kill};
use tonic::Status;

use super::view;
use crate::{
    agent::{Agent, to_completion},
    cause,
    frames::{Frame, Key, NoMatch},
    net::Caller,
    text::excerpt,
};

pub(super) async fn kill(
    agent: &Arc<Agent>,
    caller: &Caller,
    request: KillFrameRequest,
) -> Result<KillFrameResponse, Status> {
    let is_unspecified = request.cause == KillCause::Unspecified as i32;
    let number = if is_unspecified { KillCause::UserRequest.into() } else { request.cause };
    let impossible =
        || Status::invalid_argument(format!("cause {number} is not one that can be asked for"));
    let kill = Kill::new(
        cause::requested(number).ok_or_else(impossible)?,
        caller.to_string(),
        excerpt(&request.reason, 2048),
    );

    let id =
        match request.attempt.map(Key::try_from).transpose().map_err(Status::invalid_argument)? {
            Some(key) => to_completion(agent.clone().find_or_cancel(key)).await?,
            None => match agent.table().find(&request.id) {
                Err(NoMatch::Unknown(_)) => None,
                found => Some(found?.id),
            },
        };
    let Some(id) = id else {
        return Ok(KillFrameResponse { frame: None, result: KillResult::Unknown.into() });
    };

    let was_live = agent.table().get(id).is_some_and(Frame::is_live);
    to_completion(agent.clone().kill(id, kill)).await?;
    agent.wait_for_end(id, Duration::from_millis(request.wait_ms.into())).await;

    let table = agent.table();
    let frame = table.get(id);
    let result = match frame.map(|frame| frame.outcome().map(|outcome| &outcome.ending)) {
        Some(None) if table.is_stuck(id) => KillResult::Stuck,
        Some(None) => KillResult::Pending,
        Some(Some(Ending::Killed { .. })) if was_live => KillResult::Killed,
        Some(Some(_)) => KillResult::AlreadyFinished,
        None => KillResult::Unknown,
    };
    Ok(KillFrameResponse {
        frame: frame.map(|frame| view::frame(&table, frame, caller)),
        result: result.into(),
    })
}
