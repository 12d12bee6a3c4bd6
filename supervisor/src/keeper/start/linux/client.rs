//! The supervisor's side of the fork server.

use std::{
    env, io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Child, Command},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::{packet, request::Request, server::SERVER_NAME, title};
use crate::{
    containment::{MARKER, Placement},
    host::descriptors,
    keeper::start::program::{self, FOOTER, NAME},
    link::Listener,
    store::AttemptDir,
};

/// All that a keeper gets of its supervisor's environment.
const INHERITED: [&str; 4] = ["TZ", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"];
/// How long to wait for a server that has been told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts keepers.
pub(crate) struct ForkServer {
    program: Option<PathBuf>,
    server: Mutex<Option<Server>>,
}

struct Server {
    socket: OwnedFd,
    process: Child,
}

impl ForkServer {
    /// Keepers run `program`, or else this very program. Nothing is started yet.
    pub(crate) fn new(program: Option<PathBuf>) -> Self {
        Self { program, server: Mutex::default() }
    }

    /// If no keeper comes of it, the listener is closed and the attempt's `keeper.log` says why.
    pub(crate) fn start_keeper(
        &self,
        dir: &AttemptDir,
        placement: &Placement,
        listener: Listener,
        kill_on_parent_exit: bool,
    ) -> io::Result<()> {
        let marker = placement.name.clone();
        let request = Request { dir: dir.clone(), marker, kill_on_parent_exit, listener };
        let mut server = self.lock();
        if let Some(running) = server.take() {
            if request.send(&running.socket).is_ok() {
                *server = Some(running);
                return Ok(());
            }
            running.stop();
        }
        *server = Some(self.start_server(&request)?);
        Ok(())
    }

    /// Starts a process that ends the log of an attempt whose keeper died.
    pub(crate) fn start_footer_writer(
        &self,
        dir: &AttemptDir,
        placement: &Placement,
    ) -> io::Result<tokio::process::Child> {
        let mut command = self.command(&placement.name)?;
        command.arg0(NAME).arg(FOOTER).arg(dir.path());
        tokio::process::Command::from(command).spawn()
    }

    /// Ends the server. Its keepers carry on.
    pub(crate) fn stop(&self) {
        let server = self.lock().take();
        if let Some(server) = server {
            server.stop();
        }
    }

    fn start_server(&self, first: &Request) -> io::Result<Server> {
        let (socket, servers_end) = packet::pair()?;
        // Before the server exists, so that it cannot leave for want of work.
        first.send(&socket)?;

        // Its keepers write their own marker and command line over these blanks. Those of a
        // supervisor's attempts differ only in the id, whose length is fixed.
        let mut command = self.command(&title::blanks(first.marker.len()))?;
        let room = title::blanks(title::command_line(&first.dir).len());
        command.arg0(SERVER_NAME).arg(room).stdin(servers_end);
        program::capture_output(&mut command, &first.dir);
        let process = command.spawn().map_err(|cause| {
            io::Error::other(format!("cannot run {}: {cause}", command.get_program().display()))
        })?;
        Ok(Server { socket, process: program::await_greeting(&command, process, &first.dir)? })
    }

    fn command(&self, marker: &str) -> io::Result<Command> {
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
        let mut command = program::command(self.program.as_ref())?;
        command.current_dir("/").env_clear().envs(inherited).env(MARKER, marker);
        command.envs(descriptors::variable_for_keeper());
        Ok(command)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Server>> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Server {
    fn stop(self) {
        let Self { socket, mut process } = self;
        drop(socket);
        let deadline = Instant::now() + STOP_TIMEOUT;
        while matches!(process.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
