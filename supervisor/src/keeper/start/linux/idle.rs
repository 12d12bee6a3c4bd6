//! Keepers that have seen a brief attempt through, and wait for another.
//!
//! A fork's page faults and its exit cost more than a small command does. So such a keeper sends
//! the fork server one end of a new socket, on which the server passes it the next request. One
//! that has left or died takes no request, and the server then forks.

use std::{
    ffi::{CStr, CString},
    io,
    os::fd::OwnedFd,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{prctl, signal::Signal},
    unistd,
};
use rustix::net::RecvFlags;

use super::{
    packet,
    request::Request,
    title::{self, Title},
};
use crate::{
    containment::KEEPER_PROCESS_NAME,
    keeper::{
        error_log::{self, exit_with},
        spawn,
    },
    link::Listener,
    process::children,
    store::AttemptDir,
    threads::Thread,
};

/// After a longer attempt a new keeper costs nothing to speak of, and starts clean.
const MAX_BRIEF: Duration = Duration::from_secs(1);
const PROCESS_NAME: &CStr = c"fw-idle-keeper";
const COMMAND_LINE: &[u8] = b"framewarden-idle-keeper";
/// An attempt's threads end just after it, unless something holds them.
const THREAD_TRIES: u32 = 50;
const THREAD_INTERVAL: Duration = Duration::from_micros(200);

/// The fork server's side: each offer that waits in this socket is an idle keeper's socket.
pub(super) struct IdleKeepers(pub(super) OwnedFd);

impl IdleKeepers {
    /// Returns whether one has taken the request.
    pub(super) fn pass_on(&self, request: &Request) -> bool {
        let offer = || packet::receive(&self.0, RecvFlags::DONTWAIT).ok().flatten();
        std::iter::from_fn(offer).any(|(_, keeper)| request.send(&keeper).is_ok())
    }
}

/// A keeper's side: the attempts that it gets, one after another.
pub(super) struct Attempts {
    first: Option<Request>,
    began: Instant,
    title: Title,
    offers: OwnedFd,
}

impl Attempts {
    pub(super) fn new(first: Request, title: Title, offers: OwnedFd) -> Self {
        Self { first: Some(first), began: Instant::now(), title, offers }
    }

    /// `None` if this keeper is not fit for another attempt, or none comes.
    fn wait_for_another(&mut self) -> Option<Request> {
        if self.began.elapsed() > MAX_BRIEF || !is_clear() {
            return None;
        }
        // Nothing may take it for the last attempt's keeper, nor a signal for the next one's.
        self.title.set(COMMAND_LINE, "").ok()?;
        prctl::set_name(PROCESS_NAME).ok()?;
        (Signal::SIGTERM | Signal::SIGINT | Signal::SIGURG).thread_unblock().ok()?;

        let (socket, servers_end) = packet::pair().ok()?;
        packet::offer(&self.offers, servers_end).ok()?;
        packet::await_or_close(&socket, None, true).ok()?;
        Request::receive(&socket).ok()?
    }

    fn take_up(&mut self, request: &Request) -> io::Result<()> {
        self.began = Instant::now();
        // A full disk costs the evidence, and not the attempt.
        if let Ok(log) = error_log::open(&request.dir) {
            unistd::dup2_stderr(log)?;
        }
        self.title.set(&title::command_line(&request.dir), &request.marker)?;
        // Out of reach of a `pkill` meant for the supervisor.
        Ok(prctl::set_name(&CString::new(KEEPER_PROCESS_NAME)?)?)
    }
}

impl Iterator for Attempts {
    type Item = (AttemptDir, Listener);

    fn next(&mut self) -> Option<Self::Item> {
        let request = self.first.take().or_else(|| self.wait_for_another())?;
        self.take_up(&request).unwrap_or_else(exit_with);
        children::forget_usage();
        Some((request.dir, request.listener))
    }
}

/// Whether it has no child and no thread at work, and so nothing left of its attempt.
fn is_clear() -> bool {
    for _ in 0..THREAD_TRIES {
        if Thread::are_all_idle() {
            return !spawn::reap(None).has_children;
        }
        thread::sleep(THREAD_INTERVAL);
    }
    false
}
