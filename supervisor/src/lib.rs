//! Runs a process tree, measures it, kills it, and says how it ended, even across a crash of the
//! program that started it.
//!
//! ```no_run
//! use framewarden_supervisor::{Error, Keeper, Options, Spec, Supervisor};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Error> {
//!     let keeper = Keeper::this_program();
//!     let (supervisor, _earlier) = Supervisor::open("state", keeper, Options::default()).await?;
//!     let spec = Spec::new("make", "make.log").with_args(["all"]);
//!     let finished = supervisor.spawn(spec, String::from("build 7")).await?.wait().await;
//!     println!("{:?}", finished.outcome().ending);
//!     finished.ack().await
//! }
//! ```
//!
//! An *attempt* is one run of one command. It runs under a *keeper*: a small process, like conmon,
//! that parents the tree, copies its output to a log and writes its [`Outcome`] to the state
//! directory. So the supervising program can die at any moment. Its successor gets each attempt
//! that was not acknowledged from [`Supervisor::open`], as `examples/restart.rs` shows.
//!
//! | Stage | Comes from | Leads on by |
//! |---|---|---|
//! | [`Reserved`] | [`Supervisor::reserve`] | [`accept`](Reserved::accept) |
//! | [`Accepted`] | That, or a [`Recovery`] | [`start`](Accepted::start) |
//! | [`Running`] | That, or [`Supervisor::spawn`] for all three | [`wait`](Running::wait) |
//! | [`Finished`] | That | [`ack`](Finished::ack) or [`archive`](Finished::archive) |
//!
//! A [`Handle`] kills and measures at any stage. The types allow no other order, so an attempt that
//! is still running cannot be acknowledged:
//!
//! ```compile_fail,E0599
//! # async fn misuse(running: framewarden_supervisor::Running<String>) {
//! running.ack().await;
//! # }
//! ```
//!
//! Nor can one be started twice:
//!
//! ```compile_fail,E0382
//! # fn misuse(accepted: framewarden_supervisor::Accepted<String>) {
//! let first = accepted.start();
//! let second = accepted.start();
//! # }
//! ```
//!
//! This crate knows no scheduler and no wire protocol. It keeps the raw [`Exit`] and the
//! [`KillCause`] apart, takes causes of the caller's own, and leaves turning them into a status to
//! the caller. A command has no standard input, and its two outputs share one log.

mod account;
mod anchor;
mod attempt;
mod awaited_child;
mod blocking;
mod bytes;
mod cause;
#[cfg(unix)]
mod cgroup;
mod containment;
mod error;
mod exit;
mod history;
pub mod host;
mod image;
mod keeper;
#[cfg(unix)]
mod kernel_file;
mod limits;
mod link;
pub mod log_reader;
mod memory;
mod neighbours;
mod outcome;
mod pause;
pub mod pressure;
mod process;
mod progress;
mod recovery;
mod shared_memory;
mod spec;
mod status;
mod store;
mod supervisor;
mod sweep;
mod temp_dir;
mod threads;
mod uptime;
#[cfg(windows)]
mod win32;
mod workspace;

pub use account::Account;
pub use attempt::{Accepted, Finished, Handle, Reserved, Running};
pub use awaited_child::AwaitedChild;
pub use blocking::Lane;
pub use bytes::Bytes;
pub use cause::{Kill, KillCause};
pub use containment::{Containment, Preference};
pub use error::Error;
pub use exit::Exit;
pub use history::History;
pub use image::{Engine, Image, ImageGpus};
pub use keeper::Keeper;
pub use limits::{Limits, OomClaim, OomPreference, Rlimit};
pub use neighbours::other_state_dirs;
pub use outcome::{CrashReport, Diagnosis, Ending, LaunchFailure, LaunchFault, Outcome};
pub use pause::{Pause, Paused};
pub use progress::Progress;
pub use recovery::{Archived, Recovered, Recovery};
pub use spec::{LogSink, LogSpec, Metadata, ProgressReader, Prolog, RunAs, SharedMemory, Spec};
pub use status::{Io, ProcessUsage, Stage, Status, Thrashing, Usage, Waits};
pub use store::{AttemptId, InvalidAttemptId};
pub use supervisor::{Options, Supervisor};
pub use uptime::Uptime;

/// FNV-1a, because the value must be the same in every release.
fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Every run of a property test tries the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
