//! The keeper's end of its socket. Nothing here waits for the supervisor.

use std::{
    io::{ErrorKind, Read, Write},
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
};

use nix::poll::{PollFd, PollFlags};

use crate::{
    keeper::inbox::Heard,
    link::{self, News},
};

pub(in crate::keeper) struct Control {
    listener: Option<UnixListener>,
    peer: Option<Peer>,
    news: News,
}

struct Peer {
    stream: UnixStream,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    is_up_to_date: bool,
}

impl Control {
    pub(super) fn new(listener: UnixListener) -> std::io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Some(listener), peer: None, news: News::default() })
    }

    pub(in crate::keeper) fn news(&self) -> &News {
        &self.news
    }

    /// The supervisor hears of any change at the next [`exchange`](Self::exchange).
    pub(in crate::keeper) fn news_mut(&mut self) -> &mut News {
        if let Some(peer) = &mut self.peer {
            peer.is_up_to_date = false;
        }
        &mut self.news
    }

    pub(in crate::keeper) fn is_connected(&self) -> bool {
        self.peer.is_some()
    }

    /// From here on a supervisor finds no keeper, and reads the outcome from the disk.
    pub(in crate::keeper) fn close(&mut self) {
        self.listener = None;
        if let Some(mut peer) = self.peer.take() {
            peer.send(&self.news);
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
    pub(super) fn exchange(&mut self, mut hear: impl FnMut(Heard)) {
        loop {
            // A supervisor's last words count, even if its successor is already at the door.
            if self.peer.as_mut().is_some_and(|peer| !peer.receive(&mut hear)) {
                self.peer = None;
                hear(Heard::HungUp);
            }
            match self.listener.as_ref().map(UnixListener::accept) {
                Some(Ok((stream, _))) => self.peer = Peer::new(stream),
                _ => break,
            }
        }
        if let Some(peer) = &mut self.peer {
            peer.send(&self.news);
        }
    }
}

impl Peer {
    fn new(stream: UnixStream) -> Option<Self> {
        stream.set_nonblocking(true).ok()?;
        Some(Self { stream, unread: Vec::new(), unsent: Vec::new(), is_up_to_date: false })
    }

    /// False once the supervisor has hung up.
    fn receive(&mut self, hear: &mut impl FnMut(Heard)) -> bool {
        let read = self.stream.read_to_end(&mut self.unread);
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            let line: Vec<u8> = self.unread.drain(..=end).collect();
            if let Ok(wishes) = serde_json::from_slice(&line) {
                hear(Heard::Wishes(wishes));
            }
        }
        read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn send(&mut self, news: &News) {
        if self.unsent.is_empty() && !self.is_up_to_date {
            self.unsent = link::encode(news);
            self.is_up_to_date = true;
        }
        // A broken connection shows up in `receive`.
        if let (false, Ok(sent)) = (self.unsent.is_empty(), self.stream.write(&self.unsent)) {
            self.unsent.drain(..sent);
        }
    }
}
