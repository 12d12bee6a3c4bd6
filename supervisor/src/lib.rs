//! Runs a process tree, measures it, kills it, and says how it ended.
//!
//! Each [`Attempt`] runs under a *keeper*: a second copy of the calling program that parents the
//! tree, copies its output to a log and writes its [`Outcome`] to a state directory. The program
//! that called [`Supervisor::accept`] can therefore die at any moment; its successor calls
//! [`Supervisor::recover`] and carries on.
//!
//! This crate knows no scheduler and no wire protocol. It keeps the raw [`Exit`] and the
//! [`KillCause`] apart, and leaves turning them into a status to its caller.
//!
//! ```no_run
//! use framewarden_supervisor::{Bytes, Label, Preference, Spec, Supervisor, keeper};
//!
//! #[derive(Clone, serde::Serialize, serde::Deserialize)]
//! struct Ticket(u32);
//! impl Label for Ticket {}
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     keeper::run_if_asked::<Ticket>();
//!
//!     tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//!         let supervisor = Supervisor::open("state".as_ref(), Preference::Auto)?;
//!         let mut spec = Spec::new("/usr/bin/make", "/tmp/make.log");
//!         spec.memory_limit = Some(Bytes::from_mib(512));
//!
//!         let attempt = supervisor.new_attempt();
//!         supervisor.accept(&attempt, spec, &Ticket(7)).await?;
//!         let outcome = attempt.supervise(|status| println!("{}", status.usage.rss)).await;
//!         println!("{:?}", outcome.ending);
//!         Ok(())
//!     })
//! }
//! ```

mod account;
mod attempt;
mod bytes;
mod cause;
mod containment;
mod error;
mod exit;
mod history;
pub mod host;
pub mod keeper;
#[cfg(unix)]
mod kernel_file;
mod link;
pub mod log_reader;
mod outcome;
pub mod pressure;
mod process;
mod spec;
mod status;
mod store;
mod supervisor;
#[cfg(windows)]
mod win32;

pub use account::Account;
pub use attempt::Attempt;
pub use bytes::Bytes;
pub use cause::{Kill, KillCause};
pub use containment::{Containment, Preference};
pub use error::Error;
pub use exit::Exit;
pub use history::History;
pub use outcome::{Ending, LaunchFailure, LaunchFault, Outcome};
pub use spec::{Label, LogSink, LogSpec, Prolog, RunAs, Spec};
pub use status::{ProcessUsage, Stage, Status, Usage};
pub use store::AttemptId;
pub use supervisor::{Archived, Recovered, Recovery, Supervisor};

/// Every run of a property test tries the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
