//! Packets with one descriptor attached, between a supervisor, its fork server and idle keepers.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use nix::poll::{self, PollFd, PollFlags};
use rustix::{
    cmsg_space,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
    },
};

/// Twice the longest path that Linux opens.
const MAX_LENGTH: usize = 8192;
/// How long a process waits for the next request, on a host that runs one brief command after another.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub(super) fn send(
    socket: &OwnedFd,
    bytes: &[u8],
    attached: BorrowedFd<'_>,
    flags: SendFlags,
) -> io::Result<()> {
    let (bytes, attached) = ([IoSlice::new(bytes)], [attached]);
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&attached));
    let flags = flags | SendFlags::NOSIGNAL;
    Ok(rustix::io::retry_on_intr(|| net::sendmsg(socket, &bytes, &mut rights, flags)).map(drop)?)
}

/// Never waits, since nobody reads offers while no request comes.
pub(super) fn offer(socket: &OwnedFd, attached: OwnedFd) -> io::Result<()> {
    send(socket, &[0], attached.as_fd(), SendFlags::DONTWAIT)
}

/// `None` once the socket has ended.
pub(super) fn receive(
    socket: &OwnedFd,
    flags: RecvFlags,
) -> io::Result<Option<(Vec<u8>, OwnedFd)>> {
    let mut bytes = vec![0; MAX_LENGTH];
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(&mut bytes)];
    let length = net::recvmsg(socket, buffers, &mut rights, flags | RecvFlags::CMSG_CLOEXEC)?.bytes;
    bytes.truncate(length);
    let attached = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sent) => sent.next(),
        _ => None,
    });
    Ok(attached.map(|attached| (bytes, attached)))
}

/// Waits for `socket` or `other`, and returns whether `socket` can be read without waiting.
///
/// If `is_idle` and nothing comes, the socket is closed to its sender, who then asks elsewhere. A
/// packet that has just come is still read, before the end.
pub(super) fn await_or_close(
    socket: &OwnedFd,
    other: Option<BorrowedFd<'_>>,
    is_idle: bool,
) -> io::Result<bool> {
    let sources = [socket.as_fd()].into_iter().chain(other);
    let mut fds: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    if poll::ppoll(&mut fds, is_idle.then_some(IDLE_TIMEOUT.into()), None) == Ok(0) {
        net::shutdown(socket, Shutdown::Read)?;
        return Ok(true);
    }
    Ok(fds[0].any() != Some(false))
}
