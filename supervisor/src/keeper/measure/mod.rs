//! Measuring a tree.

mod busy_threads;
mod kernel;
mod meter;
mod need;
mod pace;
mod peak;
mod reads;
mod sampler;
mod temp_files;

pub(super) use meter::{Meter, Sample};
pub(super) use sampler::Sampler;
