//! The signals that ask something of this program.

use std::{io, mem, ptr};

use nix::libc;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::platform::Order;

/// To a daemon, a hangup means a reload.
pub(crate) struct Orders {
    stop: StopSignals,
    hangup: Signal,
}

impl Orders {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self { stop: StopSignals::with(None)?, hangup: signal(SignalKind::hangup())? })
    }

    pub(crate) async fn next(&mut self) -> Order {
        tokio::select! {
            () = self.stop.next() => Order::Stop,
            _ = self.hangup.recv() => Order::Reload,
        }
    }
}

/// The signals that ask a program to stop. They are caught from the moment that this is made.
pub(crate) struct StopSignals {
    /// `None` under `nohup`, whose user wants us to outlive the terminal.
    hangup: Option<Signal>,
    interrupt: Signal,
    terminate: Signal,
    /// The numbers of those that [`Self::next`] has waited for.
    taken: Vec<u8>,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Self::with((!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?)
    }

    fn with(hangup: Option<Signal>) -> io::Result<Self> {
        Ok(Self {
            hangup,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            taken: Vec::new(),
        })
    }

    /// A second one means that the user will not wait.
    pub(crate) fn is_repeated(&self) -> bool {
        self.taken.len() > 1
    }

    /// As a shell would give it for the first one, if any has been taken.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        self.taken.first().map(|number| 128 + number)
    }

    pub(crate) async fn next(&mut self) {
        let number = tokio::select! {
            Some(()) = async { self.hangup.as_mut()?.recv().await } => 1,
            _ = self.interrupt.recv() => 2,
            _ = self.terminate.recv() => 15,
        };
        self.taken.push(number);
    }
}

fn ignores_hangup() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGHUP, ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
