//! Waiting for what may hang, and cannot be given up on.

use std::{pin::pin, time::Duration};

/// Waits for `work` however long it takes, and runs `if_slow` once that is over `patience`.
pub(crate) async fn wait_out<T>(
    work: impl Future<Output = T>,
    patience: Duration,
    if_slow: impl Future<Output = ()>,
) -> T {
    let mut work = pin!(work);
    match tokio::time::timeout(patience, &mut work).await {
        Ok(done) => done,
        Err(_) => {
            if_slow.await;
            work.await
        }
    }
}
