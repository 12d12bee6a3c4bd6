//! Addresses, and who may call. Shared by the agent and the stub.

mod access;
mod address;
mod gate;
mod local;
mod server;

pub(crate) use access::{Allowed, Caller};
pub(crate) use address::Address;
pub(crate) use gate::Gate;
pub(crate) use local::{default_listen, reported_name};
pub(crate) use server::{bind, serve};

/// What a failed call says of itself, down to the operating system's reason.
pub(crate) fn describe(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    match causes.last() {
        Some(root) => root.to_string(),
        None => crate::text::printable(status.message()),
    }
}
