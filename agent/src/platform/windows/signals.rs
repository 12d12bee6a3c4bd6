//! The console's events, and the service manager's controls.

use std::io;

use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose};

use super::service::session;
use crate::platform::Order;

pub(crate) struct Orders(StopSignals);

impl Orders {
    pub(crate) fn catch() -> io::Result<Self> {
        StopSignals::catch().map(Self)
    }

    pub(crate) async fn next(&mut self) -> Order {
        tokio::select! {
            () = self.0.next() => Order::Stop,
            order = session::next_order() => order,
        }
    }
}

/// The events that ask a program to stop. They are caught from the moment that this is made.
pub(crate) struct StopSignals {
    events: (CtrlC, CtrlBreak, CtrlClose),
    /// How many [`Self::next`] has waited for.
    taken: usize,
}

impl StopSignals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            events: (windows::ctrl_c()?, windows::ctrl_break()?, windows::ctrl_close()?),
            taken: 0,
        })
    }

    /// A second one means that the user will not wait.
    pub(crate) fn is_repeated(&self) -> bool {
        self.taken > 1
    }

    /// As for SIGINT elsewhere, if any has been taken.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        (self.taken > 0).then_some(130)
    }

    pub(crate) async fn next(&mut self) {
        let (interrupt, r#break, close) = &mut self.events;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = r#break.recv() => {}
            _ = close.recv() => {}
        }
        self.taken += 1;
    }
}
