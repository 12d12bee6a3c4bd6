//! Starting a keeper, and its first steps.

use std::{env, io, os::windows::io::AsHandle, process::Stdio};

use tokio::process::{Child, Command};

use super::{Errand, NAME};
use crate::{
    containment::{MARKER, Site},
    link::Listener,
    store::AttemptDir,
    win32::{
        console,
        process::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW},
    },
};

/// The name follows the executable's.
pub(super) const WORDS_BEFORE_NAME: usize = 1;

/// The listener becomes its standard input.
pub(crate) fn start(
    errand: Errand,
    dir: &AttemptDir,
    site: &Site,
    listener: Option<Listener>,
) -> io::Result<Child> {
    console::keep_standard_handles_from_children();
    let mut command = Command::new(env::current_exe()?);
    command.arg(NAME).arg(errand.word()).arg(dir.path()).env(MARKER, &site.name);
    command
        .stdin(listener.map_or_else(Stdio::null, Stdio::from))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // A working directory cannot be removed, so take one that nobody would.
    command.current_dir(dir.path().ancestors().last().unwrap_or(dir.path()));
    // It gets a hidden console of its own, and leaves any job that would end it with the supervisor.
    // Some jobs do not allow that.
    let left = command.creation_flags(CREATE_NO_WINDOW | CREATE_BREAKAWAY_FROM_JOB).spawn();
    left.or_else(|_| command.creation_flags(CREATE_NO_WINDOW).spawn())
}

pub(super) fn become_keeper() -> io::Result<Listener> {
    // A command that held the pipe would pass for its keeper.
    console::keep_standard_handles_from_children();
    console::show_no_dialogs();
    console::use_utf8();
    io::stdin().as_handle().try_clone_to_owned()
}
