//! Limits on what callers may have open at once: connections, streams and memory.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::{
    HeaderMap, Request, Response,
    body::{Bytes, Frame, Incoming},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;

use super::Caller;

/// The memory of all calls by callers without full rights, with the answers that they have not read.
const BUDGET_MIB: u32 = 32;
static BUDGET: Semaphore = Semaphore::const_new((BUDGET_MIB as usize) << 20);
/// What each such call counts for besides its answer, and the most that its request may have.
const CALL_BYTES: usize = 32 << 10;

/// Callers without full rights are counted apart, so that they cannot keep a scheduler out.
pub(crate) struct ConcurrencyLimit {
    /// What is counted, in the plural.
    what: &'static str,
    privileged: Pool,
    unprivileged: Pool,
}

struct Pool {
    size: usize,
    free: Arc<Semaphore>,
}

impl ConcurrencyLimit {
    pub(crate) fn new(what: &'static str, privileged: usize, unprivileged: usize) -> Self {
        let pool = |size| Pool { size, free: Semaphore::new(size).into() };
        Self { what, privileged: pool(privileged), unprivileged: pool(unprivileged) }
    }

    /// The permit counts against the limit until it is dropped.
    pub(crate) fn acquire(&self, caller: &Caller) -> Result<OwnedSemaphorePermit, Status> {
        let (pool, with) = match caller.has_full_rights() {
            true => (&self.privileged, "with"),
            false => (&self.unprivileged, "without"),
        };
        pool.free.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "callers {with} full rights have {} {} open, which is the most; close some",
                pool.size, self.what
            ))
        })
    }
}

/// Answers a caller without full rights, as far as the budget of all such callers allows.
pub(super) async fn answer_within_budget(
    routes: Routes,
    request: Request<Incoming>,
) -> Response<Body> {
    let call = match charge(CALL_BYTES) {
        Ok(call) => Arc::new(call),
        Err(refusal) => return refusal.into_http(),
    };
    let Ok(response) = routes.oneshot(request.map(limit_request)).await;
    let charge_data = move |frame: Frame<Bytes>| match frame.into_data() {
        Ok(data) => match charge(data.len()) {
            Ok(own) => {
                Frame::data(Bytes::from_owner(Unread { data, _charges: (own, call.clone()) }))
            }
            Err(refusal) => {
                let mut trailers = HeaderMap::new();
                let _ = refusal.add_header(&mut trailers);
                Frame::trailers(trailers)
            }
        },
        Err(trailers) => trailers,
    };
    response.map(|body| Body::new(body.map_frame(charge_data)))
}

fn limit_request(body: Incoming) -> Body {
    Body::new(Limited::new(body, CALL_BYTES).map_err(
        |error| match error.downcast::<hyper::Error>() {
            Ok(broken) => Status::from_error(broken),
            Err(_) => Status::out_of_range(format!(
                "a request of a caller without full rights may have {} KiB",
                CALL_BYTES >> 10
            )),
        },
    ))
}

/// A piece of an answer. HTTP/2 holds it until the caller reads, which may be long after its call.
struct Unread {
    data: Bytes,
    _charges: (SemaphorePermit<'static>, Arc<SemaphorePermit<'static>>),
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// No answer counts for more than three quarters of the budget, so that one of any size can be had.
fn charge(bytes: usize) -> Result<SemaphorePermit<'static>, Status> {
    let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min((BUDGET_MIB << 20) / 4 * 3);
    BUDGET.try_acquire_many(bytes).map_err(|_| {
        Status::resource_exhausted(format!(
            "callers without full rights have {BUDGET_MIB} MiB of calls and unread answers, which \
             is the most; close some"
        ))
    })
}
