//! Whether there are pids enough to start a frame.
//!
//! Trying finds out about every limit at once: the cgroups', the user's and the kernel's.

use std::{io, sync::mpsc, thread};

use async_trait::async_trait;

use super::check::{Check, Verdict};
use crate::model::HoldKind;

/// The fork server, a keeper's four threads, and the command.
const TASKS_PER_LAUNCH: usize = 6;
const STACK_BYTES: usize = 64 << 10;

pub(crate) struct Pids;

#[async_trait]
impl Check for Pids {
    const KIND: HoldKind = HoldKind::NoPids;
    const SUBJECT: &'static str = "the kernel";

    async fn run(&self) -> Verdict {
        match (0..TASKS_PER_LAUNCH).map(|_| start_thread()).collect::<io::Result<Vec<_>>>() {
            Ok(_threads) => Verdict::Pass,
            Err(cause) => Verdict::Fail(format!(
                "no thread or process can be started: {cause}; end what uses up the pids, or \
                 raise TasksMax, `ulimit -u` or kernel.pid_max"
            )),
        }
    }
}

/// The thread ends when what is returned is dropped.
fn start_thread() -> io::Result<mpsc::Sender<()>> {
    let (alive, dropped) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || dropped.recv())?;
    Ok(alive)
}
