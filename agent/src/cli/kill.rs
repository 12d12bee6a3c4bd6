//! `framewarden kill` and `framewarden reconcile`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use framewarden_proto::v1::{self, KillResult};
use serde_json::json;

use super::{
    connection::{Client, Connection},
    json, show,
};
use crate::{
    api::{convert, names},
    config::values,
    model::Cause,
    text,
};

#[derive(Args)]
pub(super) struct KillArgs {
    /// An attempt or frame id, the start of one, or a frame's name or number
    #[arg(required_unless_present = "attempt", conflicts_with = "attempt")]
    id: Option<String>,

    /// An attempt as its scheduler names it. If it has not been launched yet, it never will be
    #[arg(long, value_name = "RESOURCE_ID,FRAME_ID,START_TIME", value_parser = attempt_key)]
    attempt: Option<v1::AttemptKey>,

    /// The cause to record, which decides the exit status: frame_overboard reports 33
    #[arg(long, default_value = "user_request", value_parser = requestable_cause)]
    cause: v1::KillCause,

    /// Words for the frame's log
    #[arg(long, value_name = "TEXT", default_value = "framewarden kill")]
    reason: String,

    #[command(flatten)]
    wait: Wait,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Wait {
    /// How long to wait for every process to be gone
    #[arg(long = "wait", value_name = "TIME", default_value = "10s", value_parser = values::duration)]
    pub(super) time: Duration,
}

#[derive(Args)]
#[group(id = "kept", required = true, multiple = false, args = ["keep", "keep_none"])]
pub(super) struct ReconcileArgs {
    /// A frame that the scheduler still holds, named as for `status`
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    keep: Vec<String>,

    /// The scheduler holds nothing here
    #[arg(long)]
    keep_none: bool,

    /// Refuse schedulers with a lower one from now on [default: the agent's current one]
    #[arg(long, value_name = "N")]
    epoch: Option<u64>,

    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn kill(
    KillArgs { id, attempt, cause, reason, wait, mut connection }: KillArgs,
) -> Result<u8> {
    connection.target.prefer_live_run();
    let mut request = v1::KillFrameRequest {
        id: String::new(),
        attempt,
        cause: cause.into(),
        reason,
        wait_ms: wait.millis(),
    };
    if let Some(id) = id {
        // Settled first, so that a repeat of the kill cannot hit a retry of the frame.
        request.id = connection.target.frame(id).await?.attempt_id;
    }
    let answer = connection.target.call(wait.time, request, Client::kill_frame).await?;
    let result = answer.result();
    let frame = answer.frame;
    let mut for_scripts = frame.as_ref().map_or(json!({}), json::frame);
    for_scripts["result"] = names::kill_result(result).into();
    connection.print(|| for_scripts, || show::kill_verdict(result, frame.as_ref()))?;
    Ok(wait.exit_code(result))
}

pub(super) async fn reconcile(
    ReconcileArgs { keep, epoch, connection, .. }: ReconcileArgs,
) -> Result<u8> {
    let host = connection.target.host().await?;
    let mut request = v1::ReconcileRequest {
        scheduler_epoch: epoch.unwrap_or(host.scheduler_epoch),
        fence: host.fence,
        keep: Vec::new(),
    };
    for id in keep {
        let v1::Frame { resource_id, frame_id, dispatch_time_ms, .. } =
            connection.target.frame(id).await?;
        request.keep.push(v1::AttemptKey { resource_id, frame_id, dispatch_time_ms });
    }
    let released = connection.call(request, Client::reconcile).await?.released;
    let key = |key: &v1::AttemptKey| json!({ "resource_id": key.resource_id, "frame_id": key.frame_id, "dispatch_time_ms": key.dispatch_time_ms });
    connection.print(
        || json!({ "released": released.iter().map(key).collect::<Vec<_>>() }),
        || format!("Killing {}.", text::count(released.len(), "frame")),
    )
}

impl Wait {
    pub(super) fn millis(self) -> u32 {
        self.time.as_millis().try_into().unwrap_or(u32::MAX)
    }

    /// Failure means that processes remain which the caller wanted to see gone.
    pub(super) fn exit_code(self, result: KillResult) -> u8 {
        u8::from(
            result == KillResult::Stuck || result == KillResult::Pending && !self.time.is_zero(),
        )
    }
}

fn attempt_key(text: &str) -> Result<v1::AttemptKey, &'static str> {
    match text.split(',').collect::<Vec<_>>()[..] {
        [resource_id, frame_id, time] if let Ok(dispatch_time_ms) = time.parse() => {
            Ok(v1::AttemptKey {
                resource_id: resource_id.into(),
                frame_id: frame_id.into(),
                dispatch_time_ms,
            })
        }
        _ => Err("expected two ids and a time in milliseconds, with commas between"),
    }
}

/// Takes `frame_overboard`, `frame-overboard` and `FrameOverboard` alike.
fn requestable_cause(text: &str) -> Result<v1::KillCause, String> {
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let causes = Cause::KILLS.map(convert::write_kill_cause);
    let found = causes.into_iter().find(|known| letters(&names::cause(*known)) == letters(text));
    found.ok_or_else(|| format!("the causes are {}", causes.map(names::cause).join(", ")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_attempt_is_two_ids_and_a_time(ids in "[aé,]{0,6}", time: i64) {
            let read = attempt_key(&format!("{ids},{time}")).ok();
            let read = read.map(|key| (format!("{},{}", key.resource_id, key.frame_id), key.dispatch_time_ms));
            prop_assert_eq!(read, (ids.matches(',').count() == 1).then_some((ids, time)));
        }
    }
}
