//! The process that parents one tree.
//!
//! A keeper has three threads and no async runtime. The first judges and signals, and never waits
//! for anything that a hung mount could hold. The other two do what might: one writes the log, the
//! other starts the command and measures it.

mod control;
mod exports;
mod inbox;
mod judge;
mod life;
mod log;
mod meter;
mod peak;
mod progress;
mod sampler;
mod spawn;
mod watch;

use std::{
    env,
    error::Error,
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::net::UnixListener},
    process::{self, Stdio},
    sync::Arc,
};

use nix::{libc, sys::prctl, unistd};
use tokio::process::Command;

use crate::{
    Label,
    containment::{MARKER, Site},
    store::AttemptDir,
};

/// A keeper's `argv[0]`.
const NAME: &str = "framewarden-keeper";

/// What a keeper is started for.
#[derive(Clone, Copy)]
pub(crate) enum Errand {
    /// To see an attempt through.
    Keep,
    /// To close the log of an attempt whose keeper died.
    Epitaph,
}

impl Errand {
    fn word(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Epitaph => "epitaph",
        }
    }
}

/// If this process was started as a keeper, does that work and exits. Otherwise returns at once.
///
/// A program that uses a [`Supervisor`](crate::Supervisor) calls this first in `main`, before it
/// opens a file or starts a thread, with the label type that it gives its attempts.
pub fn run_if_asked<L: Label>() {
    let mut args = env::args_os();
    if args.next().is_none_or(|name| name != NAME) {
        return;
    }
    let done = match (args.next(), args.next().map(|path| AttemptDir::at(path.into()))) {
        (Some(errand), Some(dir)) if errand == Errand::Keep.word() => keep::<L>(dir),
        (Some(errand), Some(dir)) if errand == Errand::Epitaph.word() => {
            log::append_footer::<L>(&dir)
        }
        _ => Err("only a supervisor starts keepers".into()),
    };
    process::exit(i32::from(done.is_err()));
}

/// How to start a keeper. One that is to [`Errand::Keep`] takes its listening socket as stdin.
pub(crate) fn command(errand: Errand, dir: &AttemptDir, site: &Site) -> Command {
    // This very executable, even if an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(errand.word()).arg(dir.path()).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let needed = ["TZ", "LD_LIBRARY_PATH"].map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(needed.into_iter().flatten()).env(MARKER, &site.name);
    // An arena for each thread would cost more memory than the keeper uses.
    command.env("MALLOC_ARENA_MAX", "1");
    command
}

fn keep<L: Label>(dir: AttemptDir) -> Result<(), Box<dyn Error>> {
    close_inherited_files();
    // Out of reach of the supervisor's terminal, and of a `pkill` meant for the supervisor.
    unistd::setsid()?;
    prctl::set_name(c"fw-keeper")?;
    prctl::set_child_subreaper(true)?;
    // If this was inherited as ignored, the kernel would discard the command's exit status.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };

    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    let order = dir.order::<L>().read()?.ok_or("the order is missing")?;
    if dir.started().exists() {
        return Err("the command has already been started".into());
    }
    Ok(life::live(dir, Arc::new(order), listener)?)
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
