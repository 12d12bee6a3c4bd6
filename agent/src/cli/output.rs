//! Standard output and standard error.
//!
//! Each of these waits for a reader. A command that has frames in its care calls them only behind a
//! [spool](super::spool), or before it catches signals.

use std::io::{self, Write};

use anyhow::Result;

use crate::text::PrintableLog;

/// Prints a line and returns exit code 0.
pub(super) fn print(text: &str) -> Result<u8> {
    write_line(text)?;
    Ok(0)
}

/// A closed pipe, as after `head`, is no error.
pub(super) fn write_line(text: &str) -> io::Result<()> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// A line on standard error. It may quote anybody's text, and cannot drive the terminal.
pub(super) fn say(text: &str) {
    let line = PrintableLog::whole(format!("{text}\n").as_bytes());
    let _ = io::stderr().write_all(line.as_bytes());
}

pub(super) fn warning(text: &str) -> String {
    format!("framewarden: {text}")
}

pub(super) fn warn(text: &str) {
    say(&warning(text));
}
