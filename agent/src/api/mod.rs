//! The adapter for `framewarden.v1`, the agent's own protocol.

pub(crate) mod convert;
mod ended;
mod kill;
mod launch;
mod list;
mod log;
pub(crate) mod names;
mod pause;
mod reflection;
mod service;
pub(crate) mod usage;
mod view;
mod watch;

use tonic::Status;

use crate::{model::Attempt, net::Caller};

pub(crate) use ended::of_ended_agent;
pub(crate) use reflection::with_reflection;
pub(crate) use service::{Api, host_of};

/// Runs `change` in a task of its own. gRPC drops a call's future when the caller goes away.
pub(crate) async fn to_completion<T: Send + 'static>(
    change: impl Future<Output = T> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(change).await.map_err(|error| Status::internal(error.to_string()))
}

/// `action` is what the caller wants to do to `frame`, such as "kill".
fn require_owner(caller: &Caller, frame: Option<&Attempt>, action: &str) -> Result<(), Status> {
    if caller.has_full_rights()
        || frame.is_some_and(|frame| caller.is_user(&frame.launch.user_name))
    {
        return Ok(());
    }
    Err(Status::permission_denied(format!(
        "{caller} may {action} only the frames of their own jobs; `allow-users` gives the right to any"
    )))
}
