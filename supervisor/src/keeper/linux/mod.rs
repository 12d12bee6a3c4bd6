//! Starting a keeper, and its first steps.

use std::{
    env,
    fs::{self, File},
    io,
    os::fd::AsFd,
    process::Stdio,
};

use nix::{libc, sys::prctl, unistd};
use tokio::process::{Child, Command};

use super::{Errand, NAME};
use crate::{
    containment::{MARKER, Site},
    host::descriptors,
    link::Listener,
    store::AttemptDir,
};

/// The name is `argv[0]`.
pub(super) const WORDS_BEFORE_NAME: usize = 0;

/// The listener becomes its standard input.
pub(crate) fn start(
    errand: Errand,
    dir: &AttemptDir,
    site: &Site,
    listener: Option<Listener>,
) -> io::Result<Child> {
    // This very executable, even if an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(errand.word()).arg(dir.path()).current_dir("/");
    command
        .stdin(listener.map_or_else(Stdio::null, Stdio::from))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let needed = ["TZ", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"]
        .map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(needed.into_iter().flatten()).env(MARKER, &site.name);
    command.envs(descriptors::variable_for_keeper());
    // An arena for each thread would cost more memory than the keeper uses.
    command.env("MALLOC_ARENA_MAX", "1").spawn()
}

pub(super) fn become_keeper() -> io::Result<Listener> {
    close_inherited_files();
    descriptors::restore_limit_in_keeper();
    // Out of reach of the supervisor's terminal, and of a `pkill` meant for the supervisor.
    unistd::setsid()?;
    prctl::set_name(c"fw-keeper")?;
    prctl::set_child_subreaper(true)?;
    // If this was inherited as ignored, the kernel would discard the command's exit status.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };

    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(listener)
}

/// Whatever the supervisor inherited must neither stay open all night nor reach the command.
fn close_inherited_files() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: this runs first in the process, so no Rust value owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
}
