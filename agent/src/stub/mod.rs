//! A minimal scheduler: a queue of jobs, booking by cores, GPUs and memory, retries and timeouts.
//! It shows the protocol; real farms use Cuebot.

mod calls;
mod completion;
mod convert;
mod driver;
mod event;
mod follower;
mod handle;
mod job;
mod job_args;
mod journal;
mod link;
mod notes;
mod outputs;
mod queue;
mod record;
mod reports;
mod request;
mod restore;
mod rivals;
mod roster;
mod scheduler;
mod service;
mod store;
mod suspects;
mod task;
mod tokens;

use crate::model::range;

pub(crate) use completion::{gist, likeness};
pub(crate) use handle::{Options, Stub};
pub(crate) use job::Job;
pub(crate) use job_args::JobArgs;
pub(crate) use range::{FrameRange, describe};
pub(crate) use store::Store;

/// A job may have millions of frames, and they come in runs.
type FrameSet = range_set_blaze::RangeSetBlaze<i32>;
