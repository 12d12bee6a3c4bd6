//! Starting a keeper, and its first steps.

use std::{env, io, os::windows::io::AsHandle, process::Stdio};

use tokio::process::{Child, Command};

use super::{EPITAPH, Errand, KEEP, NAME};
use crate::{
    containment::{MARKER, Site},
    link::Listener,
    store::AttemptDir,
    win32::{
        console,
        process::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW},
    },
};

/// Windows cannot fork, so each keeper is started afresh and there is nothing to hold.
#[derive(Default)]
pub(crate) struct Cradle(());

impl Cradle {
    pub(crate) fn start_keeper(
        &self,
        dir: &AttemptDir,
        site: &Site,
        listener: Listener,
        _is_tethered: bool,
    ) -> io::Result<()> {
        start(KEEP, dir, site, listener.into()).map(drop)
    }

    pub(crate) fn dismiss(&self) {}
}

pub(crate) fn start_epitaph(dir: &AttemptDir, site: &Site) -> io::Result<Child> {
    start(EPITAPH, dir, site, Stdio::null())
}

/// `None` if this process is no keeper.
pub(super) fn errand() -> io::Result<Option<Errand>> {
    let mut args = env::args_os().skip(1);
    if args.next().is_none_or(|name| name != NAME) {
        return Ok(None);
    }
    match (args.next().unwrap_or_default(), args.next().map(|path| AttemptDir::at(path.into()))) {
        (word, Some(dir)) if word == KEEP => Ok(Some(Errand::Keep(dir, become_keeper()?))),
        (word, Some(dir)) if word == EPITAPH => Ok(Some(Errand::Epitaph(dir))),
        _ => Err(io::Error::other("only a supervisor starts keepers")),
    }
}

fn start(word: &str, dir: &AttemptDir, site: &Site, input: Stdio) -> io::Result<Child> {
    console::keep_standard_handles_from_children();
    let mut command = Command::new(env::current_exe()?);
    command.arg(NAME).arg(word).arg(dir.path()).env(MARKER, &site.name);
    command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
    // A working directory cannot be removed, so take one that nobody would.
    command.current_dir(dir.path().ancestors().last().unwrap_or(dir.path()));
    // It gets a hidden console of its own, and leaves any job that would end it with the supervisor.
    // Some jobs do not allow that.
    let left = command.creation_flags(CREATE_NO_WINDOW | CREATE_BREAKAWAY_FROM_JOB).spawn();
    left.or_else(|_| command.creation_flags(CREATE_NO_WINDOW).spawn())
}

fn become_keeper() -> io::Result<Listener> {
    // A command that held the pipe would pass for its keeper.
    console::keep_standard_handles_from_children();
    console::show_no_dialogs();
    console::use_utf8();
    io::stdin().as_handle().try_clone_to_owned()
}
