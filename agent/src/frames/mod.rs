//! The frames on this host and what they hold, as plain data. Nothing here does I/O.

mod assignment;
mod desktop;
mod frame;
mod hold;
mod launch;
mod ledger;
mod lookup;
mod resources;
mod table;

pub(crate) use assignment::{Assignment, Gpu};
pub(crate) use desktop::{Desktop, Vigil};
pub(crate) use frame::{Frame, Note, Phase, Report};
pub(crate) use hold::{Departure, Hold, Leave};
pub(crate) use launch::{Key, LONGEST_NAME, Launch, Purpose};
pub(crate) use ledger::Ledger;
pub(crate) use lookup::NoMatch;
pub(crate) use resources::Resources;
pub(crate) use table::{Admission, Refusal, Replaced, Table, TooManyReleases};
