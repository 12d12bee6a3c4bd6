//! A keeper's other threads.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    process,
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::threads::Thread;

/// Rust's own exit code for a panic.
const PANICKED: i32 = 101;
const STATE_DISK_WAIT: Duration = Duration::from_secs(2);

/// Runs `work` on a thread, which may go on to other work.
pub(super) fn spawn_thread(
    name: &'static str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    spawn_for(name, false, work)
}

/// Work that `changes_thread`, in its rights or its namespaces, gets one that ends with it.
///
/// A panic ends the keeper, which would otherwise wait for the work for ever. The supervisor then
/// cleans up, and reports the panic's message.
pub(super) fn spawn_for(
    name: &'static str,
    changes_thread: bool,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let guarded = move || {
        #[cfg(unix)]
        let _ = std::ffi::CString::new(name).map(|name| nix::sys::prctl::set_name(&name));
        if panic::catch_unwind(AssertUnwindSafe(work)).is_err() {
            process::exit(PANICKED);
        }
    };
    if changes_thread || cfg!(windows) {
        return thread::Builder::new().name(name.into()).spawn(guarded).map(drop);
    }
    Thread::take().map(|thread| thread.run(guarded))
}

/// How the first thread uses the state directory once there are processes to watch. `None` if the
/// disk hangs. Without a pid for a thread it takes that risk itself.
pub(super) fn on_state_disk<T: Send + 'static>(
    work: impl FnOnce() -> T + Clone + Send + 'static,
) -> Option<T> {
    let (sender, answer) = mpsc::channel();
    let work = move || _ = sender.send(work());
    spawn_thread("fw-disk", work.clone()).unwrap_or_else(|_| work());
    answer.recv_timeout(STATE_DISK_WAIT).ok()
}

/// A thread that runs jobs in turn, until it is stopped.
///
/// It starts the command, and so must outlive it: Linux sends a child its parent-death signal when
/// the *thread* that forked it ends. It also spares a kill the need for a new thread.
pub(super) struct Worker(Option<mpsc::Sender<Box<dyn FnOnce() + Send>>>);

impl Worker {
    pub(super) fn start(changes_thread: bool) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        spawn_for("fw-worker", changes_thread, move || jobs.into_iter().for_each(|job| job()))?;
        Ok(Self(Some(sender)))
    }

    pub(super) fn run(&self, job: impl FnOnce() + Send + 'static) {
        if let Some(jobs) = &self.0 {
            let _ = jobs.send(Box::new(job));
        }
    }

    /// Runs a job after those that it has, and waits for that no longer than `timeout`.
    #[cfg(unix)]
    pub(super) fn run_within(&self, timeout: Duration, job: impl FnOnce() + Send + 'static) {
        let (running, done) = mpsc::channel::<()>();
        self.run(move || {
            let _running = running;
            job();
        });
        let _ = done.recv_timeout(timeout);
    }

    /// The thread ends once it has done the jobs that it has.
    pub(super) fn stop(&mut self) {
        self.0 = None;
    }
}
