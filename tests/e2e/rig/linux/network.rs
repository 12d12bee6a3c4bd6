//! Two hosts on a cable of their own, for callers that are not local.

use std::{fs::File, os::fd::AsRawFd, process::Command, thread};

use nix::sched::{CloneFlags, setns, unshare};

/// A network namespace, which lasts as long as this does.
pub(crate) struct Network(File);

impl Network {
    /// Each host gets the given addresses, with their prefix lengths.
    pub(crate) fn pair(first: &[&str], second: &[&str]) -> (Self, Self) {
        let (one, other) = (Self::new(), Self::new());
        let peer = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        one.ip(&format!("link add cable type veth peer name cable netns {peer}"));
        for (host, addresses) in [(&one, first), (&other, second)] {
            for address in addresses {
                host.ip(&format!("address add {address} dev cable"));
            }
            host.ip("link set cable up");
            host.ip("link set lo up");
        }
        (one, other)
    }

    /// A host with no cable, on which no other program has a port.
    pub(crate) fn alone() -> Self {
        let host = Self::new();
        host.ip("link set lo up");
        host
    }

    /// Sockets and processes that `act` makes are on this host.
    pub(crate) fn run<T: Send>(&self, act: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            act()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    fn new() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        thread::spawn(create).join().unwrap()
    }

    fn ip(&self, arguments: &str) {
        let status = self.run(|| Command::new("ip").args(arguments.split(' ')).status());
        assert!(status.expect("this case needs `ip`, from iproute2").success(), "ip {arguments}");
    }
}
