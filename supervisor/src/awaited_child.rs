//! Keeping a program's own reaper from taking the exit status of a child that somebody waits for.

use std::sync::{Mutex, MutexGuard, PoisonError};

static AWAITED: Mutex<usize> = Mutex::new(0);

/// Held from before a child starts until its exit status has been read.
///
/// This library holds one for each call to a container engine. A program that waits for any
/// child, as a container's first process must, does that within [`AwaitedChild::unless_any`].
#[derive(Debug)]
pub struct AwaitedChild(());

impl AwaitedChild {
    /// Waits for reaping that is under way.
    pub fn hold() -> Self {
        *count() += 1;
        Self(())
    }

    /// Calls `reap` if none is held, and says whether it did.
    pub fn unless_any(reap: impl FnOnce()) -> bool {
        let count = count();
        (*count == 0).then(reap).is_some()
    }
}

impl Drop for AwaitedChild {
    fn drop(&mut self) {
        *count() -= 1;
    }
}

fn count() -> MutexGuard<'static, usize> {
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner)
}
