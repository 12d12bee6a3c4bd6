//! Calls whose request or reply may be lost.

use std::time::Duration;

use tonic::{Code, Response, Status};

use crate::text::printable;

/// As Cuebot's.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);
const RESEND_PAUSE: Duration = Duration::from_millis(250);

pub(crate) type Answer<T> = Result<Response<T>, Status>;

pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let silent = |_| Err(Status::deadline_exceeded(format!("no answer in {deadline:?}")));
    tokio::time::timeout(deadline, call).await.unwrap_or_else(silent)
}

/// Whether the failure leaves it open if the call was carried out.
pub(crate) fn is_unanswered(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    matches!(status.code(), Cancelled | DeadlineExceeded | Internal | Unavailable | Unknown)
}

/// Repeats a call until the peer itself answers.
pub(crate) async fn until_answered<T, F: Future<Output = Result<T, Status>>>(
    call: impl Fn() -> F,
) -> Result<T, Status> {
    loop {
        match within(DEADLINE, call()).await {
            Err(status) if is_unanswered(&status) => tokio::time::sleep(RESEND_PAUSE).await,
            answer => return answer,
        }
    }
}

/// What a failed call says of itself, down to the operating system's reason.
pub(crate) fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes.last().map_or_else(|| printable(status.message()), ToString::to_string)
}
