//! The console events that ask this program to stop.

use std::io;

use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose};

/// Ctrl+C, Ctrl+Break and the closing of the console. They are caught from the moment that this is made.
pub struct StopSignals {
    ctrl_c: CtrlC,
    ctrl_break: CtrlBreak,
    close: CtrlClose,
    /// How many [`Self::next`] has waited for.
    received: usize,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            ctrl_c: windows::ctrl_c()?,
            ctrl_break: windows::ctrl_break()?,
            close: windows::ctrl_close()?,
            received: 0,
        })
    }

    /// Whether a second event has come, which means that the user will not wait.
    pub fn is_repeated(&self) -> bool {
        self.received > 1
    }

    /// The exit code for SIGINT on other systems, if an event has come.
    pub fn exit_code(&self) -> Option<u8> {
        (self.received > 0).then_some(130)
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.ctrl_c.recv() => {}
            _ = self.ctrl_break.recv() => {}
            _ = self.close.recv() => {}
        }
        self.received += 1;
    }
}
