//! A minimal scheduler: one job, a queue, booking by cores and memory, retries and timeouts.
//! It speaks to agents as Cuebot does. Real farms use Cuebot.

mod board;
mod driver;
mod job;
mod progress;
mod range;
mod reports;
mod request;

pub(crate) use driver::{Options, drive};
pub(crate) use job::{Job, JobArgs};
