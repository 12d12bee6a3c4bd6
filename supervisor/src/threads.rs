//! Threads that wait a moment for another job, which spares a busy host a new thread for each.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, ThreadId},
    time::Duration,
};

const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

type Job = Box<dyn FnOnce() + Send>;

/// A thread that waits for one job, which must leave it unchanged.
pub(crate) struct Thread(mpsc::Sender<Job>);

impl Thread {
    pub(crate) fn take() -> io::Result<Self> {
        if let Some((_, reused)) = idle().pop() {
            return Ok(reused);
        }
        let (sender, jobs) = mpsc::channel();
        let own = sender.clone();
        thread::Builder::new().spawn(move || serve(&own, &jobs)).map(|_| Self(sender))
    }

    pub(crate) fn run(self, job: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }

    /// Whether this process has no thread but those that are idle, and the caller's.
    #[cfg(unix)]
    pub(crate) fn are_all_idle() -> bool {
        use std::os::unix::fs::MetadataExt;
        // No thread can become idle, or leave as such, while this is held.
        let idle = idle();
        // That directory has two links, and one more for each thread.
        let links = std::fs::metadata("/proc/self/task").map(|tasks| tasks.nlink());
        links.is_ok_and(|links| links == 3 + idle.len() as u64)
    }
}

fn idle() -> MutexGuard<'static, Vec<(ThreadId, Thread)>> {
    static IDLE: Mutex<Vec<(ThreadId, Thread)>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn serve(own: &mpsc::Sender<Job>, jobs: &mpsc::Receiver<Job>) {
    let id = thread::current().id();
    loop {
        match jobs.recv_timeout(IDLE_TIMEOUT) {
            Ok(job) => {
                job();
                idle().push((id, Thread(own.clone())));
            }
            // If it is not listed, somebody has taken it and is about to send a job.
            Err(_) if idle().extract_if(.., |(idle, _)| *idle == id).count() > 0 => return,
            Err(_) => {}
        }
    }
}
