//! The frames on this host and what they hold, as plain data. Nothing here does I/O.

#![allow(missing_docs, unreachable_pub, reason = "only the program uses this crate")]

mod assignment;
mod attempt;
mod cause;
mod desktop;
mod exit_report;
mod exit_rule;
pub mod explain;
mod filter;
mod hold;
mod host_state;
mod launch;
mod ledger;
mod lookup;
pub mod memory;
mod pause;
mod progress_pattern;
mod progress_reader;
pub mod range;
mod record;
mod request;
mod resources;
mod shutdown;
mod snapshot;
mod stored_record;
mod table;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
pub mod units;

pub use assignment::{Assigned, Assignment, Gpu};
pub use attempt::{Attempt, Delivery, FrameState, Note, Phase};
pub use cause::{Cause, Reason, THE_AGENT};
pub use desktop::{Desktop, IdleTracker};
pub use exit_report::{ExitReport, crash_of};
pub use exit_rule::ExitRule;
pub use filter::Filter;
pub use hold::{Hold, HoldKind};
pub use host_state::{HostState, TooManyCancellations};
pub use launch::{
    AGENT_VARIABLE, FORECAST_LABEL, FRAMES_LABEL, Key, Launch, MAX_LABEL, MAX_NAME, MemoryExit,
    Reporting, TOKEN_VARIABLE,
};
pub use ledger::Ledger;
pub use lookup::NoMatch;
pub use pause::PauseCause;
pub use progress_pattern::ProgressPattern;
pub use progress_reader::ProgressReader;
pub use record::{Circumstances, Record};
pub use request::{Command, InvalidRequest, LaunchRequest, NoImage, RequestedEnvironment};
pub use resources::Resources;
pub use shutdown::{PendingShutdown, PowerAction};
pub use snapshot::HostSnapshot;
pub use table::{Admission, MIN_REMEMBERED, Refusal, Replaced, Table, TooManyReleases};
#[cfg(test)]
use testing::seeded;
