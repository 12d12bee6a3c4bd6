//! The frames on this host and what they hold, as plain data. Nothing here does I/O.

mod hold;
mod launch;
mod ledger;
mod table;

pub(crate) use hold::Hold;
pub(crate) use launch::{Key, Launch};
pub(crate) use ledger::Ledger;
pub(crate) use table::{Admission, Frame, NoMatch, Phase, Refusal, Report, Table};
