//! gRPC transport. Shared by the agent and the stub.

mod authorizer;
mod call;
mod caller;
mod dialer;
mod in_process;
mod limit;
mod server;

pub(crate) use authorizer::Authorizer;
pub(crate) use call::{Answer, DEADLINE, describe, is_unanswered, until_answered, within};
pub(crate) use caller::Caller;
pub(crate) use dialer::{Channel, Dialer};
pub(crate) use framewarden_runtime::net::*;
pub(crate) use in_process::in_process;
pub(crate) use limit::ConcurrencyLimit;
pub(crate) use server::{Listener, MAX_REPORT_BYTES, MAX_REQUEST_BYTES};
