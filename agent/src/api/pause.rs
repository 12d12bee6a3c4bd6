//! Pausing and resuming a frame for a caller.

use framewarden_supervisor::{AttemptId, Pause};
use tonic::Status;

use crate::{
    model::{Attempt, PauseCause},
    runtime::Agent,
};

/// `None` resumes.
pub(super) async fn set(agent: &Agent, id: AttemptId, pause: Option<Pause>) -> Result<(), Status> {
    let is_wanted = pause.is_some();
    let is_paused = || {
        let table = agent.table.read();
        let frame = table.get(id).ok_or("that frame is gone".to_owned());
        frame.and_then(is_paused_by_hand).map_err(Status::failed_precondition)
    };
    if is_paused()? == is_wanted {
        return Ok(());
    }
    agent.attempts.set_pause(id, pause).await;
    // A frame that was resumed may be over by now.
    let is_paused = if is_wanted { is_paused()? } else { is_paused().unwrap_or(false) };
    if is_paused == is_wanted {
        return Ok(());
    }
    Err(Status::failed_precondition(
        "the frame's keeper has not done it: the command has just ended, or an older framewarden started it",
    ))
}

/// A caller may not take over an automatic pause, which would lose its deadline.
fn is_paused_by_hand(frame: &Attempt) -> Result<bool, String> {
    let title = frame.launch.title();
    match frame.paused() {
        None if frame.is_at_work() => Ok(false),
        None => Err(format!("{title} is not running")),
        Some(_) if frame.paused_for(PauseCause::UserRequest).is_some() => Ok(true),
        Some(paused) => {
            Err(format!("{title} is paused for {}, which ends by itself", paused.pause.cause))
        }
    }
}
