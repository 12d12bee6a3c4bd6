//! The stub's calls to agents. Each is safe to repeat, and is repeated until the agent answers.

use std::{sync::Arc, time::Duration};

use framewarden_proto::v1::{self, KillResult, agent_client::AgentClient, read_log_request::Start};
use framewarden_supervisor::Lane;
use tokio::{sync::watch, time::sleep};
use tonic::{Code, Response};

use super::{
    Job,
    completion::Completion,
    event::Event,
    outputs::{Outputs, Written},
    scheduler::{Reconcile, Reconciled},
};
use crate::{
    api::convert,
    framelog,
    model::Key,
    net::{Address, Channel, DEADLINE, until_answered},
};

/// How long the agent may wait for a kill to finish, which is well within a call's deadline.
const KILL_WAIT_MS: u32 = 5000;
/// How long a failure, or a cancelled job, waits for a share to show an attempt's files.
const FILES_WAIT: Duration = Duration::from_secs(3);
/// Room for a footer with 32 KiB of crash reports spelled out, and for some lines before it.
const LOG_END_BYTES: u64 = 256 * 1024;

pub(super) async fn launch(agent: Channel, key: Key, request: v1::LaunchRequest) -> Event {
    let call = || async { AgentClient::new(agent.clone()).launch(request.clone()).await };
    match until_answered(call).await {
        Ok(_) => Event::Launched(key),
        // The host is full, locked or drained just now.
        Err(refusal) if refusal.code() == Code::Aborted => Event::NotStarted(key),
        Err(refusal) => {
            // Its state disk has refused the launch, or our own kill came first.
            let may_start_later = refusal.code() == Code::FailedPrecondition;
            let refused = Completion { may_start_later, ..Completion::refused(refusal.message()) };
            Event::Completion(key, refused.into())
        }
    }
}

/// Names the attempt, so it may overtake the launch, and can never hit a retry. The watch still says
/// how the frame ended.
pub(super) async fn kill(agent: Channel, key: Key) -> Option<Event> {
    let request = v1::KillFrameRequest {
        attempt: Some(convert::write_key(key.clone())),
        reason: "The job was cancelled".into(),
        wait_ms: KILL_WAIT_MS,
        ..Default::default()
    };
    loop {
        let call = || async { AgentClient::new(agent.clone()).kill_frame(request.clone()).await };
        match until_answered(call).await.ok()?.get_ref().result() {
            KillResult::Unknown => return Some(Event::NotStarted(key)),
            KillResult::Pending => {}
            KillResult::Stuck => {
                let why = "it has survived SIGKILL, and its agent takes no frames until it is gone";
                return Some(Event::Completion(key, Completion::lost(why).into()));
            }
            _ => return None,
        }
    }
}

pub(super) async fn reconcile(agent: Channel, address: Address, request: Reconcile) -> Event {
    let request = v1::ReconcileRequest {
        scheduler_epoch: request.epoch,
        fence: request.fence,
        keep: request.keep.into_iter().map(convert::write_key).collect(),
    };
    let call = || async { AgentClient::new(agent.clone()).reconcile(request.clone()).await };
    let answer = match until_answered(call).await.map(Response::into_inner) {
        Ok(answer) => Reconciled::Accepted {
            unknown: answer.unknown.into_iter().flat_map(convert::read_key).collect(),
            released: answer.released.len(),
        },
        Err(refusal) => Reconciled::Refused(refusal.message().into()),
    };
    Event::Reconciled(address, answer)
}

pub(super) async fn acknowledge(agent: Channel, attempt_id: String) {
    let request = v1::AcknowledgeRequest { attempt_id };
    let call = || async { AgentClient::new(agent.clone()).acknowledge(request.clone()).await };
    let _ = until_answered(call).await;
}

/// Empty if the log cannot be read: the ending is still worth telling.
async fn last_output(agent: Channel, attempt_id: String) -> Vec<String> {
    let request = v1::ReadLogRequest {
        id: attempt_id,
        follow: false,
        start: Some(Start::LastBytes(LOG_END_BYTES)),
    };
    let mut end = Vec::new();
    let read = async {
        let mut pieces = AgentClient::new(agent).read_log(request).await.ok()?.into_inner();
        loop {
            end.extend(pieces.message().await.ok()??.data);
        }
    };
    let _: Result<Option<()>, _> = tokio::time::timeout(DEADLINE, read).await;
    framelog::last_output(&String::from_utf8_lossy(&end))
}

/// Looks into an ending, at the files that it should have written and at its attempt's log.
pub(super) async fn examine(
    mut completion: Completion,
    attempt: Option<(Channel, String)>,
    outputs: Option<(Outputs, Arc<Job>)>,
    mut is_cancelled: watch::Receiver<bool>,
) -> Completion {
    if let Some((outputs, job)) = outputs {
        let is_success = completion.exit().is_success();
        let doubtful = outputs.frames();
        let look = move || match is_success {
            true => outputs.after_success(&job),
            false => outputs.after_failure(&job),
        };
        let give_up = async {
            let _ = is_cancelled.wait_for(|is_cancelled| *is_cancelled || !is_success).await;
            sleep(FILES_WAIT).await;
            let fault =
                is_success.then(|| "its files could not be checked: their folder hangs".into());
            Written { fault, doubtful, ..Written::default() }
        };
        completion = completion.with_files(tokio::select! {
            written = on_a_share(look) => written,
            written = give_up => written,
        });
    }
    // A memory kill is explained by its evidence, and not by what was being printed.
    let exit = completion.exit();
    let is_unexplained = !exit.is_success() && !exit.is_memory_failure() && !*is_cancelled.borrow();
    if let Some((agent, attempt_id)) = attempt.filter(|_| is_unexplained) {
        tokio::select! {
            lines = last_output(agent, attempt_id) => completion.told.last_output = lines,
            _ = is_cancelled.changed() => {}
        }
    }
    completion
}

/// The one way that the stub touches a file, since any may be on a share that hangs.
pub(super) async fn on_a_share<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Wide, so that one job's share delays no other job.
    static SHARES: Lane = Lane::new(1024);
    SHARES.run(work).await
}
