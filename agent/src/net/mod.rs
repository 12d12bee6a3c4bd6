//! Addresses, and who may call. Shared by the agent and the stub.

mod access;
mod address;
mod call;
mod gate;
mod interfaces;
mod local;
mod machine_name;
mod name;
mod on_demand;
mod seats;
mod server;
mod tls;

pub(crate) use access::{Allowed, Caller};
pub(crate) use address::Address;
pub(crate) use call::{Answer, DEADLINE, describe, is_unanswered, until_answered, within};
pub(crate) use gate::Gate;
pub(crate) use interfaces::{Family, address_of};
pub(crate) use local::{default_listen, from_this_host};
pub(crate) use name::{Name, reported_name};
pub(crate) use on_demand::OnDemand;
pub(crate) use seats::Seats;
pub(crate) use server::{LARGEST_REPORT, LARGEST_REQUEST, Listener};
pub(crate) use tls::{ClientTls, Dialer, Tls, crypto};
