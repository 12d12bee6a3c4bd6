//! A request for a keeper: one packet, with the keeper's socket attached.

use std::{
    ffi::OsStr,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
};

use rustix::net::{RecvFlags, SendFlags};

use super::packet;
use crate::{link::Listener, store::AttemptDir};

pub(super) struct Request {
    pub(super) dir: AttemptDir,
    /// The value of [`MARKER`](crate::containment::MARKER) in the keeper.
    pub(super) marker: String,
    pub(super) kill_on_parent_exit: bool,
    pub(super) listener: Listener,
}

impl Request {
    /// The packet is a byte for the flag, the marker, a NUL, and the directory.
    pub(super) fn send(&self, socket: &OwnedFd) -> io::Result<()> {
        let dir = self.dir.path().as_os_str().as_bytes();
        let bytes =
            [&[self.kill_on_parent_exit.into()], self.marker.as_bytes(), &[0], dir].concat();
        packet::send(socket, &bytes, self.listener.as_fd(), SendFlags::empty())
    }

    /// `None` once the sender has gone.
    pub(super) fn receive(socket: &OwnedFd) -> io::Result<Option<Self>> {
        let packet = packet::receive(socket, RecvFlags::empty())?;
        Ok(packet.and_then(|(bytes, listener)| Self::parse(&bytes, listener)))
    }

    fn parse(packet: &[u8], listener: Listener) -> Option<Self> {
        let (flag, names) = packet.split_first()?;
        let mut names = names.split(|byte| *byte == 0);
        let marker = String::from_utf8_lossy(names.next()?).into_owned();
        let dir = AttemptDir::at(OsStr::from_bytes(names.next()?).into());
        Some(Self { dir, marker, kill_on_parent_exit: *flag != 0, listener })
    }
}
