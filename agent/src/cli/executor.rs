//! The thread that commands run on, and the one that ends the process if that ignores a signal.

use std::{
    io, process,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{runtime, time::sleep};

use crate::platform::StopSignals;

const MAX_POOL_THREADS: usize = 128;
const SECOND: Duration = Duration::from_secs(1);
/// How long the process has for its last words and its clean-up, once no frame is being killed.
const PATIENCE_SECONDS: u32 = 5;

static KILLING: AtomicUsize = AtomicUsize::new(0);

/// While there is one, only a second signal cuts the process short: frames may have a long grace.
pub(super) struct Killing(());

impl Killing {
    pub(super) fn begin() -> Self {
        KILLING.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Killing {
    fn drop(&mut self) {
        KILLING.fetch_sub(1, Relaxed);
    }
}

/// One thread is plenty: keepers do the work, and what may block goes to a pool.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut runtime = runtime::Builder::new_current_thread();
    // The pool keeps its threads, since a kill may come when the host can start no new one.
    runtime.thread_keep_alive(Duration::MAX).max_blocking_threads(MAX_POOL_THREADS);
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that is stuck on a hung mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// For a command that follows a job.
pub(super) fn catch_stop() -> Result<StopSignals> {
    // These first, so that no signal is heard by the other thread alone.
    let signals = StopSignals::catch()?;
    enforce_stop(StopSignals::catch, |code| code)?;
    Ok(signals)
}

/// Hears the same signals on a thread that does nothing else. `exit_code` is given the shell's.
pub(super) fn enforce_stop(
    catch: fn() -> io::Result<StopSignals>,
    exit_code: fn(u8) -> u8,
) -> Result<()> {
    // It lasts as long as the process, and one runtime may not be dropped within another.
    let runtime = &*Box::leak(runtime::Builder::new_current_thread().enable_all().build()?.into());
    let _entered = runtime.enter();
    let mut signals = catch()?;
    let watch = move || {
        #[cfg(unix)]
        runtime.spawn(take_pending_signals());
        runtime.block_on(async {
            signals.next().await;
            tokio::select! {
                () = signals.next() => sleep(SECOND).await,
                () = lose_patience() => {}
            }
        });
        process::exit(exit_code(signals.exit_code().unwrap_or(1)).into())
    };
    let started = thread::Builder::new().name("signals".into()).spawn(watch);
    started.map(drop).context("cannot start a thread for signals")
}

/// The kernel leaves a signal for the main thread even while that waits for a share, and so cannot
/// run a handler. Another thread is given it when its own mask changes.
#[cfg(unix)]
async fn take_pending_signals() {
    let any = nix::sys::signal::SigSet::from(nix::sys::signal::SIGTERM);
    loop {
        sleep(SECOND).await;
        let _ = any.thread_block().and_then(|()| any.thread_unblock());
    }
}

async fn lose_patience() {
    let mut waited = 0;
    while waited < PATIENCE_SECONDS {
        sleep(SECOND).await;
        waited = if KILLING.load(Relaxed) > 0 { 0 } else { waited + 1 };
    }
}
