//! The fork server's process, and a keeper's first steps after the fork.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    process, thread,
    time::{Duration, Instant},
};

use nix::{
    libc,
    sys::{
        prctl,
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{self, ForkResult},
};
use rustix::process::{self as sys, WaitOptions};

use super::{
    idle::{Attempts, IdleKeepers},
    packet,
    request::Request,
    title::Title,
};
use crate::{
    host::descriptors,
    keeper::{
        error_log, spawn,
        start::program::{self, FOOTER, Mode, NAME},
    },
    pressure,
    store::AttemptDir,
};

/// The first word of its command line.
pub(super) const SERVER_NAME: &str = "framewarden-fork-server";
/// Only idle keepers leave with it, and it cannot tell them from the others.
const IDLE_KEEPERS_TIMEOUT: Duration = Duration::from_millis(100);

/// `None` if this process is no keeper. In a fork server, this returns in each keeper that it forks.
pub(in crate::keeper) fn mode() -> io::Result<Option<Mode>> {
    match &env::args_os().collect::<Vec<_>>()[..] {
        [name, _room] if name == SERVER_NAME => serve().map(Some),
        [name, word, dir] if name == NAME && word == FOOTER => {
            Ok(Some(Mode::WriteFooter(AttemptDir::at(dir.into()))))
        }
        [name, ..] if name == NAME => Err(io::Error::other("only a supervisor starts keepers")),
        _ => Ok(None),
    }
}

/// Returns only in a keeper, or with an error.
fn serve() -> io::Result<Mode> {
    if fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err(io::Error::other("a thread was started before `Keeper::this_program`"));
    }
    // SAFETY: there is one thread, which has finished with its arguments.
    let title = unsafe { Title::take() }?;
    let exits = set_up()?;
    let socket = detach_standard_streams()?;
    let (offered, offers) = packet::pair()?;
    let idle = IdleKeepers(offered);
    let mut is_awaited = false;
    loop {
        wait_for_request(&socket, &exits)?;
        let Some(request) = Request::receive(&socket)? else {
            drop(idle);
            // A supervisor whose trees die with it waits for this process, to know that they have.
            while is_awaited && sys::wait(WaitOptions::empty()).is_ok() {}
            await_idle_keepers();
            process::exit(0)
        };
        is_awaited = request.kill_on_parent_exit;
        if idle.pass_on(&request) {
            continue;
        }
        // SAFETY: there is one thread.
        match unsafe { unistd::fork() } {
            Ok(ForkResult::Child) => {
                unistd::setsid()?;
                prctl::set_child_subreaper(true)?;
                return Ok(Mode::Keep(Box::new(Attempts::new(request, title, offers))));
            }
            Ok(ForkResult::Parent { .. }) => {}
            Err(cause) => {
                let cause = io::Error::from(cause);
                let log = error_log::open(&request.dir);
                let _ = log.and_then(|mut log| writeln!(log, "cannot fork a keeper: {cause}"));
            }
        }
    }
}

/// Returns what tells of a keeper's end.
fn set_up() -> io::Result<SignalFd> {
    close_inherited_files();
    descriptors::restore_limit_in_keeper();
    pressure::share_one_heap();
    pressure::forget_relocations();
    // Out of reach of the supervisor's terminal.
    unistd::setsid()?;
    prctl::set_name(c"fw-fork-server")?;
    // If SIGCHLD was inherited as ignored, the kernel would discard the commands' exit statuses.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let exits = SigSet::from(Signal::SIGCHLD);
    exits.thread_block()?;
    Ok(SignalFd::with_flags(&exits, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Greets the supervisor, and returns the socket that it gave as standard input.
fn detach_standard_streams() -> io::Result<OwnedFd> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    program::greet();
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    Ok(socket)
}

/// Reaps keepers until `socket` has a request or has ended.
fn wait_for_request(socket: &OwnedFd, exits: &SignalFd) -> io::Result<()> {
    loop {
        while let Ok(Some(_)) = exits.read_signal() {}
        let has_keepers = spawn::reap(None).has_children;
        if packet::await_or_close(socket, Some(exits.as_fd()), !has_keepers)? {
            return Ok(());
        }
    }
}

/// They are in the supervisor's cgroup, which it puts back as it was once this process has ended.
fn await_idle_keepers() {
    let deadline = Instant::now() + IDLE_KEEPERS_TIMEOUT;
    while spawn::reap(None).has_children && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Whatever the supervisor inherited must neither stay open all night nor reach a command.
fn close_inherited_files() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: Rust sets close-on-exec on whatever it opens, so no value owns one without it.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
}
