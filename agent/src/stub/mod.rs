//! A minimal scheduler: a queue of jobs, booking by cores, GPUs and memory, retries and timeouts.
//! It shows the protocol; real farms use Cuebot.

mod calls;
mod completion;
mod convert;
mod driver;
mod event;
mod follower;
mod job;
mod job_args;
mod journal;
mod link;
mod outputs;
mod queue;
mod reports;
mod request;
mod roster;
mod scheduler;
mod service;
mod suspects;
mod tokens;

use crate::model::range;

pub(crate) use completion::{gist, likeness};
pub(crate) use driver::Stub;
pub(crate) use job::Job;
pub(crate) use job_args::JobArgs;
pub(crate) use journal::Journal;
pub(crate) use range::{FrameRange, describe};
