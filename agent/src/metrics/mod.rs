//! Prometheus metrics. Every label has a few fixed values, and none names a job or a user.

mod events;
mod gauges;
mod page;
mod server;

pub(crate) use events::Metrics;
pub(crate) use page::Page;
pub(crate) use server::serve;
