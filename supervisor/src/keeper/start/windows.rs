//! Windows cannot fork, so each keeper is started afresh.

use std::{
    env, io, iter,
    os::windows::{io::AsHandle, process::CommandExt},
    path::PathBuf,
    process::{Child, Command},
};

use super::program::{self, FOOTER, KEEP, Mode, NAME};
use crate::{
    containment::{MARKER, Placement},
    link::Listener,
    store::AttemptDir,
    win32::{
        console,
        process::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW},
    },
};

/// Starts keepers. It has the name and the methods of Linux's, and no process of its own.
pub(crate) struct ForkServer {
    program: Option<PathBuf>,
}

impl ForkServer {
    /// Keepers run `program`, or else this very program.
    pub(crate) fn new(program: Option<PathBuf>) -> Self {
        Self { program }
    }

    pub(crate) fn start_keeper(
        &self,
        dir: &AttemptDir,
        placement: &Placement,
        listener: Listener,
        _kill_on_parent_exit: bool,
    ) -> io::Result<()> {
        let mut command = self.command(KEEP, dir, placement)?;
        command.stdin(listener);
        program::capture_output(&mut command, dir);
        let child = spawn_detached(&mut command).map_err(|cause| {
            io::Error::other(format!("cannot run {}: {cause}", command.get_program().display()))
        })?;
        program::await_greeting(&command, child, dir).map(drop)
    }

    /// Starts a process that ends the log of an attempt whose keeper died.
    pub(crate) fn start_footer_writer(
        &self,
        dir: &AttemptDir,
        placement: &Placement,
    ) -> io::Result<tokio::process::Child> {
        let mut command = self.command(FOOTER, dir, placement)?;
        command.creation_flags(CREATE_NO_WINDOW);
        tokio::process::Command::from(command).spawn()
    }

    pub(crate) fn stop(&self) {}

    fn command(&self, word: &str, dir: &AttemptDir, placement: &Placement) -> io::Result<Command> {
        console::keep_standard_handles_from_children();
        let mut command = program::command(self.program.as_ref())?;
        command.arg(NAME).arg(word).arg(dir.path()).env(MARKER, &placement.name);
        // A working directory cannot be removed, so take the drive's root.
        command.current_dir(dir.path().ancestors().last().unwrap_or(dir.path()));
        Ok(command)
    }
}

/// The process gets a hidden console of its own. It leaves any job that would end it with the
/// supervisor, if that job allows it.
fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    let outside_job = command.creation_flags(CREATE_NO_WINDOW | CREATE_BREAKAWAY_FROM_JOB).spawn();
    outside_job.or_else(|_| command.creation_flags(CREATE_NO_WINDOW).spawn())
}

/// `None` if this process is no keeper.
pub(in crate::keeper) fn mode() -> io::Result<Option<Mode>> {
    match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [name, word, dir] if name == NAME && word == KEEP => {
            let attempt = (AttemptDir::at(dir.into()), become_keeper()?);
            Ok(Some(Mode::Keep(Box::new(iter::once(attempt)))))
        }
        [name, word, dir] if name == NAME && word == FOOTER => {
            Ok(Some(Mode::WriteFooter(AttemptDir::at(dir.into()))))
        }
        [name, ..] if name == NAME => Err(io::Error::other("only a supervisor starts keepers")),
        _ => Ok(None),
    }
}

fn become_keeper() -> io::Result<Listener> {
    // A command that held the pipe would pass for its keeper.
    console::keep_standard_handles_from_children();
    console::show_no_dialogs();
    console::use_utf8();
    program::greet();
    io::stdin().as_handle().try_clone_to_owned()
}
