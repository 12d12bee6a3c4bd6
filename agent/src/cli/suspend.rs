//! Ctrl-Z under `run`. Frames have sessions of their own, so the terminal does not stop them.

use std::{collections::HashSet, io, sync::Arc, time::Duration};

use framewarden_supervisor::AttemptId;
use futures_util::future::join_all;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal::SIGTSTP};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use crate::{
    model::{FrameState, PauseCause},
    runtime::Agent,
};

/// For frames that are starting. One that takes longer, as when its image is pulled, is not paused.
const PAUSE_WAIT: Duration = Duration::from_secs(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// Ctrl-Z must still stop a `run` whose job is over, and whose output waits for a pager.
struct DefaultAfterwards;

impl Drop for DefaultAfterwards {
    fn drop(&mut self) {
        let _ = set_default();
    }
}

/// The signal is caught from this call on, unless the caller has it ignored.
pub(super) fn pause_on_ctrl_z(agent: Arc<Agent>) -> io::Result<impl Future<Output = ()>> {
    let is_ignored = crate::platform::is_ignored(SIGTSTP);
    let signals =
        (!is_ignored).then(|| signal(SignalKind::from_raw(SIGTSTP as i32))).transpose()?;
    let caught = signals.map(|signals| (signals, DefaultAfterwards));
    Ok(async move {
        let Some((mut signals, _afterwards)) = caught else { return };
        while signals.recv().await.is_some() {
            let mut paused = HashSet::new();
            let _ = timeout(PAUSE_WAIT, pause_all(&agent, &mut paused)).await;
            let _ = stop_until_continued();
            // A key that was pressed again while the frames were pausing.
            let _ = timeout(LOOK_INTERVAL, signals.recv()).await;
            join_all(paused.into_iter().map(|id| agent.attempts.set_pause(id, None))).await;
        }
    })
}

/// A frame that somebody else has paused is left to them.
async fn pause_all(agent: &Agent, paused: &mut HashSet<AttemptId>) {
    let pause = PauseCause::UserRequest.pause("the terminal", "Ctrl-Z".into(), None);
    loop {
        let (at_work, is_any_starting) = {
            let table = agent.table.read();
            let at_work = table.live().filter(|frame| frame.is_at_work()).map(|frame| frame.id);
            let is_starting = |frame| table.state_of(frame) == FrameState::Preparing;
            (at_work.collect::<Vec<_>>(), table.live().any(is_starting))
        };
        if at_work.is_empty() && !is_any_starting {
            return;
        }
        paused.extend(&at_work);
        let pause = |id| agent.attempts.set_pause(id, Some(pause.clone()));
        join_all(at_work.into_iter().map(pause)).await;
        sleep(LOOK_INTERVAL).await;
    }
}

/// By the same signal, so that the shell and the kernel take it for the Ctrl-Z that it is.
fn stop_until_continued() -> nix::Result<()> {
    let handler = set_default()?;
    let stopped = signal::raise(SIGTSTP);
    // SAFETY: this is the action that was installed before.
    unsafe { signal::sigaction(SIGTSTP, &handler) }.and(stopped)
}

/// Returns the action that it replaces.
fn set_default() -> nix::Result<SigAction> {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code.
    unsafe { signal::sigaction(SIGTSTP, &default) }
}
