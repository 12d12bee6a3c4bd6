//! The keeper's end of its socket. Nothing here waits for the supervisor.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
};

use nix::poll::{PollFd, PollFlags};

use crate::{
    keeper::{inbox::Input, machine::Event},
    link::{self, KeeperState},
};

pub(super) struct Socket {
    listener: Option<UnixListener>,
    peer: Option<Peer>,
    state: KeeperState,
}

/// A supervisor's connection.
struct Peer {
    stream: UnixStream,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    is_up_to_date: bool,
}

impl Socket {
    pub(super) fn new(listener: UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Some(listener), peer: None, state: KeeperState::default() })
    }

    /// What the socket does not take at once goes out at a later [`exchange`](Self::exchange).
    pub(super) fn publish(&mut self, state: KeeperState) {
        if let Some(peer) = &mut self.peer {
            peer.is_up_to_date &= state == self.state;
            peer.send(&state);
        }
        self.state = state;
    }

    pub(super) fn close(&mut self) {
        self.listener = None;
        if let Some(mut peer) = self.peer.take() {
            peer.send(&self.state);
        }
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listener = self.listener.iter().map(|l| PollFd::new(l.as_fd(), PollFlags::POLLIN));
        listener.chain(self.peer.iter().map(|peer| {
            let mut events = PollFlags::POLLIN;
            events.set(PollFlags::POLLOUT, !peer.unsent.is_empty() || !peer.is_up_to_date);
            PollFd::new(peer.stream.as_fd(), events)
        }))
    }

    /// Does whatever reading, accepting and writing can be done without waiting.
    pub(super) fn exchange(&mut self, inputs: &mut Vec<Input>) {
        loop {
            // Before accepting, so that a supervisor's last message counts though its successor waits.
            if let Some(peer) = &mut self.peer {
                let is_open = peer.receive(inputs);
                if !is_open {
                    self.peer = None;
                    inputs.push(Input::Event(Event::Disconnected));
                }
            }
            match self.listener.as_ref().map(UnixListener::accept) {
                Some(Ok((stream, _))) => self.peer = Peer::new(stream, &self.state),
                _ => break,
            }
        }
        if let Some(peer) = &mut self.peer {
            peer.send(&self.state);
        }
    }
}

impl Peer {
    fn new(stream: UnixStream, state: &KeeperState) -> Option<Self> {
        // A supervisor starts out with the same.
        let is_up_to_date = *state == KeeperState::default();
        stream.set_nonblocking(true).ok()?;
        Some(Self { stream, unread: Vec::new(), unsent: Vec::new(), is_up_to_date })
    }

    /// Returns false once the supervisor has hung up.
    fn receive(&mut self, inputs: &mut Vec<Input>) -> bool {
        let read = self.stream.read_to_end(&mut self.unread);
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            let line: Vec<u8> = self.unread.drain(..=end).collect();
            inputs.extend(Input::from_line(&line));
        }
        read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn send(&mut self, state: &KeeperState) {
        if self.unsent.is_empty() && !self.is_up_to_date {
            self.unsent = link::encode(state);
            self.is_up_to_date = true;
        }
        if !self.unsent.is_empty() {
            // A broken connection shows up in `receive`.
            let sent = self.stream.write(&self.unsent).unwrap_or(0);
            self.unsent.drain(..sent);
        }
    }
}
