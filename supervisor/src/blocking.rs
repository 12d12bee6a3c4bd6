//! Running blocking work off the async threads.
//!
//! Tokio's pool is for the state directory and the kernel's own files. Whatever else can hang, such
//! as a share, a name server or a driver, goes through a [`Lane`].

#![expect(clippy::disallowed_methods, reason = "this is the one way to the pool")]

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, oneshot},
    task::spawn_blocking,
    time::timeout,
};

use crate::{Error, threads::Thread};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Threads for calls to one thing that can hang. A hang costs those threads and no more, and delays
/// only the calls in the same lane.
pub struct Lane(Semaphore);

impl Lane {
    /// At most `threads` calls are under way at once. An idle lane has no thread.
    ///
    /// Lanes reuse each other's threads, so no call may leave its thread changed.
    pub const fn new(threads: usize) -> Self {
        Self(Semaphore::const_new(threads))
    }

    /// Gives up at the deadline, with [`io::ErrorKind::TimedOut`]. Work that has begun goes on, and
    /// work that has not never begins.
    pub async fn within<T: Send + 'static>(
        &'static self,
        deadline: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        timeout(deadline, self.run(work)).await.map_err(|_| {
            io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {deadline:?}"))
        })
    }

    /// Waits however long it takes, so it is for a task that no kill, report or status waits for.
    /// A panic in `work` goes on in the caller.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.0.acquire().await;
        let (sender, answer) = oneshot::channel();
        let job = move || {
            let done = panic::catch_unwind(AssertUnwindSafe(work));
            drop(permit);
            drop(sender.send(done));
        };
        match Thread::take() {
            Ok(thread) => thread.run(job),
            // A host that is out of pids can start no thread, so there the pool lends one of its own.
            Err(_) => drop(spawn_blocking(job)),
        }
        match answer.await {
            Ok(done) => done.unwrap_or_else(|panic| panic::resume_unwind(panic)),
            // The runtime is shutting down, and will drop this task.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Runs `work` on tokio's blocking pool. A panic in it goes on in the caller.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// For a removal, which nobody would try again. It waits out a lack of descriptors.
pub(crate) async fn retrying(
    work: impl Fn() -> Result<(), Error> + Clone + Send + 'static,
) -> Result<(), Error> {
    loop {
        match blocking(work.clone()).await {
            Err(error) if error.is_lack_of_descriptors() => {
                tokio::time::sleep(RETRY_INTERVAL).await
            }
            done => return done,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    #[test]
    fn a_hang_costs_its_lanes_threads_and_nothing_else() {
        static HUNG: Lane = Lane::new(2);
        static OTHER: Lane = Lane::new(1);
        let share = Arc::new(Mutex::new(0));
        let hang = share.lock().unwrap();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(1).enable_time().build().unwrap();
        runtime.block_on(async {
            for _ in 0..5 {
                let share = share.clone();
                let call = move || *share.lock().unwrap() += 1;
                let answer = HUNG.within(Duration::from_millis(1), call).await;
                assert_eq!(answer.unwrap_err().kind(), io::ErrorKind::TimedOut);
            }
            assert_eq!((OTHER.run(|| 1).await, blocking(|| 2).await), (1, 2));
        });
        drop(hang);
        drop(runtime.block_on(HUNG.0.acquire_many(2)));
        assert_eq!(*share.lock().unwrap(), 2);
    }
}
