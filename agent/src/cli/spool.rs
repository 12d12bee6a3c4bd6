//! Writing to what may hang, such as a pipe, a terminal or a share, from a thread of its own.
//!
//! That thread owns the target, so the thread that guards frames and hears signals cannot touch it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

const CAPACITY: usize = 2048;

type Work<T> = Box<dyn FnOnce(&mut T) + Send>;

pub(super) struct Spool<T> {
    queue: mpsc::Sender<Work<T>>,
    backlog: Arc<AtomicUsize>,
}

impl<T: Send + 'static> Spool<T> {
    pub(super) fn start(name: &str, mut target: T) -> Result<Self> {
        let (queue, queued) = mpsc::channel::<Work<T>>();
        let spool = Self { queue, backlog: Arc::default() };
        let backlog = spool.backlog.clone();
        let work_through = move || {
            for work in queued {
                work(&mut target);
                backlog.fetch_sub(1, Relaxed);
            }
        };
        let started = thread::Builder::new().name(name.into()).spawn(work_through);
        started.with_context(|| format!("cannot start a thread for the {name}"))?;
        Ok(spool)
    }

    /// A source that has no end of its own asks this first, and then waits or drops its work.
    pub(super) fn is_full(&self) -> bool {
        self.backlog.load(Relaxed) >= CAPACITY
    }

    /// Never waits.
    pub(super) fn push(&self, work: impl FnOnce(&mut T) + Send + 'static) {
        self.backlog.fetch_add(1, Relaxed);
        let _ = self.queue.send(Box::new(work));
    }

    /// Blocks until `work` and all before it are done, or gives `None` after `limit`.
    pub(super) fn finish<R: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Option<R> {
        let (sender, result) = mpsc::channel();
        self.push(move |target| drop(sender.send(work(target))));
        result.recv_timeout(limit).ok()
    }
}

impl<T> Clone for Spool<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), backlog: self.backlog.clone() }
    }
}
