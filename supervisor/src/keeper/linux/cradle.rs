//! The process that keepers are forked from. Forks share what loading the program has written to
//! memory, and skip the loading, which would otherwise be most of a keeper's cost.
//!
//! It has one thread and holds nothing of any attempt's, so it can die at any moment. It is started
//! when a keeper is wanted, and leaves when it has no keeper left or its supervisor has gone.

use std::{
    ffi::OsStr,
    fs,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    process::{self, Child},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    libc,
    poll::{self, PollFd, PollFlags},
    sys::{
        prctl,
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{self, ForkResult},
};
use rustix::{
    cmsg_space,
    net::{self, *},
};

use super::title::Title;
use crate::{containment::Site, host::descriptors, keeper, link::Listener, store::AttemptDir};

/// As long as a keeper's.
pub(super) const NAME: &str = "framewarden-cradle";
/// In the place of an attempt's id.
const NO_ID: &str = "----------------";
/// How long it waits for the next frame, on a host that runs one brief frame after another.
const LINGER: Duration = Duration::from_secs(1);

/// The supervisor's side.
#[derive(Default)]
pub(crate) struct Cradle(Mutex<Option<(OwnedFd, Child)>>);

impl Cradle {
    /// If no keeper comes of it, the listener is closed.
    pub(crate) fn start_keeper(
        &self,
        dir: &AttemptDir,
        site: &Site,
        listener: Listener,
        is_tethered: bool,
    ) -> io::Result<()> {
        let request =
            [&[is_tethered.into()], site.name.as_bytes(), &[0], dir.path().as_os_str().as_bytes()]
                .concat();
        let mut running = self.lock();
        if running.as_ref().is_some_and(|(line, _)| send(line, &request, listener.as_fd()).is_ok())
        {
            return Ok(());
        }
        dismiss(running.take());

        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // Before it exists, so that it cannot leave for want of work.
        send(&ours, &request, listener.as_fd())?;
        let marker = site
            .name
            .get(..site.name.len().saturating_sub(NO_ID.len()))
            .unwrap_or_default()
            .to_owned()
            + NO_ID;
        let child = super::this_program([NAME, "fork"], &dir.path().with_file_name(NO_ID), &marker)
            .stdin(theirs)
            .spawn()?;
        *running = Some((ours, child));
        Ok(())
    }

    /// Its keepers carry on.
    pub(crate) fn dismiss(&self) {
        dismiss(self.lock().take());
    }

    fn lock(&self) -> MutexGuard<'_, Option<(OwnedFd, Child)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn dismiss(running: Option<(OwnedFd, Child)>) {
    let Some((line, mut child)) = running else { return };
    drop(line);
    let deadline = Instant::now() + LINGER;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

fn send(line: &OwnedFd, request: &[u8], listener: BorrowedFd<'_>) -> io::Result<()> {
    let (mut space, listener) = ([MaybeUninit::uninit(); cmsg_space!(ScmRights(1))], [listener]);
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&listener));
    Ok(rustix::io::retry_on_intr(|| {
        sendmsg(line, &[IoSlice::new(request)], &mut rights, SendFlags::NOSIGNAL).map(drop)
    })?)
}

/// The cradle's life. It returns only in a keeper, or with an error.
pub(super) fn serve() -> io::Result<(AttemptDir, Listener)> {
    // SAFETY: there is one thread, which has finished with its arguments.
    let title = unsafe { Title::take() }?;
    let (line, exits) = settle_in()?;
    let (mut request, mut linger) = (vec![0; 8192], Duration::ZERO);
    loop {
        while let Ok(Some(_)) = exits.read_signal() {}
        let (_, has_keepers) = keeper::spawn::reap(None);
        let mut sources =
            [line.as_fd(), exits.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll::ppoll(&mut sources, (!has_keepers).then_some(linger.into()), None) == Ok(0) {
            // From here on a request fails, and its sender starts another cradle. One that has
            // just come is still read, before the end.
            net::shutdown(&line, Shutdown::Read)?;
        } else if sources[0].any() == Some(false) {
            continue;
        }
        let Some((length, listener)) = receive(&line, &mut request)? else { process::exit(0) };
        let Some((is_tethered, names)) = request[..length].split_first() else { continue };
        let Some((marker, dir)) =
            memchr::memchr(0, names).map(|at| (&names[..at], &names[at + 1..]))
        else {
            continue;
        };
        // Whoever tethers its trees waits for its children before it exits.
        linger = if *is_tethered == 0 { LINGER } else { Duration::ZERO };
        // SAFETY: there is one thread.
        if let Ok(ForkResult::Child) = unsafe { unistd::fork() } {
            title.set(&[keeper::NAME.as_bytes(), keeper::KEEP.as_bytes(), dir], marker);
            return Ok((AttemptDir::at(OsStr::from_bytes(dir).into()), listener));
        }
    }
}

/// Gives the line to the supervisor, and what tells of a keeper's end.
fn settle_in() -> io::Result<(OwnedFd, SignalFd)> {
    close_inherited_files();
    descriptors::restore_limit_in_keeper();
    // Out of reach of the supervisor's terminal.
    unistd::setsid()?;
    prctl::set_name(c"fw-cradle")?;
    // If this was inherited as ignored, the kernel would discard the commands' exit statuses.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let exits = SigSet::from(Signal::SIGCHLD);
    exits.thread_block()?;

    let line = io::stdin().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(fs::File::open("/dev/null")?)?;
    Ok((line, SignalFd::with_flags(&exits, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
}

/// `None` once the supervisor has gone.
fn receive(line: &OwnedFd, request: &mut [u8]) -> io::Result<Option<(usize, Listener)>> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let length =
        recvmsg(line, &mut [IoSliceMut::new(request)], &mut rights, RecvFlags::CMSG_CLOEXEC)?.bytes;
    Ok(rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sent) => Some((length, sent.next()?)),
        _ => None,
    }))
}

/// Whatever the supervisor inherited must neither stay open all night nor reach a command.
fn close_inherited_files() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: this runs first in the process, so no Rust value owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
}
