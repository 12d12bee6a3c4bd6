//! The frames on this host and what they hold, as plain data. Nothing here does I/O.

mod assignment;
mod cause;
mod desktop;
mod exit_report;
mod exit_rule;
pub(crate) mod explain;
mod filter;
mod frame;
mod hold;
mod host_state;
mod launch;
mod ledger;
mod lookup;
pub(crate) mod memory;
mod pause;
mod progress_pattern;
mod record;
mod request;
mod resources;
mod shutdown;
mod snapshot;
mod table;

pub(crate) use assignment::{Assigned, Assignment, Gpu};
pub(crate) use cause::{Cause, Reason, THE_AGENT};
pub(crate) use desktop::{Desktop, IdleTracker};
pub(crate) use exit_report::{ExitReport, crash_of};
pub(crate) use exit_rule::ExitRule;
pub(crate) use filter::Filter;
pub(crate) use frame::{Delivery, Frame, FrameState, Note, Phase};
pub(crate) use hold::{Hold, HoldKind};
pub(crate) use host_state::{HostState, TooManyCancellations};
pub(crate) use launch::{
    AGENT_VARIABLE, Key, Launch, MAX_NAME, MemoryExit, Purpose, Reporting, TOKEN_VARIABLE,
};
pub(crate) use ledger::Ledger;
pub(crate) use lookup::NoMatch;
pub(crate) use pause::PauseCause;
pub(crate) use progress_pattern::ProgressPattern;
pub(crate) use record::Record;
pub(crate) use request::{Command, InvalidRequest, LaunchRequest, NoImage, RequestedEnvironment};
pub(crate) use resources::Resources;
pub(crate) use shutdown::{PendingShutdown, PowerAction};
pub(crate) use snapshot::HostSnapshot;
pub(crate) use table::{Admission, MIN_REMEMBERED, Refusal, Replaced, Table, TooManyReleases};
