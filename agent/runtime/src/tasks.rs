//! Seeing to it that no task ends or hangs unnoticed, and that none lacks a thread.

use std::{
    panic,
    pin::pin,
    process,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

/// `EX_SOFTWARE`. A service manager starts the agent again, and that adopts the frames.
const EXIT_STATUS: i32 = 70;
/// For the log's own thread to write the last line.
const LOG_DELAY: Duration = Duration::from_millis(200);
/// Enough that a kill finds one free beside the lanes that borrow some.
const RESERVED_THREADS: usize = 4;

/// From here on a panic in any task or thread ends the process. Tokio would end only the task, and
/// leave an agent that answers calls, and has no guard or never reports a frame.
pub fn exit_on_panic() {
    // The usual hook prints, and so would wait for whoever reads standard error.
    panic::set_hook(Box::new(|info| exit(&info.to_string())));
}

/// Starts a task that must run for as long as the agent does.
pub fn spawn_essential(name: &'static str, task: impl Future + Send + 'static) {
    tokio::spawn(async move {
        task.await;
        exit(&format!("the {name} has stopped"));
    });
}

/// Waits for `work` however long it takes, and runs `action` once it has taken longer than `after`.
pub async fn if_slow<T>(
    work: impl Future<Output = T>,
    after: Duration,
    action: impl Future<Output = ()>,
) -> T {
    let mut work = pin!(work);
    match tokio::time::timeout(after, &mut work).await {
        Ok(done) => done,
        Err(_) => {
            action.await;
            work.await
        }
    }
}

/// Starts threads in tokio's blocking pool, which keeps them. When no more can be started, as in
/// a fork storm, work waits for one of these.
#[expect(clippy::disallowed_methods, reason = "this fills the pool, and does no work")]
pub(crate) fn reserve_threads() {
    // The pool starts a thread only if the others are busy, and this lock keeps them so.
    let busy = Arc::new(Mutex::new(()));
    let _until_all_are_started = busy.lock();
    for _ in 0..RESERVED_THREADS {
        let busy = busy.clone();
        tokio::task::spawn_blocking(move || drop(busy.lock()));
    }
}

fn exit(why: &str) -> ! {
    tracing::error!("exiting, to be started again with the frames still running: {why}");
    thread::sleep(LOG_DELAY);
    process::exit(EXIT_STATUS)
}

#[cfg(test)]
mod tests {
    use std::{env, future::pending, process::Command};

    use super::*;

    const FAULT: &str = "FRAMEWARDEN_TEST_FAULT";

    /// It runs itself again, in a process that may exit.
    #[tokio::test]
    async fn a_task_that_panics_or_returns_ends_the_process() {
        if let Ok(fault) = env::var(FAULT) {
            exit_on_panic();
            match &*fault {
                "panic" => drop(tokio::spawn(async { panic!("in any task") })),
                _ => spawn_essential("guard", async {}),
            }
            return drop(tokio::time::timeout(Duration::from_secs(60), pending::<()>()).await);
        }
        for fault in ["panic", "return"] {
            let mut again = Command::new(env::current_exe().unwrap());
            again.arg("a_task_that_panics_or_returns").env(FAULT, fault);
            assert_eq!(again.output().unwrap().status.code(), Some(EXIT_STATUS), "{fault}");
        }
    }
}
