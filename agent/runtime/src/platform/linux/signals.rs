//! The signals that ask this program to stop.

use std::{io, mem, ptr};

use nix::{libc, sys::signal::SIGHUP};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT, SIGTERM and SIGHUP. They are caught from the moment that this is made.
pub struct StopSignals {
    /// `None` under `nohup`, whose user wants us to outlive the terminal.
    hangup: Option<Signal>,
    interrupt: Signal,
    terminate: Signal,
    /// The numbers of the signals that [`Self::next`] has waited for.
    received: Vec<u8>,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Self::with((!is_ignored(SIGHUP)).then(|| signal(SignalKind::hangup())).transpose()?)
    }

    /// Catches the signals of a daemon, to which SIGHUP means a reload.
    pub fn catch_except_hangup() -> io::Result<Self> {
        Self::with(None)
    }

    fn with(hangup: Option<Signal>) -> io::Result<Self> {
        Ok(Self {
            hangup,
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            received: Vec::new(),
        })
    }

    /// Whether a second signal has come, which means that the user will not wait.
    pub fn is_repeated(&self) -> bool {
        self.received.len() > 1
    }

    /// The exit code that a shell would give for the first signal, if one has come.
    pub fn exit_code(&self) -> Option<u8> {
        self.received.first().map(|number| 128 + number)
    }

    pub async fn next(&mut self) {
        let number = tokio::select! {
            Some(()) = async { self.hangup.as_mut()?.recv().await } => 1,
            _ = self.interrupt.recv() => 2,
            _ = self.terminate.recv() => 15,
        };
        self.received.push(number);
    }
}

pub fn is_ignored(signal: nix::sys::signal::Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
