//! Writing the log, with the rights of the command's user and no more.

mod destination;
mod file;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub(crate) mod os;
mod progress;
mod pump;
mod rotation;
mod shared;
mod stamp;
mod tail;
mod writer;

pub(super) use shared::{Log, LogEvent, Opened};
pub(super) use writer::{append_footer, write};

enum Flow {
    Output,
    /// The time ran out, or the reader was woken.
    Nothing,
    Ended,
}
