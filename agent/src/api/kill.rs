//! Kills that say what happened.

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1::{KillCause, KillFrameRequest, KillFrameResponse, KillResult};
use framewarden_supervisor::{Ending, Kill};
use tonic::Status;

use super::{convert, require_owner, to_completion, view};
use crate::{model::NoMatch, net::Caller, runtime::Agent, text::excerpt};

pub(super) async fn kill(
    agent: &Arc<Agent>,
    caller: &Caller,
    request: KillFrameRequest,
) -> Result<KillFrameResponse, Status> {
    let is_unspecified = request.cause == KillCause::Unspecified as i32;
    let number = if is_unspecified { KillCause::UserRequest.into() } else { request.cause };
    let impossible =
        || Status::invalid_argument(format!("cause {number} is not one that can be asked for"));
    // Another cause would earn the frame more memory, or a retry that is not counted.
    if number != KillCause::UserRequest as i32 && !caller.has_full_rights() {
        return Err(Status::permission_denied(format!("{caller} may not choose a kill's cause")));
    }
    let kill = Kill::new(
        convert::requested_cause(number).ok_or_else(impossible)?,
        caller.to_string(),
        excerpt(&request.reason, 2048),
    );

    let id = match request.attempt.map(convert::read_key).transpose()? {
        Some(key) => {
            require_owner(caller, agent.table.read().named_by(&key), "kill")?;
            let control = agent.control.clone();
            let found = to_completion(async move { control.find_or_cancel(key).await }).await?;
            found.map_err(|refusal| Status::resource_exhausted(refusal.to_string()))?
        }
        None => match agent.table.read().find(&request.id) {
            Err(NoMatch::Unknown(_)) => None,
            found => Some(found.map_err(convert::no_match)?.id),
        },
    };
    let Some(id) = id else {
        return Ok(KillFrameResponse { frame: None, result: KillResult::Unknown.into() });
    };

    require_owner(caller, agent.table.read().get(id), "kill")?;
    let was_live = agent.table.read().is_live(id);
    let attempts = agent.attempts.clone();
    to_completion(async move { attempts.kill(id, kill).await }).await?;
    agent.attempts.wait_for_end(id, Duration::from_millis(request.wait_ms.into())).await;

    let table = agent.table.read();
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
